// RUN: variform opt --align-insertions

// The destination is reshaped and the piece is not, so its kernel can write it in place.
// CHECK-LABEL: func.func @piece
// CHECK: %[[PIECE:[a-z0-9]+]] = linalg.generic
// CHECK: %[[WHOLE:[a-z0-9]+]] = "flow.reshape"(%arg1) : (tensor<16xf32>) -> tensor<4x4xf32>
// CHECK-NEXT: tensor.insert_slice %[[PIECE]] into %[[WHOLE]][2, 0] [2, 4] [1, 1]
func.func @piece(%x: tensor<2x4xf32>, %whole: tensor<16xf32>) -> tensor<16xf32> {
  %e_empty = tensor.empty() : tensor<2x4xf32>
  %e = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<2x4xf32>) outs(%e_empty : tensor<2x4xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.exp %p : f32
    linalg.yield %r : f32
  } -> tensor<2x4xf32>
  %flat = "flow.reshape"(%e) : (tensor<2x4xf32>) -> tensor<8xf32>
  %y = tensor.insert_slice %flat into %whole[8] [8] [1] : tensor<8xf32> into tensor<16xf32>
  return %y : tensor<16xf32>
}
