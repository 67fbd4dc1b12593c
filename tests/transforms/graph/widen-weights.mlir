// RUN: variform opt --widen-weights

// An op on constants alone widens the weights, and the product reads its result.
// CHECK-LABEL: func.func @halves
// CHECK: %[[WIDE:[a-z0-9]+]] = linalg.generic {{.*}}: tensor<2x2xf16>)
// CHECK: arith.extf
// CHECK: linalg.generic {{.*}}ins(%arg0, %[[WIDE]] : tensor<4x2xf32>, tensor<2x2xf32>)
// CHECK-NOT: arith.extf
func.func @halves(%x: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf16>
  %y_empty = tensor.empty() : tensor<4x2xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<4x2xf32>) -> tensor<4x2xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %w : tensor<4x2xf32>, tensor<2x2xf16>) outs(%y_start : tensor<4x2xf32>) {
  ^bb0(%p: f32, %q: f16, %out: f32):
    %wide = arith.extf %q : f16 to f32
    %product = arith.mulf %p, %wide : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}
