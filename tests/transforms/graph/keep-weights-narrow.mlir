// RUN: variform opt --keep-weights-narrow

// The product reads the f16 weights, and widens each itself.
// CHECK-LABEL: func.func @halves
// CHECK: linalg.generic {{.*}}: tensor<4x2xf32>, tensor<2x2xf16>)
// CHECK: arith.extf
// CHECK-NEXT: arith.mulf
func.func @halves(%x: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf16>
  %wide_empty = tensor.empty() : tensor<2x2xf32>
  %wide = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%w : tensor<2x2xf16>) outs(%wide_empty : tensor<2x2xf32>) {
  ^bb0(%p: f16, %out: f32):
    %r = arith.extf %p : f16 to f32
    linalg.yield %r : f32
  } -> tensor<2x2xf32>
  %y_empty = tensor.empty() : tensor<4x2xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<4x2xf32>) -> tensor<4x2xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%x, %wide : tensor<4x2xf32>, tensor<2x2xf32>) outs(%y_start : tensor<4x2xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<4x2xf32>
  return %y : tensor<4x2xf32>
}
