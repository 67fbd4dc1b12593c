// RUN: variform opt --keep-intermediates-wide

// No f16 tensor is left.
// CHECK-LABEL: func.func @elidable
// CHECK-NOT: f16
// CHECK: return
func.func @elidable(%x: tensor<8xf32>) -> tensor<8xf32> {
  %half_empty = tensor.empty() : tensor<8xf16>
  %half = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%half_empty : tensor<8xf16>) {
  ^bb0(%p: f32, %out: f16):
    %r = arith.truncf %p {flow.elidable} : f32 to f16
    linalg.yield %r : f16
  } -> tensor<8xf16>
  %y_empty = tensor.empty() : tensor<8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%half : tensor<8xf16>) outs(%y_empty : tensor<8xf32>) {
  ^bb0(%p: f16, %out: f32):
    %r = arith.extf %p : f16 to f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// A rounding that the model asked for stays.
// CHECK-LABEL: func.func @asked_for
// CHECK: arith.truncf
// CHECK: arith.extf
func.func @asked_for(%x: tensor<8xf32>) -> tensor<8xf32> {
  %half_empty = tensor.empty() : tensor<8xf16>
  %half = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%half_empty : tensor<8xf16>) {
  ^bb0(%p: f32, %out: f16):
    %r = arith.truncf %p : f32 to f16
    linalg.yield %r : f16
  } -> tensor<8xf16>
  %y_empty = tensor.empty() : tensor<8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%half : tensor<8xf16>) outs(%y_empty : tensor<8xf32>) {
  ^bb0(%p: f16, %out: f32):
    %r = arith.extf %p : f16 to f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}
