// RUN: variform opt --hal-unroll-loops

func.func private @step(%a: tensor<4xf32>) -> tensor<4xf32>
    attributes {flow.kernel = #flow.kernel<plain>} {
  return %a : tensor<4xf32>
}

// CHECK-LABEL: @a_few_trips
// CHECK-NOT: scf.for
// CHECK-COUNT-3: flow.dispatch
// CHECK-NEXT: return
func.func @a_few_trips(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 3 : index
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%state = %x) -> tensor<4xf32> {
    %next = "flow.dispatch"(%state) <{kernel = @step, operandSegmentSizes = array<i32: 0, 1, 0>,
        tied = array<i64: -1>}> : (tensor<4xf32>) -> tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  return %result : tensor<4xf32>
}

// Rounds of 16 trips, then of 4, and then single trips.
// CHECK-LABEL: @any_count
// CHECK: scf.for
// CHECK-COUNT-16: flow.dispatch
// CHECK-NEXT: scf.yield
// CHECK: scf.for
// CHECK-COUNT-4: flow.dispatch
// CHECK-NEXT: scf.yield
// CHECK: scf.for
// CHECK: flow.dispatch
// CHECK-NEXT: scf.yield
func.func @any_count(%x: tensor<4xf32>, %n: index) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%state = %x) -> tensor<4xf32> {
    %next = "flow.dispatch"(%state) <{kernel = @step, operandSegmentSizes = array<i32: 0, 1, 0>,
        tied = array<i64: -1>}> : (tensor<4xf32>) -> tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  return %result : tensor<4xf32>
}

// This one can't fill two rounds of 16.
// CHECK-LABEL: @bounded_count
// CHECK: scf.for
// CHECK-COUNT-4: flow.dispatch
// CHECK-NEXT: scf.yield
// CHECK: scf.for
// CHECK: flow.dispatch
// CHECK-NEXT: scf.yield
// CHECK-NOT: scf.for
// CHECK: return
func.func @bounded_count(%x: tensor<4xf32>, %is_long: i1) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c31 = arith.constant 31 : index
  %n = arith.select %is_long, %c31, %c1 : index
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%state = %x) -> tensor<4xf32> {
    %next = "flow.dispatch"(%state) <{kernel = @step, operandSegmentSizes = array<i32: 0, 1, 0>,
        tied = array<i64: -1>}> : (tensor<4xf32>) -> tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  return %result : tensor<4xf32>
}

// The host's read ends a segment in each trip anyway.
// CHECK-LABEL: @reads_back
// CHECK: scf.for
// CHECK-NEXT: tensor.extract
// CHECK-NEXT: flow.dispatch
// CHECK-NEXT: scf.yield
func.func @reads_back(%x: tensor<4xf32>) -> tensor<4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 3 : index
  %result = scf.for %i = %c0 to %n step %c1 iter_args(%state = %x) -> tensor<4xf32> {
    %first = tensor.extract %state[%c0] : tensor<4xf32>
    %next = "flow.dispatch"(%state) <{kernel = @step, operandSegmentSizes = array<i32: 0, 1, 0>,
        tied = array<i64: -1>}> : (tensor<4xf32>) -> tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  return %result : tensor<4xf32>
}
