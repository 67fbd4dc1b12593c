"""The steps of a schedule that MLIR has no op for. They suit kernels of any rank.

Their sizes line up with an op's last parallel loops, and the first size also goes to every loop
before those: `[1, 6, 16]` tiles `(b, h, m, n)` by `(1, 1, 6, 16)`, and `(n)` by `(16)`.
"""

from variform.dialects.transform.base import TYPES, AnyOpType, ParamType, TilingOp, TransformOp
from variform.ir.fields import Operand, OptionalOperand, Result


class MatchRootOp(TransformOp):
    """The last structured op of a kernel, which all the others produce for."""

    name = "transform.variform.match_root"
    kernel = Operand(AnyOpType)
    result = Result(AnyOpType)
    syntax = f"$kernel {TYPES}"


class SplitByReductionOp(TransformOp):
    """Sorts structured ops into those that have a reduction loop, and the others."""

    name = "transform.variform.split_by_reduction"
    target = Operand(AnyOpType)
    reducing = Result(AnyOpType)
    others = Result(AnyOpType)
    syntax = f"$target {TYPES}"


class ProductOp(TransformOp):
    """Multiplies two integer params, so that a block can be a whole number of tiles."""

    name = "transform.variform.product"
    lhs = Operand(ParamType)
    rhs = Operand(ParamType)
    result = Result(ParamType)
    syntax = "$lhs `,` $rhs attr-dict `:` type($result)"


class SplitByReuseOp(TransformOp):
    """Sorts structured ops into matrix products, whose rows share vectors, and the others."""

    name = "transform.variform.split_by_reuse"
    target = Operand(AnyOpType)
    products = Result(AnyOpType)
    others = Result(AnyOpType)
    syntax = f"$target {TYPES}"


class TileOp(TilingOp):
    """Tiles each op's parallel loops with `scf.for`s. Gives the tiled ops and the loops."""

    name = "transform.variform.tile"
    loops = Result(AnyOpType)


class TileAndFuseOp(TilingOp):
    """As `tile`, and each tile computes the part of every producer that it needs.

    The sizes line up with the loops along which no producer would then repeat its work.
    """

    name = "transform.variform.tile_and_fuse"
    loops = Result(AnyOpType)


class DistributeOp(TilingOp):
    """As `tile_and_fuse`, with one `scf.forall`. A kernel's outermost one is its workgroups.

    A positive `within` cuts the second size, at run time if need be, so that a tile takes at most
    so many steps, those of its first reduction included. It leaves at least 1.
    """

    name = "transform.variform.distribute"
    within = OptionalOperand(ParamType)
    loops = Result(AnyOpType)
    syntax = (
        f"$target `tile_sizes` mixed($dynamic_sizes, $static_sizes) (`within` $within^)? {TYPES}"
    )


class TileReductionOp(TransformOp):
    """Tiles each op's outermost reduction loop, so that a tile takes about `terms` terms.

    Gives the tiled ops, and those that now write their initial values to memory.
    """

    name = "transform.variform.tile_reduction"
    consumes = ("target",)
    changes_payload = True
    target = Operand(AnyOpType)
    terms = Operand(ParamType)
    tiled = Result(AnyOpType)
    fills = Result(AnyOpType)
    syntax = f"$target `terms` $terms {TYPES}"


class WidenFactorOp(TransformOp):
    """Has each product of `bf16` or of bytes first widen the factor that its lanes share, into
    scratch memory. That suits a workgroup on a CPU with no instruction for such a product."""

    name = "transform.variform.widen_factor"
    changes_payload = True
    target = Operand(AnyOpType)
    syntax = f"$target {TYPES}"


class WidenPanelsOp(TransformOp):
    """After `widen_factor` and `vectorize`, has the full register tiles of a strip of `bf16`
    weights share one widened copy of it, in scratch memory."""

    name = "transform.variform.widen_panels"
    changes_payload = True
    kernel = Operand(AnyOpType)
    syntax = f"$kernel {TYPES}"


class OrderWordsOp(TransformOp):
    """Has a kernel with the role `ordered` take its words of bytes in the order of its table, two
    at a time where that is exact. It applies to vectorized tiles of at most 16 columns."""

    name = "transform.variform.order_words"
    changes_payload = True
    kernel = Operand(AnyOpType)
    syntax = f"$kernel {TYPES}"


class SpecializeOp(TransformOp):
    """Gives each loop's full tile code of its own, and one version to every `step` smaller sizes.

    Without a step all partial tiles share one masked version, unless there are at most two.
    With `remainder`, such a version is a loop over tiles of that size, which needs less code.
    With nonzero `ends`, an innermost loop of known length gets versions for its first tile, its
    last, and the others.
    Handles to ops inside the loops become stale.
    """

    name = "transform.variform.specialize"
    consumes = ("loops",)
    changes_payload = True
    loops = Operand(AnyOpType)
    step = OptionalOperand(ParamType)
    remainder = OptionalOperand(ParamType)
    ends = OptionalOperand(ParamType)
    syntax = f"$loops (`step` $step^)? (`remainder` $remainder^)? (`ends` $ends^)? {TYPES}"


class VectorizeOp(TransformOp):
    """Makes each op's parallel loops, which must be small, the dimensions of a register tile.

    Reductions become loops that keep the tile in registers. The innermost one takes
    `reduction_lanes` elements at a time, and is unrolled `unroll` times. With `chains`, so many
    steps in a row add to totals of their own, and needn't wait for each other.
    """

    name = "transform.variform.vectorize"
    consumes = ("target",)
    changes_payload = True
    target = Operand(AnyOpType)
    reduction_lanes = OptionalOperand(ParamType)
    unroll = OptionalOperand(ParamType)
    chains = OptionalOperand(ParamType)
    syntax = (
        "$target (`reduction_lanes` $reduction_lanes^)? (`unroll` $unroll^)?"
        f" (`chains` $chains^)? {TYPES}"
    )


class VectorizeLoopsOp(TransformOp):
    """Runs `lanes` trips at a time of each loop that a kernel's procedure marks as lanewise."""

    name = "transform.variform.vectorize_loops"
    changes_payload = True
    kernel = Operand(AnyOpType)
    lanes = Operand(ParamType)
    syntax = f"$kernel `lanes` $lanes {TYPES}"


class PrefetchOp(TransformOp):
    """In vectorized loops over packed weights, fetches up to `lines` cache lines of the next
    block on each trip."""

    name = "transform.variform.prefetch"
    changes_payload = True
    target = Operand(AnyOpType)
    lines = Operand(ParamType)
    syntax = f"$target `lines` $lines {TYPES}"
