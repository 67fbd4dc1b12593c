// RUN: variform opt --extension tests.support.kernel_passes:EXTENSION --scalarize-remaining --bufferize --canonicalize

// The result becomes an argument, and the intermediate tensor scratch memory.
// CHECK-LABEL: func.func @scratch
// CHECK-SAME: (%arg0: memref<8xf32>, %arg1: memref<8xf32>) {
// CHECK: %[[SCRATCH:[a-z0-9]+]] = memref.alloca() : memref<8xf32>
// CHECK: tile.store {{.*}}, %[[SCRATCH]]
// CHECK: tile.read %[[SCRATCH]]
// CHECK: tile.store {{.*}}, %arg1
func.func @scratch(%x: tensor<8xf32>) -> tensor<8xf32> {
  %e_empty = tensor.empty() : tensor<8xf32>
  %e = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%x : tensor<8xf32>) outs(%e_empty : tensor<8xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.exp %p : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  %y_empty = tensor.empty() : tensor<8xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%e : tensor<8xf32>) outs(%y_empty : tensor<8xf32>) {
  ^bb0(%p: f32, %out: f32):
    %r = math.tanh %p : f32
    linalg.yield %r : f32
  } -> tensor<8xf32>
  return %y : tensor<8xf32>
}
