// Two matrix products with a softmax between them. Only one block of the scores exists at a time.

!op = !transform.any_op
!int = !transform.param<i64>

module attributes {transform.with_named_sequence, variform.family = "attention", variform.target = "cpu"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %row_tiles = transform.tune.knob<"row_tiles"> options = [1, 2, 3, 4, 5, 6, 8, 11, 12, 16] -> !int
    %rows = transform.tune.knob<"rows"> options = [1, 2, 3, 4, 5, 6, 7, 8, 10, 12] -> !int
    %columns = transform.tune.knob<"columns"> options = [16, 32, 48, 64] -> !int
    %row_step = transform.tune.knob<"row_step"> options = [0, 1, 2, 3, 4] -> !int
    %column_step = transform.tune.knob<"column_step"> options = [0, 8, 16, 32] -> !int
    %unroll = transform.tune.knob<"unroll"> options = [1, 2, 4] -> !int
    %lanes = transform.tune.knob<"lanes"> options = [4, 8, 16, 32, 64] -> !int

    %block_rows = transform.variform.product %row_tiles, %rows : !int
    %root = transform.variform.match_root %kernel : (!op) -> !op
    %block, %workgroups = transform.variform.distribute %root tile_sizes [1, %block_rows] : (!op, !int) -> (!op, !op)

    // The ops take turns on the block, each with its own tiles. First the products, in registers.
    %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
    %products, %by_rows = transform.variform.split_by_reuse %ops : (!op) -> (!op, !op)
    %strips, %column_loops = transform.variform.tile %products tile_sizes [0, %columns] : (!op, !int) -> (!op, !op)
    %tiles, %row_loops = transform.variform.tile %strips tile_sizes [1, %rows, 0] : (!op, !int) -> (!op, !op)
    transform.variform.specialize %row_loops step %row_step : (!op, !int) -> ()
    transform.variform.specialize %column_loops step %column_step : (!op, !int) -> ()

    // Then the rest, along each row.
    %reducing, %others = transform.variform.split_by_reduction %by_rows : (!op) -> (!op, !op)
    %single, %outer_loops = transform.variform.tile %reducing tile_sizes [1] : (!op) -> (!op, !op)
    transform.variform.vectorize %single reduction_lanes %lanes : (!op, !int) -> ()
    %pieces, %loops = transform.variform.tile %others tile_sizes [1, %lanes] : (!op, !int) -> (!op, !op)
    transform.variform.specialize %loops : (!op) -> ()

    %rest = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
    transform.variform.vectorize %rest unroll %unroll : (!op, !int) -> ()
    transform.yield
  }
}
