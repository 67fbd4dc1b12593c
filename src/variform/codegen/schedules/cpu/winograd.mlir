// Winograd's transforms: two ops that each mix a few vectors along one axis of a small tile.

!op = !transform.any_op
!int = !transform.param<i64>

module attributes {transform.with_named_sequence, variform.family = "winograd", variform.target = "cpu"} {
  transform.named_sequence @__transform_main(%kernel: !op {transform.readonly}) {
    %block_tiles = transform.tune.knob<"block_tiles"> options = [1, 2, 4, 8, 16, 32] -> !int
    %channels = transform.tune.knob<"channels"> options = [16, 32, 64, 128, 256] -> !int
    %columns = transform.tune.knob<"columns"> options = [4, 8, 16] -> !int

    %root = transform.variform.match_root %kernel : (!op) -> !op
    %block, %workgroups = transform.variform.distribute %root tile_sizes [1, %block_tiles, 0] : (!op, !int) -> (!op, !op)
    %tile, %tile_loops = transform.variform.tile_and_fuse %block tile_sizes [1, %channels] : (!op, !int) -> (!op, !op)

    // The mixed axis is unrolled, so its outputs share their loads and each keeps only its own sum.
    %ops = transform.structured.match ops{["linalg.generic"]} in %kernel : (!op) -> !op
    %pieces, %loops = transform.variform.tile %ops tile_sizes [1, 0, %columns] : (!op, !int) -> (!op, !op)
    transform.variform.vectorize %pieces : (!op) -> ()
    transform.yield
  }
}
