// Softmax, normalizations and sums: ops that work on the same rows, one after another.

!op = !transform.any_op
!int = !transform.param<i64>

module attributes {transform.with_named_sequence, variform.family = "reduction", variform.target = "vulkan"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %columns = transform.tune.knob<"columns"> options = [1, 4, 8, 16] -> !int
    %threads = transform.tune.knob<"threads"> options = [8, 16, 32, 64, 128, 256] -> !int

    transform.variform.recompute_producers %kernel : (!op) -> ()
    %root = transform.variform.match_root %kernel : (!op) -> !op
    %row, %rows = transform.variform.distribute %root tile_sizes [1] : (!op) -> (!op, !op)
    %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
    %reducing, %others = transform.variform.split_by_reduction %ops : (!op) -> (!op, !op)
    %single, %outer_loops = transform.variform.tile %reducing tile_sizes [1] : (!op) -> (!op, !op)
    transform.variform.vectorize %single reduction_lanes %columns : (!op, !int) -> ()
    %pieces, %loops = transform.variform.tile %others tile_sizes [1, %columns] : (!op, !int) -> (!op, !op)
    transform.variform.vectorize %pieces : (!op) -> ()
    transform.variform.lower_to_loops %kernel : (!op) -> ()

    transform.tune.alternatives<"row_per_workgroup"> {
      transform.variform.map_to_threads %kernel threads [%threads] : (!op, !int) -> ()
    }, {
      // Partial results meet through subgroup operations, or else through shared memory alone.
      transform.variform.map_to_workgroups %kernel threads [%threads] : (!op, !int) -> ()
    }
    transform.yield
  }
}
