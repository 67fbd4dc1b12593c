// RUN: variform opt --hal-check-inputs --hal-check-inputs

// "batch" is read from the first input that has it, and each "?" stands alone. The second run of
// the pass adds nothing.
// CHECK-LABEL: @main
// CHECK-SAME: %[[X:[a-z0-9_]*]]: !hal.buffer_view {{.*}}, %[[Y:[a-z0-9_]*]]: !hal.buffer_view
// CHECK-NEXT: %[[BATCH:.*]] = hal.buffer_view.dim<%[[X]] : !hal.buffer_view>[0]
// CHECK-NEXT: %[[THREE:.*]] = arith.constant 3
// CHECK-NEXT: %[[F32:.*]] = hal.element_type<f32>
// CHECK: hal.buffer_view.assert<%[[X]] {{.*}} message("x") shape([%[[BATCH]], %[[THREE]]]) type(%[[F32]])
// CHECK-NEXT: %[[FIRST:.*]] = hal.buffer_view.dim<%[[Y]] : !hal.buffer_view>[0]
// CHECK-NEXT: %[[LAST:.*]] = hal.buffer_view.dim<%[[Y]] : !hal.buffer_view>[2]
// CHECK-NEXT: hal.element_type<i8>
// CHECK: hal.buffer_view.assert<%[[Y]] {{.*}} message("y") shape([%[[FIRST]], %[[BATCH]], %[[LAST]]])
// CHECK-NEXT: return
func.func @main(
    %x: !hal.buffer_view {flow.name = "x", flow.dtype = "float32", flow.dims = ["batch", 3]},
    %y: !hal.buffer_view {flow.name = "y", flow.dtype = "uint8", flow.dims = ["?", "batch", "?"]}) {
  return
}

// CHECK-LABEL: @no_entry_point
// CHECK-NEXT: return
func.func private @no_entry_point(
    %x: !hal.buffer_view {flow.name = "x", flow.dtype = "float32", flow.dims = [3]}) {
  return
}
