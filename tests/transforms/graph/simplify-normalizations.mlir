// RUN: variform opt --simplify-normalizations

// A square is a product.
// CHECK-LABEL: func.func @square
// CHECK: arith.mulf %[[X:[a-z0-9]+]], %[[X]]
// CHECK-NOT: math.powf
func.func @square(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y_empty = tensor.empty() : tensor<8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%y_empty : tensor<8xf32>) {
  ^bb0(%p: f32, %out: f32):
    %two = arith.constant 2.0 : f32
    %r = math.powf %p, %two : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// A row takes one `rsqrt`, and no element is divided.
// CHECK-LABEL: func.func @root
// CHECK: math.rsqrt
// CHECK-NOT: arith.divf
// CHECK: arith.mulf
func.func @root(%x: tensor<4x8xf32>, %variance: tensor<4xf32>) -> tensor<4x8xf32> {
  %deviation_empty = tensor.empty() : tensor<4xf32>
  %deviation = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%variance : tensor<4xf32>) outs(%deviation_empty : tensor<4xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.sqrt %p : f32
    linalg.yield %r : f32
  } -> tensor<4xf32>
  %y_empty = tensor.empty() : tensor<4x8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%x, %deviation : tensor<4x8xf32>, tensor<4xf32>) outs(%y_empty : tensor<4x8xf32>) {
  ^bb0(%p: f32, %q: f32, %out: f32):
    %r = arith.divf %p, %q : f32
    linalg.yield %r : f32
  } -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
