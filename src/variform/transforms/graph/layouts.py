"""Choosing the order of each tensor's axes in memory.

Contractions choose the order of their results, and every other op follows its inputs. A tensor is
copied into another order only where a contraction needs that, or the program's own order shows.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from variform.builder.generics import Access, transpose
from variform.builder.views import is_known_at_load, refine, reshape, reshape_like, splat_of
from variform.dialects import flow, tensor
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import shape_of, size_of
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size, ceildiv, estimate, product
from variform.ir.passes import Pass
from variform.ir.traits import erase_if_dead
from variform.ir.types import I8
from variform.transforms.graph import roles
from variform.transforms.graph.nests import Nest, step_along
from variform.transforms.graph.normalize import insert_slice
from variform.transforms.graph.rewriting import emit

# With fewer channels than this, a convolution gains nothing from having them innermost.
_FEW_CHANNELS = 8
# To transpose an element takes as long as so many multiply-adds of vectors.
_TURNING_COST = 2
_CLEAR_GAIN = 0.7
# Pixels that fill most of a vector.
_SHORTEST_LINE = 12


class ChooseLayouts(Pass):
    """Makes each contraction's vector axis innermost, and carries that order through the graph."""

    name = "choose-layouts"

    def run(self, root: Operation) -> None:
        planner = _Planner()
        for op in root.walk():
            if op.block is None or (op.results and op.is_unused):
                continue
            if isinstance(op, flow.ReshapeOp):
                planner.visit_reshape(op)
            elif isinstance(op, tensor.InsertSliceOp):
                planner.visit_insertion(op)
            elif nest := Nest.of(op):
                planner.visit_nest(nest)
        for op in reversed(root.walk()[1:]):
            erase_if_dead(op)


class Stored(NamedTuple):
    """A tensor as it lies in memory. `order` lists the program's axes, outermost first."""

    tensor: Value
    order: tuple[int, ...]

    @property
    def is_transposed(self) -> bool:
        return list(self.order) != sorted(self.order)


class _Planner:
    def __init__(self) -> None:
        # Each key is a copy back into the program's order, which dies if nothing needs it.
        self.stored: dict[Value, Stored] = {}

    def lookup(self, value: Value) -> Stored:
        return self.stored.get(value, Stored(value, tuple(range(shaped_type(value).rank))))

    def replace(self, op: Operation, values: Sequence[Value], order: Sequence[int]) -> None:
        builder = Builder.before(op)
        for result, value in zip(op.results, values, strict=True):
            restored = transpose(builder, value, [order.index(a) for a in range(len(order))])
            restored = reshape_like(builder, restored, result)
            if list(order) != sorted(order):
                self.stored[restored] = Stored(value, tuple(order))
            result.replace_uses(restored)
        op.erase()

    def in_order(self, builder: Builder, value: Value, order: Sequence[int]) -> Value:
        stored = self.lookup(value)
        return transpose(builder, stored.tensor, [stored.order.index(axis) for axis in order])

    def visit_reshape(self, op: flow.ReshapeOp) -> None:
        """Keeps the stored order as far as it can; axes that merge must come together."""
        stored, shape = self.lookup(op.source), shape_of(op.result)
        factors = refine(shape_of(op.source), shape)
        if not stored.is_transposed or factors is None:
            return
        sizes = [size for group in factors.source for size in group]
        of_source, of_result = _numbered(factors.source), _numbered(factors.result)
        held = [factor for axis in stored.order for factor in of_source[axis]]
        # An axis goes where its largest factor is, so that a copy moves long runs.
        places = {
            axis: held.index(max(group, key=lambda factor: roles.typical(sizes[factor])))
            for axis, group in enumerate(of_result)
            if group
        }
        order = _rearranged(range(len(shape)), sorted(places, key=places.__getitem__))
        wanted = [factor for axis in order for factor in of_result[axis]]
        builder, value = Builder.before(op), stored.tensor
        if wanted != held:
            value = reshape(builder, value, [sizes[factor] for factor in held])
            value = transpose(builder, value, [held.index(factor) for factor in wanted])
        self.replace(op, [reshape(builder, value, [shape[axis] for axis in order])], order)

    def visit_insertion(self, op: tensor.InsertSliceOp) -> None:
        builder, shape = Builder.before(op), shape_of(op.destination)
        order = self.lookup(op.destination).order
        destination = self.lookup(op.destination).tensor
        if splat_of(destination) is not None:
            order = self.lookup(op.source).order
            destination = transpose(builder, destination, order)
            if isinstance(op.destination.producer, tensor.EmptyOp):
                destination = reshape(builder, op.destination, [shape[axis] for axis in order])
        if list(order) == sorted(order):
            return
        box = [[size_of(part[a]) for a in order] for part in (op.offsets, op.sizes, op.strides)]
        source = self._squeezed_in_order(builder, op.source, order)
        self.replace(op, [insert_slice(builder, source, destination, *box)], order)

    def _squeezed_in_order(self, builder: Builder, value: Value, order: Sequence[int]) -> Value:
        stored, shape = self.lookup(value), shape_of(value)
        held = [axis for axis in stored.order if shape[axis] != 1]
        dense = reshape(builder, stored.tensor, [shape[axis] for axis in held])
        return transpose(builder, dense, [held.index(axis) for axis in order if axis in held])

    def visit_nest(self, original: Nest) -> None:
        builder = Builder.before(original.op)
        nest = original.with_reads(self._stored_access)
        if nest.contraction is not None:
            nest, order = _arrange_contraction(builder, nest)
        elif (channels := roles.sampled_channels(nest)) is not None:
            nest, order = _arrange_sampling(builder, nest, channels)
        else:
            order = _following(nest, _leading_read(original, nest))
            nest = _with_constants_in_order(builder, nest, order)
        nest = nest.permuted(order)
        read = nest.copied
        if read and read.positions == list(range(nest.rank)) and nest.is_one_to_one(read):
            self.replace(nest.op, [read.tensor], order)
        elif nest.reads != original.reads or order != sorted(order):
            self.replace(nest.op, emit(builder, nest), order[: nest.rank])

    def _stored_access(self, read: Access) -> Access:
        stored = self.lookup(read.tensor)
        return Access(stored.tensor, tuple(read.indices[axis] for axis in stored.order))


def _numbered(groups: Iterable[Sequence[Size]]) -> list[range]:
    numbered: list[range] = []
    for group in groups:
        start = numbered[-1].stop if numbered else 0
        numbered.append(range(start, start + len(group)))
    return numbered


def _rearranged(items: Iterable[int], chosen: Sequence[int]) -> list[int]:
    """The items, with the places of the chosen ones filled in the chosen order."""
    remaining = iter(chosen)
    return [next(remaining) if item in chosen else item for item in items]


def _loops_in_memory_order(nest: Nest, read: Access) -> list[int]:
    """The loops that walk a tensor, from the largest step to the smallest."""
    found: list[int] = []
    for index in read.indices:
        steps = {loop: -abs(step_along(index, loop)) for loop in sorted(nest.loops_behind(index))}
        found += [loop for loop in sorted(steps, key=steps.__getitem__) if loop not in found]
    return found


def _following(nest: Nest, read: Access | None) -> list[int]:
    """The order of the loops that walks a tensor as it is stored, with the reductions last."""
    walked = [] if read is None else _loops_in_memory_order(nest, read)
    parallel = _rearranged(range(nest.rank), [loop for loop in walked if loop < nest.rank])
    return parallel + _rearranged(nest.reductions, [loop for loop in walked if loop >= nest.rank])


def _leading_read(original: Nest, nest: Nest) -> Access | None:
    """The read that decides an op's order: of the kernel that it finishes, or else the largest."""

    def weight(key: Value) -> tuple[int, bool, bool, bool]:
        read = nest.reads[key]
        producer = roles.producer_of(read)
        return (
            len(nest.loops_read(read)),
            producer is not None and producer.is_heavy,
            read != original.reads[key],
            not is_known_at_load(read.tensor),
        )

    if len(nest.reads) < 2:
        return next(iter(nest.reads.values()), None)
    most = max(len(nest.loops_read(read)) for read in nest.reads.values())
    largest = [key for key, read in nest.reads.items() if len(nest.loops_read(read)) == most]
    return nest.reads[max(largest, key=weight) if len(largest) > 1 else largest[0]]


def _with_constants_in_order(builder: Builder, nest: Nest, order: Sequence[int]) -> Nest:
    for key, read in nest.reads.items():
        loops = [loop for loop in read.positions if loop is not None]
        if len(loops) < max(2, len(read.indices)) or loops == sorted(loops, key=order.index):
            continue
        if is_known_at_load(read.tensor) and len(read.tensor.users) == 1:
            axes = sorted(range(len(loops)), key=lambda axis: order.index(loops[axis]))
            nest = nest.with_read(key, _transposed(builder, read, axes))
    return nest


def _transposed(builder: Builder, read: Access, axes: Sequence[int]) -> Access:
    return Access(transpose(builder, read.tensor, axes), tuple(read.indices[a] for a in axes))


def _with_innermost(builder: Builder, nest: Nest, key: Value, loop: int) -> Nest:
    """Reads a copy of one factor, in which the axis that a loop walks is innermost."""
    read = nest.reads[key]
    axes = [axis for axis, index in enumerate(read.indices) if loop in nest.loops_behind(index)]
    if len(axes) != 1 or axes[0] == len(read.indices) - 1:
        return nest
    others = [axis for axis in range(len(read.indices)) if axis not in axes]
    if not nest.has_window:
        others.sort(key=lambda axis: min(nest.loops_behind(read.indices[axis]), default=-1))
    return nest.with_read(key, _transposed(builder, read, others + axes))


def _arrange_sampling(builder: Builder, nest: Nest, channels: int) -> tuple[Nest, list[int]]:
    """With the channels innermost, each tap is a whole vector and not a gather."""
    copies: dict[Value, Value] = {}
    for key, read in nest.reads.items():
        if channels in read.positions[:-1] and nest.follows_data(read):
            axes = sorted(range(len(read.indices)), key=lambda a: read.positions[a] == channels)
            if read.tensor not in copies:
                copies[read.tensor] = transpose(builder, read.tensor, axes)
            indices = tuple(read.indices[axis] for axis in axes)
            nest = nest.with_read(key, Access(copies[read.tensor], indices))
    return nest, [*sorted(range(nest.rank), key=lambda loop: loop == channels), *nest.reductions]


def _pixel_axis(nest: Nest, channels: int | None, image: Value) -> int | None:
    """The loop along a line of pixels, for a convolution whose channels make poor vectors."""
    read = nest.reads[image]
    if not nest.has_window or image.type is I8:
        return None
    if channels in read.loops:
        # Depthwise, it does too little with each element to repay a copy in another order.
        is_depthwise = not any(loop in nest.reductions for loop in read.positions)
        lines = read.indices[-1:] if is_depthwise else ()
    else:
        is_narrow = channels is None or roles.typical(nest.sizes[channels]) < _FEW_CHANNELS
        lines = read.indices if is_narrow else ()
    for index in reversed(lines):
        for loop in sorted(nest.loops_behind(index))[:1]:
            is_line = loop < nest.rank and len(nest.loops_behind(index)) > 1
            if is_line and roles.typical(nest.sizes[loop]) >= _SHORTEST_LINE:
                return loop if step_along(index, loop) <= 2 else None
    return None


def _vector_axis(nest: Nest) -> tuple[int, Value, Value] | None:
    """The loop to make vectors along, the factor that they are loaded from, and the other one."""
    assert nest.contraction is not None
    lhs, rhs = nest.contraction
    if factors := roles.weights_of(nest):
        channels = roles.channel_loop(nest)
        if (pixels := _pixel_axis(nest, channels, factors[1])) is not None:
            return pixels, *factors[::-1]
        if channels is not None:
            return channels, *factors
    choices = [
        (loop, key, other)
        for key, other in ((lhs, rhs), (rhs, lhs))
        for loop in roles.own_loops(nest, key, other)
        if loop in nest.reads[key].positions
        or nest.reads[key].runs_along(loop)
        or (not nest.has_window and any(step_along(i, loop) == 1 for i in nest.reads[key].indices))
    ]

    def merit(choice: tuple[int, Value, Value]) -> tuple[bool, bool, int]:
        loop, key, _ = choice
        is_wide = roles.typical(nest.sizes[loop]) >= _FEW_CHANNELS
        return is_wide, nest.reads[key].runs_along(loop), loop

    if not choices:
        return None
    best = max(choices, key=merit)
    costs = {choice: _product_cost(nest, *choice[:2]) for choice in choices}
    if all(costs.values()) and min(costs.values()) < _CLEAR_GAIN * costs[best]:
        best = min(choices, key=costs.__getitem__)
    loop, key, other = best
    if nest.reads[key].runs_along(loop):
        return best
    least = roles.few_rows(nest)
    if roles.typical(nest.sizes[loop]) < least and len(choices) > 1:
        return None
    rows = (nest.sizes[row] for row in roles.own_loops(nest, other, key))
    return best if any(_are_many(size, nest.sizes[loop], least) for size in rows) else None


def _product_cost(nest: Nest, lanes: int, vectors: Value) -> int:
    """In multiply-adds of vectors, with the transposes that it takes; 0 if it can't be told."""
    read, columns = nest.reads[vectors], nest.sizes[lanes]
    if nest.has_window or not isinstance(terms := product(nest.sizes), int) or not terms:
        return 0
    turned = 0 if read.runs_along(lanes) else product(nest.sizes[n] for n in read.loops)
    turned += 0 if lanes == nest.rank - 1 else product(nest.shape)
    return estimate(terms // columns * ceildiv(columns, roles.PANEL) + _TURNING_COST * turned)


def _are_many(rows: Size, columns: Size, least: int) -> bool:
    return rows >= least if isinstance(rows, int) else not roles.are_new_tokens(rows, columns)


def _arrange_contraction(builder: Builder, nest: Nest) -> tuple[Nest, list[int]]:
    found = _vector_axis(nest)
    if found is None:
        widest = max(nest.reads.values(), key=lambda read: len(nest.loops_read(read)))
        return nest, _following(nest, widest)
    lanes, vectors, scalars = found
    if not is_known_at_load(nest.reads[vectors].tensor):
        nest = _with_innermost(builder, nest, vectors, lanes)
    walked = nest.loops_read(nest.reads[scalars])
    if lanes in walked:
        nest = _with_innermost(builder, nest, scalars, lanes)
    elif scalars.type is I8 and not nest.has_window and roles.weights_of(nest):
        nest = _with_innermost(builder, nest, scalars, nest.reductions[-1])
    elif nest.has_window and not is_known_at_load(nest.reads[scalars].tensor):
        channels = [n for n in nest.reads[scalars].positions if n is not None and n >= nest.rank]
        # Bytes are read a word at a time, so even four of them gain.
        fewest = 4 if scalars.type is I8 else _FEW_CHANNELS
        if channels and roles.typical(nest.sizes[channels[-1]]) >= fewest:
            nest = _with_innermost(builder, nest, scalars, channels[-1])

    is_along_pixels = nest.has_window and is_known_at_load(nest.reads[scalars].tensor)
    order = _following(nest, nest.reads[vectors if is_along_pixels else scalars])
    columns = roles.own_loops(nest, vectors, scalars)
    rows = [] if nest.has_window else roles.own_loops(nest, scalars, vectors)
    parallel = sorted(order[: nest.rank], key=lambda n: (n == lanes, n in columns, n in rows))
    return nest, parallel + order[nest.rank :]
