// RUN: variform opt --fold-padding

// The pool reads the unpadded tensor, and repeats its last row itself.
// CHECK-LABEL: func.func @pool
// CHECK-NOT: tensor<8x16xf32>
// CHECK: linalg.generic {{.*}}"reduction"
// CHECK: %[[ROW:[a-z0-9]+]] = arith.minsi
// CHECK-NEXT: tensor.extract %arg0[%[[ROW]],
func.func @pool(%x: tensor<6x16xf32>) -> tensor<6x16xf32> {
  %c5 = arith.constant 5 : index
  %padded_empty = tensor.empty() : tensor<8x16xf32>
  %padded = linalg.generic {indexing_maps = [affine_map<(i, c) -> (i, c)>], iterator_types = ["parallel", "parallel"]}
      outs(%padded_empty : tensor<8x16xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %c = linalg.index 1 : index
    %inside = arith.minsi %i, %c5 : index
    %r = tensor.extract %x[%inside, %c] : tensor<6x16xf32>
    linalg.yield %r : f32
  } -> tensor<8x16xf32>
  %window = tensor.empty() : tensor<3xf32>
  %y_empty = tensor.empty() : tensor<6x16xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<6x16xf32>) -> tensor<6x16xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, c, u) -> (i + u, c)>, affine_map<(i, c, u) -> (u)>, affine_map<(i, c, u) -> (i, c)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%padded, %window : tensor<8x16xf32>, tensor<3xf32>) outs(%y_start : tensor<6x16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %sum = arith.addf %out, %p : f32
    linalg.yield %sum : f32
  } -> tensor<6x16xf32>
  return %y : tensor<6x16xf32>
}
