// RUN: variform opt --decompose

// Each `exp` is computed once, and a row is scaled by one reciprocal.
// CHECK-LABEL: func.func @softmax
// CHECK: arith.maximumf
// CHECK: math.exp
// CHECK-NOT: math.exp
// CHECK: arith.divf
// CHECK-NOT: arith.divf
// CHECK-NOT: math.exp
// CHECK: arith.mulf
// CHECK-NOT: linalg.softmax
func.func @softmax(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %y_empty = tensor.empty() : tensor<4x8xf32>
  %y = linalg.softmax dimension(1) ins(%x : tensor<4x8xf32>) outs(%y_empty : tensor<4x8xf32>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}

// A slice becomes a copy through an indexing map.
// CHECK-LABEL: func.func @slice
// CHECK-NOT: tensor.extract_slice
// CHECK: linalg.generic {{.*}}ins(%arg0 : tensor<8xf32>) outs({{.*}} : tensor<3xf32>)
func.func @slice(%x: tensor<8xf32>) -> tensor<3xf32> {
  %y = tensor.extract_slice %x[1] [3] [2] : tensor<8xf32> to tensor<3xf32>
  return %y : tensor<3xf32>
}
