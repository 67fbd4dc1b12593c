// Neighbouring threads take neighbouring elements, so that their accesses coalesce.

!op = !transform.any_op
!int = !transform.param<i64>

module attributes {transform.with_named_sequence, variform.family = "elementwise", variform.target = "vulkan"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %columns = transform.tune.knob<"columns"> options = [1, 4, 8, 16] -> !int
    %threads = transform.tune.knob<"threads"> options = [32, 64, 128, 256] -> !int

    %root = transform.variform.match_root %kernel : (!op) -> !op
    %piece, %pieces = transform.variform.distribute %root tile_sizes [1, %columns] : (!op, !int) -> (!op, !op)
    %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
    transform.variform.vectorize %ops : (!op) -> ()
    transform.variform.lower_to_loops %kernel : (!op) -> ()
    transform.variform.map_to_threads %kernel threads [%threads] : (!op, !int) -> ()
    transform.yield
  }
}
