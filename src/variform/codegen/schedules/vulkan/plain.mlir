// Takes any kernel: a thread computes one element, or one row, with scalar loops.

!op = !transform.any_op
!int = !transform.param<i64>

module attributes {transform.with_named_sequence, variform.family = "plain", variform.target = "vulkan"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %threads = transform.tune.knob<"threads"> options = [32, 64, 128, 256] -> !int

    transform.variform.recompute_producers %kernel : (!op) -> ()
    %root = transform.variform.match_root %kernel : (!op) -> !op
    %element, %elements = transform.variform.distribute %root tile_sizes [1] : (!op) -> (!op, !op)
    transform.variform.lower_to_loops %kernel : (!op) -> ()
    transform.variform.map_to_threads %kernel threads [%threads] : (!op, !int) -> ()
    transform.yield
  }
}
