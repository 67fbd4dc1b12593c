// RUN: variform opt --split-input-file --verify-diagnostics

// CHECK: flow.group attention packed -> tensor<4xf32> {
// CHECK-NEXT: flow.yield %arg0 : tensor<4xf32>
// CHECK: flow.kernel = #flow.kernel<contraction, [packed, codes]>
func.func @group(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = flow.group attention packed -> tensor<4xf32> {
    flow.yield %x : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}
func.func private @kernel() attributes {flow.kernel = #flow.kernel<contraction, [packed, codes]>}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error@below {{must yield one value of the type of each result}}
  %y = flow.group -> tensor<8xf32> {
    flow.yield %x : tensor<4xf32>
  }
  return
}

// -----

// expected-error@below {{expected one of elementwise, contraction}}
func.func private @kernel() attributes {flow.kernel = #flow.kernel<matmul>}

// -----

func.func private @kernel() attributes {flow.kernel} {
  return
}
func.func @f() {
  // expected-error@below {{needs @kernel to be a function with a #flow.kernel attribute}}
  "flow.dispatch"() <{kernel = @kernel, operandSegmentSizes = array<i32: 0, 0, 0>, tied = array<i64>}> : () -> ()
  return
}

// -----

func.func private @kernel() attributes {flow.kernel = #flow.kernel<attention>} {
  return
}
func.func @f() {
  // expected-error@below {{whose ops don't fit its #flow.kernel<attention>}}
  "flow.dispatch"() <{kernel = @kernel, operandSegmentSizes = array<i32: 0, 0, 0>, tied = array<i64>}> : () -> ()
  return
}
