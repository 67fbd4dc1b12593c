// RUN: variform opt --extension tests.support.kernel_passes:EXTENSION --prepare-kernel

// The loops take the result's order, so that the last parallel one is contiguous.
// CHECK: #[[RESULT:.*]] = affine_map<(d0, d1, d2) -> (d0, d1)>
// CHECK-LABEL: func.func @loop_order
// CHECK: #[[RESULT]]], iterator_types = ["parallel", "parallel", "reduction"]
func.func @loop_order(%a: tensor<8x4xf32>, %b: tensor<4x16xf32>) -> tensor<8x16xf32> {
  %y_empty = tensor.empty() : tensor<8x16xf32>
  %y_zero = arith.constant 0.0 : f32
  %y_start = linalg.fill ins(%y_zero : f32) outs(%y_empty : tensor<8x16xf32>) -> tensor<8x16xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(j, i, k) -> (i, k)>, affine_map<(j, i, k) -> (k, j)>, affine_map<(j, i, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<8x4xf32>, tensor<4x16xf32>) outs(%y_start : tensor<8x16xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %product = arith.mulf %p, %q : f32
    %sum = arith.addf %out, %product : f32
    linalg.yield %sum : f32
  } -> tensor<8x16xf32>
  return %y : tensor<8x16xf32>
}

// A piece is computed in the slice that it goes to.
// CHECK-LABEL: func.func @in_place
// CHECK-NEXT: %[[SLICE:[a-z0-9]+]] = tensor.extract_slice %arg1[8] [8] [1]
// CHECK-NEXT: linalg.generic {{.*}}outs(%[[SLICE]] :
func.func @in_place(%x: tensor<8xf32>, %whole: tensor<16xf32>) -> tensor<16xf32> {
  %e_empty = tensor.empty() : tensor<8xf32>
  %e = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%e_empty : tensor<8xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.exp %p : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  %y = tensor.insert_slice %e into %whole[8] [8] [1] : tensor<8xf32> into tensor<16xf32>
  return %y : tensor<16xf32>
}
