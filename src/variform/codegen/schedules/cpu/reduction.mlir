// Softmax, normalizations and sums: ops that work on the same rows, one after another.

!op = !transform.any_op
!int = !transform.param<i64>

module attributes {transform.with_named_sequence, variform.family = "reduction", variform.target = "cpu"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %block_rows = transform.tune.knob<"block_rows"> options = [1, 2, 4, 8, 16, 32, 64, 128, 256] -> !int
    %columns = transform.tune.knob<"columns"> options = [4, 8, 16, 32, 64] -> !int

    %root = transform.variform.match_root %kernel : (!op) -> !op

    transform.tune.alternatives<"lanes"> {
      // Along a row, with a partial result in each lane. Each op takes all of a block's rows in
      // turn: they stay in the nearest cache, and one needn't wait for another's result.
      %steps = transform.tune.knob<"block_steps"> options = [1024, 2048, 4096, 16384] -> !int
      %block, %workgroups = transform.variform.distribute %root tile_sizes [1, %block_rows] within %steps : (!op, !int, !int) -> (!op, !op)
      %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
      %reducing, %others = transform.variform.split_by_reduction %ops : (!op) -> (!op, !op)
      %single, %outer_loops = transform.variform.tile %reducing tile_sizes [1] : (!op) -> (!op, !op)
      transform.variform.vectorize %single reduction_lanes %columns : (!op, !int) -> ()
      %pieces, %loops = transform.variform.tile %others tile_sizes [1, %columns] : (!op, !int) -> (!op, !op)
      transform.variform.specialize %loops : (!op) -> ()
    }, {
      // Across rows, for those that aren't contiguous.
      %block, %workgroups = transform.variform.distribute %root tile_sizes [1, %block_rows] : (!op, !int) -> (!op, !op)
      %rows, %row_loops = transform.variform.tile_and_fuse %block tile_sizes [1, %columns] : (!op, !int) -> (!op, !op)
      transform.variform.specialize %row_loops : (!op) -> ()
      %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
      %pieces, %loops = transform.variform.tile %ops tile_sizes [1, %columns] : (!op, !int) -> (!op, !op)
      transform.variform.specialize %loops : (!op) -> ()
    }, {
      // Dot products, two rows by four, which share what they load.
      %block, %workgroups = transform.variform.distribute %root tile_sizes [1, 8, %block_rows] : (!op, !int) -> (!op, !op)
      %tile, %loops = transform.variform.tile_and_fuse %block tile_sizes [1, 2, 4] : (!op) -> (!op, !op)
      %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
      %reducing, %others = transform.variform.split_by_reduction %ops : (!op) -> (!op, !op)
      transform.variform.vectorize %reducing reduction_lanes %columns : (!op, !int) -> ()
    }

    %rest = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
    transform.variform.vectorize %rest : (!op) -> ()
    transform.yield
  }
}
