// RUN: variform opt --transform-interpreter --split-input-file --verify-diagnostics

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %way = transform.tune.knob<"way"> = 1 from options = [0, 1] -> !transform.param<i64>
    %size = transform.tune.alternatives<"a"> selected_region = %way : !transform.param<i64> -> !transform.any_param {
      %open = transform.tune.knob<"never reached"> options = [2, 4] -> !transform.any_param
      transform.yield %open : !transform.any_param
    }, {
      %big = transform.param.constant 64 -> !transform.any_param
      transform.yield %big : !transform.any_param
    }
    // expected-remark@below {{64 : i64}}
    transform.debug.emit_param_as_remark %size : !transform.any_param
    transform.yield
  }
}

// -----

// The param wins over the attribute.
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %one = transform.param.constant 1 -> !transform.any_param
    "transform.tune.alternatives"(%one) <{name = "a", selected_region_attr = 0 : index}> ({
      transform.yield
    }, {
      // expected-remark@below {{second}}
      transform.debug.emit_param_as_remark %one, "second" : !transform.any_param
      transform.yield
    }) : (!transform.any_param) -> ()
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    // expected-error@below {{expected either an integer attribute}}
    transform.tune.alternatives<"a"> selected_region = "first" {}
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    // expected-error@below {{is not an element of}}
    transform.tune.knob<"k"> = 8 : i32 from options = [8] -> !transform.any_param
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    // expected-error@below {{must be TransformParamTypeInterface}}
    transform.tune.knob<"k"> options = [8] -> !transform.any_op
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    // expected-error@below {{should have no arguments}}
    transform.tune.alternatives<"a"> {
    ^bb0(%x: !transform.any_op):
    }
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    // expected-error@below {{as terminator}}
    "transform.tune.alternatives"() <{name = "a"}> ({
      func.return
    }) : () -> ()
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    transform.tune.alternatives<"a"> -> !transform.any_op {
      // expected-error@below {{as many operands}}
      transform.yield
    }
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    transform.tune.alternatives<"a"> -> !transform.any_param {
      // expected-error@below {{terminator operand #0 must match}}
      transform.yield %root : !transform.any_op
    }
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    // expected-error@below {{attribute specifies region at index 2}}
    transform.tune.alternatives<"a"> selected_region = 2 {}, {}
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    // expected-error@below {{attribute specifies region at index -1}}
    transform.tune.alternatives<"a"> selected_region = -1 {}, {}
    transform.yield
  }
}

// -----

// Missing and bad selections are definite failures.
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    transform.sequence %root : !transform.any_op failures(suppress) {
    ^bb0(%inner: !transform.any_op):
      // expected-error@below {{non-deterministic choice "k"}}
      transform.tune.knob<"k"> options = [8] -> !transform.any_param
    }
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    transform.sequence %root : !transform.any_op failures(suppress) {
    ^bb0(%inner: !transform.any_op):
      // expected-error@below {{non-deterministic choice "a"}}
      transform.tune.alternatives<"a"> {}
    }
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    // expected-error@below {{to match the parameter type}}
    transform.tune.knob<"k"> = 8 from options = [8] -> !transform.param<i32>
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    // expected-error@below {{to be an integer attribute}}
    transform.tune.knob<"k"> = "x" from options = ["x"] -> !transform.param<i32>
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %x = transform.param.constant 0 -> !transform.any_param
    %two = transform.merge_handles %x, %x : !transform.any_param
    // expected-error@below {{exactly one integer attribute, got: 0 : i64}}
    transform.tune.alternatives<"a"> selected_region = %two : !transform.any_param {}
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %x = transform.param.constant 5 -> !transform.any_param
    transform.sequence %root : !transform.any_op failures(suppress) {
    ^bb0(%inner: !transform.any_op):
      // expected-error@below {{attribute/param specifies region at index 5}}
      transform.tune.alternatives<"a"> selected_region = %x : !transform.any_param {}
    }
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %x = transform.param.constant true -> !transform.any_param
    // expected-error@below {{attribute/param specifies region at index -1}}
    transform.tune.alternatives<"a"> selected_region = %x : !transform.any_param {}, {}
    transform.yield
  }
}

// -----

// A silenceable failure empties the results, and no other region is tried.
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %x = transform.param.constant 5 -> !transform.any_param
    transform.sequence %root : !transform.any_op failures(suppress) {
    ^bb0(%inner: !transform.any_op):
      %r = transform.tune.alternatives<"a"> selected_region = 0 -> !transform.any_param {
        transform.split_handle %inner : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
        transform.yield %x : !transform.any_param
      }, {
        transform.debug.emit_param_as_remark %x : !transform.any_param
        transform.yield %x : !transform.any_param
      }
      %both = transform.merge_handles %r, %x : !transform.any_param
      // expected-remark@below {{after 5 : i64}}
      transform.debug.emit_param_as_remark %both, "after" : !transform.any_param
      // expected-remark-re@below {{{{^$}}}}
      transform.debug.emit_param_as_remark %r : !transform.any_param
    }
    transform.yield
  }
}

// -----

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    transform.tune.alternatives<"a"> selected_region = 0 {
      // expected-error@below {{expected to contain 2 payloads}}
      transform.split_handle %root : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    }, {}
    transform.yield
  }
}
