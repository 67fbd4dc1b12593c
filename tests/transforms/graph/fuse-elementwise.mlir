// RUN: variform opt --fuse-elementwise

// A chain becomes one op.
// CHECK-LABEL: func.func @chain
// CHECK: %[[EXP:[a-z0-9]+]] = math.exp
// CHECK-NEXT: math.tanh %[[EXP]]
func.func @chain(%x: tensor<8xf32>) -> tensor<8xf32> {
  %e_empty = tensor.empty() : tensor<8xf32>
  %e = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%e_empty : tensor<8xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.exp %p : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  %y_empty = tensor.empty() : tensor<8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%e : tensor<8xf32>) outs(%y_empty : tensor<8xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.tanh %p : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// A product reads each element many times, so no arithmetic moves into it.
// CHECK-LABEL: func.func @operand
// CHECK: math.exp
// CHECK: linalg.generic {{.*}}"reduction"
// CHECK-NOT: math.exp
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
