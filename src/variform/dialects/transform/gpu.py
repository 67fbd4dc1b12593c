"""The steps of a schedule that only GPUs have."""

from variform.dialects.mixed import MixedList
from variform.dialects.transform.base import TYPES, AnyOpType, ParamType, TransformOp, check_mixed
from variform.ir.fields import INT64S, Attr, Operand, Operands


class KernelStepOp(TransformOp):
    changes_payload = True
    kernel = Operand(AnyOpType)
    syntax = f"$kernel {TYPES}"


class RecomputeProducersOp(KernelStepOp):
    """Copies elementwise ops into the ops that read them, so that no row is kept in memory."""

    name = "transform.variform.recompute_producers"


class UpdateInPlaceOp(KernelStepOp):
    """Has each elementwise op overwrite an input that the kernel made and no longer needs."""

    name = "transform.variform.update_in_place"


class DealToThreadsOp(TransformOp):
    """Marks loops over tiles, whose iterations `map_to_workgroups` then deals to the threads.

    What they write is common to the workgroup: in shared memory if it fits, and else in a buffer.
    """

    name = "transform.variform.deal_to_threads"
    changes_payload = True
    loops = Operand(AnyOpType)
    syntax = f"$loops {TYPES}"


class LowerToLoopsOp(KernelStepOp):
    """Bufferizes the kernel and unrolls its register tiles. The steps below come after this."""

    name = "transform.variform.lower_to_loops"


class MappingOp(KernelStepOp):
    dynamic_threads = Operands(ParamType)
    static_threads = Attr(INT64S)
    syntax = f"$kernel `threads` ` ` mixed($dynamic_threads, $static_threads) {TYPES}"

    threads = MixedList("dynamic_threads", "static_threads")

    def check(self) -> None:
        check_mixed(self, self.dynamic_threads, self.static_threads)


class MapToThreadsOp(MappingOp):
    """Gives each iteration of the parallel loop to a thread.

    `threads` are those of a workgroup: along a product's columns, its rows, and its reduction.
    """

    name = "transform.variform.map_to_threads"


class MapToWorkgroupsOp(MappingOp):
    """Gives each iteration of the parallel loop to a workgroup, which shares the loops in it."""

    name = "transform.variform.map_to_workgroups"


class ShareReductionOp(KernelStepOp):
    """Splits a product's reduction among the threads that were mapped to it."""

    name = "transform.variform.share_reduction"


class TilingOp(KernelStepOp):
    rows = Operand(ParamType)
    columns = Operand(ParamType)
    x = Operand(ParamType)
    y = Operand(ParamType)
    z = Operand(ParamType)
    steps = Operand(ParamType)
    syntax = (
        "$kernel `tile` ` ` `[` $rows `,` $columns `]` `threads` ` ` `[` $x `,` $y `,` $z `]`"
        f" `staged_steps` $steps {TYPES}"
    )


class MapToTilesOp(TilingOp):
    """Gives each workgroup a tile of a product, and stages its operands in shared memory.

    An iteration of the parallel loop must be one row and four columns. Each thread gets `rows` by
    `columns` results, and `steps` trips of the reduction are staged at a time.
    """

    name = "transform.variform.map_to_tiles"


class MapToMatrixUnitsOp(TilingOp):
    """As `map_to_tiles`, but multiplies cooperative matrices of f16 or of bytes.

    That takes a loop that is unrolled four times, and a tile that the units divide.
    """

    name = "transform.variform.map_to_matrix_units"
