// Takes any kernel. What a schedule leaves becomes scalar loops.

!op = !transform.any_op
!int = !transform.param<i64>

module attributes {transform.with_named_sequence, variform.family = "plain", variform.target = "cpu"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %block_rows = transform.tune.knob<"block_rows"> options = [1, 4, 16, 64, 256] -> !int

    %root = transform.variform.match_root %kernel : (!op) -> !op
    %block, %workgroups = transform.variform.distribute %root tile_sizes [1, %block_rows] : (!op, !int) -> (!op, !op)
    %element, %loops = transform.variform.tile_and_fuse %block tile_sizes [1] : (!op) -> (!op, !op)
    transform.yield
  }
}
