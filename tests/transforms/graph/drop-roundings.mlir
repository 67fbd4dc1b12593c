// RUN: variform opt --drop-roundings

// The narrowing and the widening cancel.
// CHECK-LABEL: func.func @elidable
// CHECK-NOT: f16
// CHECK: math.exp %arg1
func.func @elidable(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y_empty = tensor.empty() : tensor<8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%y_empty : tensor<8xf32>) {
  ^bb0(%p: f32, %out: f32):
    %half = arith.truncf %p {flow.elidable} : f32 to f16
    %wide = arith.extf %half : f16 to f32
    %r = math.exp %wide : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// A rounding that the model asked for stays.
// CHECK-LABEL: func.func @asked_for
// CHECK: arith.truncf
// CHECK-NEXT: arith.extf
func.func @asked_for(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y_empty = tensor.empty() : tensor<8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%y_empty : tensor<8xf32>) {
  ^bb0(%p: f32, %out: f32):
    %half = arith.truncf %p : f32 to f16
    %wide = arith.extf %half : f16 to f32
    %r = math.exp %wide : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}
