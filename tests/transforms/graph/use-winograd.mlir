// RUN: variform opt --pack-weights --use-winograd=tile=2

// Four tiles of 2x2 outputs: transform the inputs, multiply at 16 points, transform back.
// CHECK-LABEL: func.func @tiles
// CHECK: flow.group winograd -> tensor<2x2x4x4x2xf32>
// CHECK: flow.group packed -> tensor<16x4x16xf32>
// CHECK: %[[TILES:[a-z0-9]+]] = flow.group winograd -> tensor<2x2x2x2x16xf32>
// CHECK: "flow.reshape"(%[[TILES]]) {{.*}}-> tensor<4x4x16xf32>
func.func @tiles(%image: tensor<6x6x2xf32>) -> tensor<4x4x16xf32> {
  %row = arith.constant dense<[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0, 16.0]> : tensor<16xf32>
  %w_empty = tensor.empty() : tensor<3x3x2x16xf32>
  %w = linalg.generic {indexing_maps = [affine_map<(u, v, c, f) -> (f)>, affine_map<(u, v, c, f) -> (u, v, c, f)>], iterator_types = ["parallel", "parallel", "parallel", "parallel"]}
      ins(%row : tensor<16xf32>) outs(%w_empty : tensor<3x3x2x16xf32>) {
  ^bb0(%p: f32, %out: f32):
    linalg.yield %p : f32
  } -> tensor<3x3x2x16xf32>
  %y_empty = tensor.empty() : tensor<4x4x16xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<4x4x16xf32>) -> tensor<4x4x16xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(y, x, f, u, v, c) -> (y + u, x + v, c)>, affine_map<(y, x, f, u, v, c) -> (u, v, c, f)>, affine_map<(y, x, f, u, v, c) -> (y, x, f)>], iterator_types = ["parallel", "parallel", "parallel", "reduction", "reduction", "reduction"]}
      ins(%image, %w : tensor<6x6x2xf32>, tensor<3x3x2x16xf32>) outs(%y_start : tensor<4x4x16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<4x4x16xf32>
  return %y : tensor<4x4x16xf32>
}
