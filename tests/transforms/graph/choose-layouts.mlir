// RUN: variform opt --choose-layouts

// Many rows read the keys, so a copy makes them contiguous along the result's columns.
// CHECK-LABEL: func.func @keys
// CHECK: %[[KEYS:[a-z0-9]+]] = linalg.generic {{.*}}ins(%arg1 : tensor<16x4xf32>) outs({{.*}} : tensor<4x16xf32>)
// CHECK: linalg.generic {{.*}}ins(%arg0, %[[KEYS]] :
func.func @keys(%query: tensor<8x4xf32>, %keys: tensor<16x4xf32>) -> tensor<8x16xf32> {
  %y_empty = tensor.empty() : tensor<8x16xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<8x16xf32>) -> tensor<8x16xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%query, %keys : tensor<8x4xf32>, tensor<16x4xf32>) outs(%y_start : tensor<8x16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}

// One row doesn't repay the copy.
// CHECK-LABEL: func.func @one_row
// CHECK: linalg.generic {{.*}}ins(%arg0, %arg1 :
func.func @one_row(%query: tensor<4xf32>, %keys: tensor<16x4xf32>) -> tensor<16xf32> {
  %y_empty = tensor.empty() : tensor<16xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<16xf32>) -> tensor<16xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(j, k) -> (k)>, affine_map<(j, k) -> (j, k)>, affine_map<(j, k) -> (j)>], iterator_types = ["parallel", "reduction"]}
      ins(%query, %keys : tensor<4xf32>, tensor<16x4xf32>) outs(%y_start : tensor<16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<16xf32>
  return %y : tensor<16xf32>
}
