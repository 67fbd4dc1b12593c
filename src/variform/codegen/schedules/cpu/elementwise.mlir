// Kernels with no reduction: arithmetic, copies, transposes, pads and gathers.

!op = !transform.any_op
!int = !transform.param<i64>

module attributes {transform.with_named_sequence, variform.family = "elementwise", variform.target = "cpu"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %block_steps = transform.tune.knob<"block_steps"> options = [1, 1024, 4096] -> !int
    %block_rows = transform.tune.knob<"block_rows"> options = [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024] -> !int
    %block_columns = transform.tune.knob<"block_columns"> options = [64, 256, 1024, 3360, 4096, 16384] -> !int
    %rows = transform.tune.knob<"rows"> options = [1, 2, 4, 8, 16, 32] -> !int
    %columns = transform.tune.knob<"columns"> options = [4, 8, 16, 32, 48, 64, 80, 112] -> !int

    %root = transform.variform.match_root %kernel : (!op) -> !op
    %block, %workgroups = transform.variform.distribute %root tile_sizes [1, 256, %block_rows, %block_columns] within %block_steps : (!op, !int, !int, !int) -> (!op, !op)
    // A tile of several rows reads a transposed input by whole vectors, and turns them.
    %tile, %loops = transform.variform.tile_and_fuse %block tile_sizes [1, %rows, %columns] : (!op, !int, !int) -> (!op, !op)
    transform.tune.alternatives<"by_row"> {
      %ends = transform.tune.knob<"ends"> options = [0, 1] -> !int
      transform.variform.specialize %loops ends %ends : (!op, !int) -> ()
    }, {
      // A loop over the tile's rows, which share the work of finding where each lane reads.
      %row, %row_loop = transform.variform.tile %tile tile_sizes [1, 0] : (!op) -> (!op, !op)
      transform.variform.specialize %loops : (!op) -> ()
    }
    %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
    transform.variform.vectorize %ops : (!op) -> ()
    transform.yield
  }
}
