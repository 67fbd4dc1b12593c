// Two matrix products with a softmax between them. A workgroup takes a few rows, and its threads
// go through the ops together, so only those rows' scores ever exist.

!op = !transform.any_op
!int = !transform.param<i64>

module attributes {transform.with_named_sequence, variform.family = "attention", variform.target = "vulkan"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %rows = transform.tune.knob<"rows"> options = [1, 2, 4, 8, 16] -> !int
    %entries = transform.tune.knob<"entries"> options = [1, 2, 4, 8] -> !int
    %features = transform.tune.knob<"features"> options = [1, 2, 4, 8, 16] -> !int
    %threads = transform.tune.knob<"threads"> options = [8, 16, 32, 64, 128, 256] -> !int
    %vector = transform.param.constant 4 : i64 -> !int

    %root = transform.variform.match_root %kernel : (!op) -> !op
    %block, %workgroups = transform.variform.distribute %root tile_sizes [1, %rows] : (!op, !int) -> (!op, !op)
    transform.variform.update_in_place %kernel : (!op) -> ()
    %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
    %products, %by_rows = transform.variform.split_by_reuse %ops : (!op) -> (!op, !op)
    %scoring, %weighing = transform.split_handle %products : (!op) -> (!op, !op)

    // A thread has all the rows, and some of the entries.
    %scores, %entry_loops = transform.variform.tile %scoring tile_sizes [0, %entries] : (!op, !int) -> (!op, !op)
    transform.variform.deal_to_threads %entry_loops : (!op) -> ()
    transform.variform.vectorize %scores unroll %vector : (!op, !int) -> ()
    %reducing, %others = transform.variform.split_by_reduction %by_rows : (!op) -> (!op, !op)
    %pieces, %loops = transform.variform.tile %others tile_sizes [0, 1] : (!op) -> (!op, !op)
    transform.variform.deal_to_threads %loops : (!op) -> ()

    %sums, %feature_loops = transform.variform.tile %weighing tile_sizes [0, %features] : (!op, !int) -> (!op, !op)
    transform.tune.alternatives<"share_sums"> {
      transform.variform.deal_to_threads %feature_loops : (!op) -> ()
      transform.variform.vectorize %sums unroll %vector : (!op, !int) -> ()
    }, {
      // One row has too few features for the threads, so they share the entries of each sum.
      transform.variform.vectorize %sums : (!op) -> ()
    }
    %rest = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
    transform.variform.vectorize %rest : (!op) -> ()
    transform.variform.map_to_workgroups %kernel threads [%threads] : (!op, !int) -> ()
    transform.yield
  }
}
