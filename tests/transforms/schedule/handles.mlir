// RUN: variform opt --transform-interpreter --split-input-file --verify-diagnostics

func.func @payload(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = linalg.matmul ins(%a, %a : tensor<8x8xf32>, tensor<8x8xf32>) outs(%a : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    // expected-note@below {{invalidated by this transform op that consumes its operand #0}}
    transform.structured.generalize %op : (!transform.any_op) -> !transform.any_op
    // expected-error@below {{uses a handle invalidated by a previously executed transform op}}
    transform.debug.emit_remark_at %op, "here" : !transform.any_op
    transform.yield
  }
}

// -----

// Another handle to the same op, which was consumed inside an alternative.
func.func @payload(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = linalg.matmul ins(%a, %a : tensor<8x8xf32>, tensor<8x8xf32>) outs(%a : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    %same = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    transform.tune.alternatives<"a"> selected_region = 0 {
      // expected-note@below {{invalidated by this transform op that consumes its operand #0}}
      transform.structured.generalize %op : (!transform.any_op) -> !transform.any_op
    }
    // expected-error@below {{uses a handle invalidated by a previously executed transform op}}
    transform.debug.emit_remark_at %same, "here" : !transform.any_op
    transform.yield
  }
}

// -----

// A handle to an op inside the one that a sequence says it consumes.
func.func @payload(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = linalg.matmul ins(%a, %a : tensor<8x8xf32>, tensor<8x8xf32>) outs(%a : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @take(%op: !transform.any_op {transform.consumed}) {
    transform.yield
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %function = transform.structured.match ops{["func.func"]} in %root : (!transform.any_op) -> !transform.any_op
    %inside = transform.structured.match ops{["linalg.matmul"]} in %root : (!transform.any_op) -> !transform.any_op
    // expected-note@below {{invalidated by this transform op that consumes its operand #0}}
    transform.include @take failures(propagate) (%function) : (!transform.any_op) -> ()
    // expected-error@below {{uses a handle invalidated by a previously executed transform op}}
    transform.debug.emit_remark_at %inside, "here" : !transform.any_op
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    // expected-error@below {{incompatible payload operation name}}
    transform.structured.match in %root : (!transform.any_op) -> !transform.op<"func.func">
    transform.yield
  }
}

// -----

// CHECK-LABEL: @payload
// CHECK: scf.forall (%{{.*}}) in (2)
// CHECK: scf.for
// CHECK: linalg.matmul ins({{.*}} : tensor<4x2xf32>, tensor<2x8xf32>)
func.func @payload(%a: tensor<8x8xf32>) -> tensor<8x8xf32> {
  // expected-remark@below {{tiled}}
  %0 = linalg.matmul ins(%a, %a : tensor<8x8xf32>, tensor<8x8xf32>) outs(%a : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %op = transform.structured.match interface{LinalgOp} in %root : (!transform.any_op) -> !transform.any_op
    %part, %forall = transform.structured.tile_using_forall %op num_threads [2] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    %tile, %for = transform.structured.tile_using_for %part tile_sizes [0, 0, 2] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.debug.emit_remark_at %tile, "tiled" : !transform.any_op
    transform.yield
  }
}
