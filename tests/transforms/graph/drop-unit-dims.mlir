// RUN: variform opt --drop-unit-dims

// One loop is left, between two reshapes.
// CHECK-LABEL: func.func @unit_axes
// CHECK: "flow.reshape"(%arg0) : (tensor<1x8x1xf32>) -> tensor<8xf32>
// CHECK: iterator_types = ["parallel"]}
// CHECK: "flow.reshape"({{.*}}) : (tensor<8xf32>) -> tensor<1x8x1xf32>
func.func @unit_axes(%x: tensor<1x8x1xf32>) -> tensor<1x8x1xf32> {
  %y_empty = tensor.empty() : tensor<1x8x1xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, j, k)>, affine_map<(i, j, k) -> (i, j, k)>], iterator_types = ["parallel", "parallel", "parallel"]}
      ins(%x : tensor<1x8x1xf32>) outs(%y_empty : tensor<1x8x1xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.exp %p : f32
    linalg.yield %r : f32
  } -> tensor<1x8x1xf32>
  return %y : tensor<1x8x1xf32>
}
