// RUN: variform opt --narrow-to-bf16

// The weights are bf16 already. The op that computes the other factor now rounds it.
// CHECK-LABEL: func.func @factor
// CHECK: arith.negf
// CHECK-NEXT: arith.truncf
// CHECK: linalg.generic {{.*}}: tensor<4x2xbf16>, tensor<2x8xbf16>)
// CHECK: arith.mulf {{.*}} : f32
func.func @factor(%x: tensor<4x2xf32>) -> tensor<4x8xf32> {
  %w = arith.constant dense<[[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0], [8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0]]> : tensor<2x8xbf16>
  %a_empty = tensor.empty() : tensor<4x2xf32>
  %a = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<4x2xf32>) outs(%a_empty : tensor<4x2xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = arith.negf %p : f32
    linalg.yield %r : f32
  } -> tensor<4x2xf32>
  %y_empty = tensor.empty() : tensor<4x8xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<4x8xf32>) -> tensor<4x8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (k, j)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %w : tensor<4x2xf32>, tensor<2x8xbf16>) outs(%y_start : tensor<4x8xf32>) {
  ^bb0(%p: f32, %q: bf16, %out: f32):
    %wide = arith.extf %q : bf16 to f32
    %product = arith.mulf %p, %wide : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
