// Scans, sorts, scatters and the like, which bring their own loops. Each row is a workgroup.

!op = !transform.any_op
!int = !transform.param<i64>

module attributes {transform.with_named_sequence, variform.family = "procedure", variform.target = "cpu"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %lanes = transform.tune.knob<"lanes"> options = [1, 4, 8, 16, 32] -> !int

    transform.variform.vectorize_loops %kernel lanes %lanes : (!op, !int) -> ()
    transform.yield
  }
}
