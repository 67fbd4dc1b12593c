// RUN: variform opt --extension tests.support.kernel_passes:EXTENSION --lower-and-hoist

// The offset is read once, and a row's position is worked out once for the row. The clamp of a
// column goes, since no column is negative.
// CHECK-LABEL: func.func @shifted
// CHECK: memref.load %arg1
// CHECK: scf.for
// CHECK: arith.minsi
// CHECK: arith.muli
// CHECK: scf.for
// CHECK-NOT: arith.m
// CHECK: memref.load %arg0
// CHECK-NOT: arith.m
// CHECK: memref.store
func.func @shifted(%x: tensor<5x6xf32>, %offset: tensor<i64>) -> tensor<5x6xf32> {
  %empty = tensor.empty() : tensor<5x6xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      outs(%empty : tensor<5x6xf32>) {
  ^bb0(%out: f32):
    %zero = arith.constant 0 : index
    %last = arith.constant 4 : index
    %i = linalg.index 0 : index
    %j = linalg.index 1 : index
    %number = tensor.extract %offset[] : tensor<i64>
    %shift = arith.index_cast %number : i64 to index
    %moved = arith.addi %i, %shift : index
    %row = arith.minsi %moved, %last : index
    %column = arith.maxsi %j, %zero : index
    %element = tensor.extract %x[%row, %column] : tensor<5x6xf32>
    linalg.yield %element : f32
  } -> tensor<5x6xf32>
  return %y : tensor<5x6xf32>
}
