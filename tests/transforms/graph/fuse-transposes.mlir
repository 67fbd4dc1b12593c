// RUN: variform opt --fuse-transposes

// The op writes in the order that the copy wanted.
// CHECK-LABEL: func.func @heads
// CHECK: linalg.generic {{.*}}ins(%arg0 : tensor<2x4x16xf32>) outs({{.*}} : tensor<4x2x16xf32>)
// CHECK: math.exp
// CHECK-NOT: linalg.generic
func.func @heads(%x: tensor<2x4x16xf32>) -> tensor<4x2x16xf32> {
  %e_empty = tensor.empty() : tensor<2x4x16xf32>
  %e = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, j, k)>, affine_map<(i, j, k) -> (i, j, k)>], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%x : tensor<2x4x16xf32>) outs(%e_empty : tensor<2x4x16xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.exp %p : f32
    linalg.yield %r : f32
  } -> tensor<2x4x16xf32>
  %y_empty = tensor.empty() : tensor<4x2x16xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (j, i, k)>, affine_map<(i, j, k) -> (i, j, k)>], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%e : tensor<2x4x16xf32>) outs(%y_empty : tensor<4x2x16xf32>) {
  ^bb0(%p: f32, %out: f32):
    linalg.yield %p : f32
  } -> tensor<4x2x16xf32>
  return %y : tensor<4x2x16xf32>
}
