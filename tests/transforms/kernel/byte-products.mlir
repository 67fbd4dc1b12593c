// RUN: variform opt --extension tests.support.kernel_passes:EXTENSION --group-byte-products

// Four bytes of each factor become one word.
// CHECK-LABEL: func.func @words
// CHECK-SAME: (%arg0: tensor<2x2xi32>, %arg1: tensor<16x2xi32>)
// CHECK: nn.dot_bytes
func.func @words(%a: tensor<2x8xi8>, %b: tensor<16x8xi8>) -> tensor<2x16xi32> {
  %y_empty = tensor.empty() : tensor<2x16xi32>
  %y_zero = arith.constant 0 : i32
  %y_start = linalg.fill ins(%y_zero : i32) outs(%y_empty : tensor<2x16xi32>) -> tensor<2x16xi32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<2x8xi8>, tensor<16x8xi8>) outs(%y_start : tensor<2x16xi32>) {
  ^bb0(%p: i8, %q: i8, %out: i32):
    %u = arith.extui %p : i8 to i32
    %s = arith.extsi %q : i8 to i32
    %product = arith.muli %u, %s : i32
    %sum = arith.addi %out, %product : i32
    linalg.yield %sum : i32
  } -> tensor<2x16xi32>
  return %y : tensor<2x16xi32>
}

// Seven bytes make no whole words.
// CHECK-LABEL: func.func @odd_depth
// CHECK-SAME: (%arg0: tensor<2x7xi8>
// CHECK: arith.muli
func.func @odd_depth(%a: tensor<2x7xi8>, %b: tensor<16x7xi8>) -> tensor<2x16xi32> {
  %y_empty = tensor.empty() : tensor<2x16xi32>
  %y_zero = arith.constant 0 : i32
  %y_start = linalg.fill ins(%y_zero : i32) outs(%y_empty : tensor<2x16xi32>) -> tensor<2x16xi32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j, k) -> (i, k)>, affine_map<(i, j, k) -> (j, k)>, affine_map<(i, j, k) -> (i, j)>], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<2x7xi8>, tensor<16x7xi8>) outs(%y_start : tensor<2x16xi32>) {
  ^bb0(%p: i8, %q: i8, %out: i32):
    %u = arith.extui %p : i8 to i32
    %s = arith.extsi %q : i8 to i32
    %product = arith.muli %u, %s : i32
    %sum = arith.addi %out, %product : i32
    linalg.yield %sum : i32
  } -> tensor<2x16xi32>
  return %y : tensor<2x16xi32>
}
