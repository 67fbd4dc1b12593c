// Matrix products, convolutions and pooling: each thread holds a tile of accumulators.

!op = !transform.any_op
!int = !transform.param<i64>

module attributes {transform.with_named_sequence, variform.family = "contraction", variform.target = "vulkan"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %rows = transform.tune.knob<"rows"> options = [1, 2, 3, 4, 6, 7, 8, 14, 16] -> !int
    %columns = transform.tune.knob<"columns"> options = [1, 4, 8, 16] -> !int
    %unroll = transform.tune.knob<"unroll"> options = [1, 2, 3, 4, 5, 7, 8] -> !int
    %column_threads = transform.tune.knob<"column_threads"> options = [1, 2, 4, 8, 16, 32, 64] -> !int
    %row_threads = transform.tune.knob<"row_threads"> options = [1, 2, 4, 8, 16, 32, 64] -> !int
    %depth_threads = transform.tune.knob<"depth_threads"> options = [1, 2, 4, 8, 16, 32, 64] -> !int

    %root = transform.variform.match_root %kernel : (!op) -> !op
    transform.tune.alternatives<"staging"> {
      // Each thread loads its own operands.
      %tile, %tiles = transform.variform.distribute %root tile_sizes [1, %rows, %columns] : (!op, !int, !int) -> (!op, !op)
      %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
      // Unrolled four times, both operands are read 16 bytes at a time.
      transform.variform.vectorize %ops unroll %unroll : (!op, !int) -> ()
      transform.variform.lower_to_loops %kernel : (!op) -> ()
      transform.variform.map_to_threads %kernel threads [%column_threads, %row_threads, %depth_threads] : (!op, !int, !int, !int) -> ()
      transform.variform.share_reduction %kernel : (!op) -> ()
    }, {
      // The workgroup loads each once, into shared memory.
      %steps = transform.tune.knob<"staged_steps"> options = [1, 2, 4, 8, 16, 32] -> !int
      %cell, %cells = transform.variform.distribute %root tile_sizes [1, 4] : (!op) -> (!op, !op)
      %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
      transform.variform.vectorize %ops unroll %unroll : (!op, !int) -> ()
      transform.variform.lower_to_loops %kernel : (!op) -> ()
      transform.tune.alternatives<"matrix_units"> {
        transform.variform.map_to_tiles %kernel tile [%rows, %columns] threads [%column_threads, %row_threads, %depth_threads] staged_steps %steps : (!op, !int, !int, !int, !int, !int, !int) -> ()
      }, {
        transform.variform.map_to_matrix_units %kernel tile [%rows, %columns] threads [%column_threads, %row_threads, %depth_threads] staged_steps %steps : (!op, !int, !int, !int, !int, !int, !int) -> ()
      }
    }
    transform.yield
  }
}
