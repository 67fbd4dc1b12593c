// Reductions whose lanes run along the result's last dimension. A register tile is some rows by
// some columns of a matrix product, or part of a line of pixels by some channels of a convolution
// or pool. No window is copied.

!op = !transform.any_op
!int = !transform.param<i64>

module attributes {transform.with_named_sequence, variform.family = "contraction+convolution", variform.target = "cpu"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %block_lines = transform.tune.knob<"block_lines"> options = [1, 2, 3, 4, 5, 6, 7, 8, 14, 16, 28] -> !int
    %block_steps = transform.tune.knob<"block_steps"> options = [0, 32768] -> !int
    %row_tiles = transform.tune.knob<"row_tiles"> options = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 16, 18, 20, 24, 32] -> !int
    %column_tiles = transform.tune.knob<"column_tiles"> options = [1, 2, 3, 4, 6, 8, 16] -> !int
    %rows = transform.tune.knob<"rows"> options = [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14] -> !int
    %columns = transform.tune.knob<"columns"> options = [16, 32, 48, 64, 96, 128] -> !int
    %row_step = transform.tune.knob<"row_step"> options = [0, 1, 2, 3, 4] -> !int
    %last_rows = transform.tune.knob<"last_rows"> options = [0, 1, 2, 3, 4] -> !int
    %column_step = transform.tune.knob<"column_step"> options = [0, 8, 16, 32] -> !int
    %prefetch = transform.tune.knob<"prefetch"> options = [0, 1, 2, 4, 8] -> !int
    %unroll = transform.tune.knob<"unroll"> options = [1, 2, 3, 4, 5, 7, 8, 9] -> !int
    %chains = transform.tune.knob<"chains"> options = [1, 2, 4, 8] -> !int

    // Neighbouring workgroups share their rows, which stay in the cache.
    %block_rows = transform.variform.product %row_tiles, %rows : !int
    %block_columns = transform.variform.product %column_tiles, %columns : !int
    %root = transform.variform.match_root %kernel : (!op) -> !op
    %block, %workgroups = transform.variform.distribute %root tile_sizes [1, %block_lines, %block_rows, %block_columns] within %block_steps : (!op, !int, !int, !int, !int) -> (!op, !op)

    transform.tune.alternatives<"in_slabs"> {
      // A register tile holds its accumulators through the whole reduction, and the epilogue
      // runs on them before they are stored.
      %strip, %column_loop = transform.variform.tile_and_fuse %block tile_sizes [0, %columns] : (!op, !int) -> (!op, !op)
      %tile, %row_loops = transform.variform.tile_and_fuse %strip tile_sizes [1, %rows, 0] : (!op, !int) -> (!op, !op)
      transform.variform.specialize %row_loops step %row_step remainder %last_rows : (!op, !int, !int) -> ()
      %ends = transform.tune.knob<"ends"> options = [0, 1] -> !int
      transform.variform.specialize %column_loop step %column_step ends %ends : (!op, !int, !int) -> ()
    }, {
      // A strip too deep for the cache is cut into slabs, between which the sums wait in memory.
      %terms = transform.tune.knob<"slab_terms"> options = [128, 256, 384, 512, 640, 768, 1024, 1536, 2048, 4096] -> !int
      %strip, %column_loop = transform.variform.tile_and_fuse %block tile_sizes [0, %columns] : (!op, !int) -> (!op, !op)
      %fused = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
      %sums, %epilogue = transform.variform.split_by_reduction %fused : (!op) -> (!op, !op)
      %slab, %start = transform.variform.tile_reduction %sums terms %terms : (!op, !int) -> (!op, !op)
      %first, %first_loops = transform.variform.tile %start tile_sizes [1, 0] : (!op) -> (!op, !op)
      %last, %last_loops = transform.variform.tile %epilogue tile_sizes [1, 0] : (!op) -> (!op, !op)
      %tile, %row_loops = transform.variform.tile %slab tile_sizes [1, %rows, 0] : (!op, !int) -> (!op, !op)
      transform.variform.specialize %row_loops step %row_step remainder %last_rows : (!op, !int, !int) -> ()
      transform.variform.specialize %column_loop step %column_step : (!op, !int) -> ()
    }, {
      // A wide factor that isn't in panels is read in order: a few of its rows at a time, across
      // the whole block.
      %terms = transform.tune.knob<"band_terms"> options = [4, 8, 16, 32] -> !int
      %fused = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
      %sums, %epilogue = transform.variform.split_by_reduction %fused : (!op) -> (!op, !op)
      %band, %start = transform.variform.tile_reduction %sums terms %terms : (!op, !int) -> (!op, !op)
      %first, %first_loops = transform.variform.tile %start tile_sizes [1, 16] : (!op) -> (!op, !op)
      %last, %last_loops = transform.variform.tile %epilogue tile_sizes [1, 16] : (!op) -> (!op, !op)
      %line, %row_loops = transform.variform.tile %band tile_sizes [1, %rows, 0] : (!op, !int) -> (!op, !op)
      %tile, %column_loop = transform.variform.tile %line tile_sizes [0, %columns] : (!op, !int) -> (!op, !op)
      transform.variform.specialize %column_loop step %column_step : (!op, !int) -> ()
      transform.variform.specialize %row_loops step %row_step : (!op, !int) -> ()
    }

    %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
    transform.variform.vectorize %ops unroll %unroll chains %chains : (!op, !int, !int) -> ()
    transform.variform.prefetch %kernel lines %prefetch : (!op, !int) -> ()
    transform.yield
  }
}
