// RUN: variform opt --form-kernels --collapse-loops

// The batch and the rows merge, in the product and its epilogue. The reshapes stay outside.
// CHECK-LABEL: func.func @batch
// CHECK: "flow.reshape"(%arg0) : (tensor<2x3x4xf32>) -> tensor<6x4xf32>
// CHECK: %[[RESULT:[a-z0-9]+]] = flow.group -> tensor<6x16xf32>
// CHECK-NEXT: iterator_types = ["parallel", "parallel", "reduction"]
// CHECK-NOT: flow.reshape
// CHECK: flow.yield
// CHECK: "flow.reshape"(%[[RESULT]]) : (tensor<6x16xf32>) -> tensor<2x3x16xf32>
func.func @batch(%a: tensor<2x3x4xf32>, %b: tensor<4x16xf32>) -> tensor<2x3x16xf32> {
  %m_empty = tensor.empty() : tensor<2x3x16xf32>
  %m_zero = arith.constant 0.0 : f32
  %m_start = linalg.fill ins(%m_zero : f32) outs(%m_empty : tensor<2x3x16xf32>) -> tensor<2x3x16xf32>
  %m = linalg.generic {indexing_maps = [affine_map<(b, i, j, k) -> (b, i, k)>, affine_map<(b, i, j, k) -> (k, j)>, affine_map<(b, i, j, k) -> (b, i, j)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<2x3x4xf32>, tensor<4x16xf32>) outs(%m_start : tensor<2x3x16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<2x3x16xf32>
  %y_empty = tensor.empty() : tensor<2x3x16xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, j, k)>, affine_map<(i, j, k) -> (i, j, k)>], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%m : tensor<2x3x16xf32>) outs(%y_empty : tensor<2x3x16xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.tanh %p : f32
    linalg.yield %r : f32
  } -> tensor<2x3x16xf32>
  return %y : tensor<2x3x16xf32>
}

// Loops that one tensor has in another order stay apart.
// CHECK-LABEL: func.func @transpose
// CHECK-NOT: flow.reshape
// CHECK: iterator_types = ["parallel", "parallel"]
func.func @transpose(%x: tensor<4x8xf32>) -> tensor<8x4xf32> {
  %y_empty = tensor.empty() : tensor<8x4xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (j, i)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<4x8xf32>) outs(%y_empty : tensor<8x4xf32>) {
  ^bb0(%p: f32, %out: f32):
    linalg.yield %p : f32
  } -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}
