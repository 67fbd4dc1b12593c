// RUN: variform opt --split-families=families=cpu,vulkan

// Each device family gets a copy.
// CHECK: module @cpu attributes {flow.family = "cpu"}
// CHECK-NEXT: func.func @main
// CHECK: module @vulkan attributes {flow.family = "vulkan"}
// CHECK-NEXT: func.func @main
func.func @main(%y: tensor<4xf32>) -> tensor<4xf32> {
  return %y : tensor<4xf32>
}
