// A vector times a matrix. No load can serve twice, so many threads share each sum to hide them.

!op = !transform.any_op
!int = !transform.param<i64>

module attributes {transform.with_named_sequence, variform.family = "matrix_vector", variform.target = "vulkan"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %columns = transform.tune.knob<"columns"> options = [1, 4, 8, 16] -> !int
    %unroll = transform.tune.knob<"unroll"> options = [1, 2, 3, 4, 5, 7, 8] -> !int
    %column_threads = transform.tune.knob<"column_threads"> options = [1, 2, 4, 8, 16, 32, 64, 128] -> !int
    %depth_threads = transform.tune.knob<"depth_threads"> options = [1, 2, 4, 8, 16, 32, 64] -> !int

    %root = transform.variform.match_root %kernel : (!op) -> !op
    %tile, %tiles = transform.variform.distribute %root tile_sizes [1, %columns] : (!op, !int) -> (!op, !op)
    %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
    transform.variform.vectorize %ops unroll %unroll : (!op, !int) -> ()
    transform.variform.lower_to_loops %kernel : (!op) -> ()
    transform.variform.map_to_threads %kernel threads [%column_threads, 1, %depth_threads] : (!op, !int, !int) -> ()
    transform.variform.share_reduction %kernel : (!op) -> ()
    transform.yield
  }
}
