// RUN: variform opt --decompose --drop-unit-dims --form-kernels

// A product shares a kernel with the op after it.
// CHECK-LABEL: func.func @epilogue
// CHECK: flow.group -> tensor<8x16xf32>
// CHECK-NEXT: %[[PRODUCT:[a-z0-9]+]] = linalg.generic {{.*}}"reduction"
// CHECK: %[[RESULT:[a-z0-9]+]] = linalg.generic {{.*}}ins(%[[PRODUCT]] :
// CHECK: flow.yield %[[RESULT]]
func.func @epilogue(%a: tensor<8x4xf32>, %b: tensor<4x16xf32>) -> tensor<8x16xf32> {
  %m_empty = tensor.empty() : tensor<8x16xf32>
  %m_zero = arith.constant 0.0 : f32
  %m_start = linalg.fill ins(%m_zero : f32) outs(%m_empty : tensor<8x16xf32>) -> tensor<8x16xf32>
  %m = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<8x4xf32>, tensor<4x16xf32>) outs(%m_start : tensor<8x16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x16xf32>
  %y_empty = tensor.empty() : tensor<8x16xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%m : tensor<8x16xf32>) outs(%y_empty : tensor<8x16xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.tanh %p : f32
    linalg.yield %r : f32
  } -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}

// All five ops of a softmax work on the same rows.
// CHECK-LABEL: func.func @rows
// CHECK-NOT: linalg.generic
// CHECK: flow.group -> tensor<4x8xf32>
// CHECK-COUNT-5: linalg.generic
// CHECK: flow.yield
// CHECK-NOT: linalg.generic
func.func @rows(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %y_empty = tensor.empty() : tensor<4x8xf32>
  %y = linalg.softmax dimension(1) ins(%x : tensor<4x8xf32>) outs(%y_empty : tensor<4x8xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// An op that makes a product's operand stays apart.
// CHECK-LABEL: func.func @operand
// CHECK-NOT: flow.group
func.func @operand(%x: tensor<8x4xf32>, %b: tensor<4x16xf32>) -> tensor<8x16xf32> {
  %e_empty = tensor.empty() : tensor<8x4xf32>
  %e = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<8x4xf32>) outs(%e_empty : tensor<8x4xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.exp %p : f32
    linalg.yield %r : f32
  } -> tensor<8x4xf32>
  %y_empty = tensor.empty() : tensor<8x16xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<8x16xf32>) -> tensor<8x16xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%e, %b : tensor<8x4xf32>, tensor<4x16xf32>) outs(%y_start : tensor<8x16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}
