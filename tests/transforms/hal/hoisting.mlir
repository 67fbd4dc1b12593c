// RUN: variform opt --hal-hoist-constant-dispatches

func.func private @step(%a: tensor<4xf32>) -> tensor<4xf32>
    attributes {flow.kernel = #flow.kernel<plain>} {
  return %a : tensor<4xf32>
}

// The first dispatch runs at load. The second doesn't, since its result belongs to the caller.
// CHECK: util.global private @[[DERIVED:.*]] : tensor<4xf32>
// CHECK-NEXT: util.initializer
// CHECK-NEXT: arith.constant dense
// CHECK-NEXT: %[[VALUE:.*]] = {{.*}}flow.dispatch
// CHECK-NEXT: util.global.store %[[VALUE]], @[[DERIVED]]
// CHECK: @main
// CHECK-NEXT: util.global.load @[[DERIVED]]
// CHECK-NEXT: flow.dispatch
// CHECK-NEXT: return
func.func @main() -> tensor<4xf32> {
  %weights = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %derived = "flow.dispatch"(%weights) <{kernel = @step, operandSegmentSizes = array<i32: 0, 1, 0>,
      tied = array<i64: -1>}> : (tensor<4xf32>) -> tensor<4xf32>
  %result = "flow.dispatch"(%derived) <{kernel = @step, operandSegmentSizes = array<i32: 0, 1, 0>,
      tied = array<i64: -1>}> : (tensor<4xf32>) -> tensor<4xf32>
  return %result : tensor<4xf32>
}
