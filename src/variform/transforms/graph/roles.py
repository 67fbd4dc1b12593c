"""The part that an op will play in a kernel."""

from collections.abc import Iterator

from variform.builder.generics import Access
from variform.builder.views import consumers, is_known_at_load, unreshaped
from variform.dialects import arith, flow, linalg, math, tensor
from variform.ir.affine import dim_position, dims_in
from variform.ir.core import Operation, Value
from variform.ir.expressions import TYPICAL_SIZE, Size, terms_of
from variform.ir.traits import ConstantLike
from variform.ir.types import I1, INDEX
from variform.transforms.graph.groups import kernel_of
from variform.transforms.graph.nests import Nest

PANEL = flow.PANEL
_FEW_ROWS, _FEW_LONG_ROWS, _LONG_ROW = 4, 10, 128

_FREE = (ConstantLike, linalg.IndexOp, linalg.YieldOp, tensor.ExtractOp, flow.GuardOp)
_SLOW = (arith.DivFOp, arith.RemFOp, arith.DivSIOp, arith.DivUIOp, arith.RemSIOp, arith.RemUIOp)
_SLOW_COST = 10
# Fewer gathers for each element don't repay a transposed copy of what they read.
_FEWEST_TAPS = 4


def producer_of(read: Access) -> Nest | None:
    """The nest behind a read, looking through reshapes."""
    return Nest.of(unreshaped(read.tensor).producer)


def is_only_for(producer: Nest, consumer: Nest) -> bool:
    """Whether one op may be computed as part of another, and then be dropped."""
    together = producer.op.block is kernel_of(consumer.op).block and len(producer.op.results) == 1
    return together and consumers(producer.result) == [consumer.op]


def is_plain_reduction(op: Operation | None) -> bool:
    nest = Nest.of(op) if isinstance(op, linalg.GenericOp) and op.reduction_loops else None
    return nest is not None and not nest.is_heavy


def finished_reads(nest: Nest) -> Iterator[tuple[Access, Nest]]:
    """The reductions that an elementwise op could be the epilogue of, and its reads of them."""
    for read in nest.reads.values() if nest.is_elementwise else ():
        source = unreshaped(read.tensor)
        op = source.producer
        if not isinstance(op, linalg.GenericOp) or not op.reduction_loops:
            continue
        others = (r for r in nest.reads.values() if r != read and unreshaped(r.tensor) is source)
        if not nest.is_one_to_one(read) or any(others):
            continue
        if (producer := Nest.of(op)) and is_only_for(producer, nest):
            yield read, producer


def heavy_read(nest: Nest) -> tuple[Access, Nest] | None:
    """The last contraction, convolution or pool that an op could be the epilogue of."""
    found = None
    for read, producer in finished_reads(nest):
        if producer.is_heavy and (found is None or found[1].op.is_before(producer.op)):
            found = read, producer
    return found


def own_loops(nest: Nest, key: Value, other: Value) -> list[int]:
    """The result axes that one factor of a contraction varies along, and the other doesn't."""
    loops = nest.loops_read(nest.reads[key]) - nest.loops_read(nest.reads[other])
    return sorted(loop for loop in loops if loop < nest.rank)


def weights_of(nest: Nest) -> tuple[Value, Value] | None:
    """The factor of a contraction that is known before any call, then the other one."""
    if nest.contraction is not None:
        lhs, rhs = nest.contraction
        for key, other in ((rhs, lhs), (lhs, rhs)):
            if is_known_at_load(nest.reads[key].tensor):
                return key, other
    return None


def channel_loop(nest: Nest) -> int | None:
    """The loop over a contraction's output channels, along which its weights load as vectors."""
    if (factors := weights_of(nest)) is None:
        return None
    weights = nest.reads[factors[0]]
    # A slice of the weights only adds a constant to the loop.
    loops = (dim_position(index - terms_of(index).get((), 0)) for index in weights.indices)
    plain = sorted(loop for loop in loops if loop is not None and loop < nest.rank)
    own = [loop for loop in plain if loop in own_loops(nest, *factors)]
    candidates = own or (plain if nest.has_window else [])
    wide = [loop for loop in candidates if typical(nest.sizes[loop]) >= PANEL]
    return max(wide or candidates, default=None)


def sampled_channels(nest: Nest) -> int | None:
    """For an op that mixes an image's pixels at computed places: the loop over its channels."""
    if not nest.reductions and len(nest.reads) < _FEWEST_TAPS:
        return None
    taps = [read for read in nest.reads.values() if nest.follows_data(read)]
    if not taps or (not nest.reductions and len(taps) < _FEWEST_TAPS):
        return None
    computed = nest.computed_part(taps[0])
    moving = nest.loops_read(computed)
    plain = (loop for loop in taps[0].positions if loop is not None and loop < nest.rank)
    wide = [loop for loop in plain if loop not in moving and typical(nest.sizes[loop]) >= 4]
    return wide[-1] if wide and len(computed.indices) > 1 else None


def few_rows(nest: Nest) -> int:
    """With fewer rows than this, dot products cost a contraction less than a transpose would."""
    are_rows = all(read.is_contiguous_along(len(nest.sizes) - 1) for read in nest.reads.values())
    return _FEW_LONG_ROWS if are_rows and typical(nest.sizes[-1]) >= _LONG_ROW else _FEW_ROWS


def typical(size: Size) -> int:
    """An unknown size is taken to be large."""
    return size if isinstance(size, int) else TYPICAL_SIZE


def are_new_tokens(rows: Size, length: Size) -> bool:
    """Whether `length` is `rows` plus another unknown, as a decoder's cache and new tokens are."""
    return not isinstance(rows, int) and terms_of(rows).keys() < terms_of(length).keys()


def cost(nest: Nest) -> int:
    """Roughly, the instructions for each element, besides reads and working out where they are."""
    total = 0
    for op in nest.op.body:
        if op.regions:
            total += _SLOW_COST**2
        elif isinstance(op, _FREE) or all(result.type in (INDEX, I1) for result in op.results):
            continue
        elif isinstance(op, _SLOW) or not op.name.startswith("arith."):
            total += 1 if isinstance(op, math.AbsFOp | math.FmaOp) else _SLOW_COST
        else:
            total += 1
    return total


def only_moves_data(nest: Nest) -> bool:
    """Whether each element is picked, not computed, as in a gather or a pad."""

    picked = set(nest.reads)

    def is_picked(value: Value) -> bool:
        return value in picked or isinstance(value.producer, ConstantLike)

    for op in nest.op.body:
        if op.regions:
            return False
        if isinstance(op, arith.SelectOp) and all(map(is_picked, op.operands[1:])):
            picked.add(op.result)
    return is_picked(nest.op.body.terminator.operands[0])


def padding_of(value: Value, in_lanes: bool = False) -> Nest | None:
    """The op that makes a tensor, if that just pads or gathers whole vectors of another.

    With `in_lanes`, it may also put a constant in some lanes of a vector.
    """
    nest = Nest.of(value.producer)
    if nest is None or not nest.is_elementwise or not nest.rank or not only_moves_data(nest):
        return None
    if nest.op.find_all(flow.GuardOp) or len(nest.reads) != 1 or len(consumers(value)) > 1:
        return None
    (read,) = nest.reads.values()
    if in_lanes and nest.op.find_all(arith.SelectOp) and not nest.follows_data(read):
        return nest if dims_in(read.indices[-1]) == {nest.rank - 1} else None
    return nest if read.is_contiguous_along(nest.rank - 1) else None
