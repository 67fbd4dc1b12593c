"""Copying a large computed factor into panels, so that its product reads memory in order."""

from typing import NamedTuple

from variform.builder.generics import Access, BodyBuilder, generate
from variform.builder.views import reshape
from variform.dialects import arith, flow, scf
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter, shape_of
from variform.ir.affine import dim
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import Size, ceildiv, known_factor, minimum, product, unknowns
from variform.ir.passes import Pass
from variform.ir.types import I8
from variform.transforms.graph import roles
from variform.transforms.graph.decisions import decide
from variform.transforms.graph.groups import before_kernel, kernels_in, mark_packed, members
from variform.transforms.graph.nests import Nest, at_loops
from variform.transforms.graph.normalize import insert_slice
from variform.transforms.graph.packing import panel_indices, terms_in_a_word
from variform.transforms.graph.rewriting import rewrite
from variform.transforms.graph.roles import PANEL

# Fewer rows don't repay the copy, and a narrower or smaller factor stays in the cache as it is.
_LEAST_ROWS, _LEAST_COLUMNS, _LEAST_ELEMENTS = 48, 96, 1 << 16
_LEAST_ROWS_OF_BYTES = 8
# The ways of the decision.
_IN_PLACE, _PACKED, _FOR_MANY_ROWS = range(3)


class PackOperands(Pass):
    """Has a large product of two computed matrices read one from panels, as weights are read."""

    name = "pack-operands"

    def run(self, root: Operation) -> None:
        for kernel in kernels_in(root):
            reducing = [op for op in members(kernel) if op.reduction_loops]
            nest = Nest.of(reducing[0]) if len(reducing) == 1 else None
            if nest is None or (factor := _factor_to_pack(nest)) is None:
                continue
            way = decide(root, "operand", nest.sizes, factor.suggested_way)
            if way == _IN_PLACE:
                continue
            read = _uncopied(nest, nest.reads[factor.key])
            if way == _FOR_MANY_ROWS and not isinstance(factor.rows, int):
                _keep_for_few_rows(kernel, nest.with_read(factor.key, read), factor)
            mark_packed(rewrite(nest.with_read(factor.key, _packed(nest, read, factor.group))))


class _Factor(NamedTuple):
    key: Value
    rows: Size
    suggested_way: int
    # The terms that a lane of the panels holds.
    group: int = 1


def _factor_to_pack(nest: Nest) -> _Factor | None:
    if not nest.contraction or len(nest.reductions) != 1 or roles.weights_of(nest):
        return None
    lanes, columns, depth = nest.rank - 1, nest.sizes[nest.rank - 1], nest.sizes[-1]
    if nest.has_window or _is_under(columns, PANEL):
        return None
    is_small = _is_under(columns, _LEAST_COLUMNS) or _is_under(columns * depth, _LEAST_ELEMENTS)
    for key, other in (nest.contraction, nest.contraction[::-1]):
        read = nest.reads[key]
        rows = [nest.sizes[loop] for loop in roles.own_loops(nest, other, key)]
        is_matrix = (
            nest.is_linear(read) and read.is_contiguous_along(lanes) and nest.rank in read.loops
        )
        if is_matrix and rows and lanes in roles.own_loops(nest, key, other):
            count = product(rows)
            is_of_bytes = key.type is I8 and isinstance(depth, int)
            if is_of_bytes and (group := terms_in_a_word(nest, key, other)) > 1:
                # Dot instructions read only panels, and are several times as fast.
                way = _IN_PLACE if _is_under(count, _LEAST_ROWS_OF_BYTES) else _PACKED
                return _Factor(key, count, way, group)
            is_decoding = any(roles.are_new_tokens(n, m) for n in rows for m in (columns, depth))
            if is_small or is_decoding or _is_under(count, _LEAST_ROWS):
                return _Factor(key, count, _IN_PLACE)
            # Rows that grow with the factor, as in attention, are few only when it is small.
            are_tied = not set(unknowns(count)).isdisjoint(unknowns(columns * depth))
            are_many = are_tied or known_factor(count) >= _LEAST_ROWS
            return _Factor(key, count, _PACKED if are_many else _FOR_MANY_ROWS)
    return None


def _keep_for_few_rows(kernel: Operation, nest: Nest, factor: _Factor) -> None:
    """Moves a kernel into a branch for many rows. The other reads the factor where it is."""
    builder, shapes = Builder.before(kernel), [shape_of(result) for result in kernel.results]
    sizes, read = SizeEmitter(builder), nest.reads[factor.key]
    # Dot products serve a transposed factor, and they share no loads.
    least = _LEAST_ROWS if read.is_contiguous_along(nest.rank - 1) else roles.few_rows(nest)
    are_many = builder.emit(arith.CmpIOp("sge", sizes.value(factor.rows), sizes.value(least)))
    types = [result.type for result in kernel.results]
    boxes = [sizes.mixed(shape) for shape in shapes]
    branch = builder.insert(scf.IfOp(are_many, Block(), Block(), type=types))
    for old, new, box in zip(kernel.results, branch.results, boxes, strict=True):
        old.replace_uses(builder.emit(flow.TieShapeOp.build(new, box)))
    many, few = (Builder(region.blocks[0], kernel.location) for region in branch.regions)
    kernel.move_before(many.insert(scf.YieldOp(kernel.results)))
    copies: dict[Value, Value] = {}
    twin = few.insert(kernel.clone(copies))
    few.insert(scf.YieldOp(twin.results))
    product_of_few = Nest.of(members(twin)[members(kernel).index(nest.op)])
    assert product_of_few is not None
    rewrite(product_of_few.with_read(copies[factor.key], read))


def _is_under(size: Size, least: int) -> bool:
    return isinstance(size, int) and size < least


def _uncopied(nest: Nest, read: Access) -> Access:
    """Reads past a transposing copy, so that the packing takes its place."""
    copy = Nest.of(read.tensor.producer)
    if copy is None or copy.copied is None or not roles.is_only_for(copy, nest):
        return read
    source = Access(
        copy.copied.tensor, tuple(at_loops(i, read.indices) for i in copy.copied.indices)
    )
    is_plain = copy.is_linear(copy.copied) and source.loops == read.loops
    return source if is_plain and not copy.op.find_all(flow.GuardOp) else read


def _packed(nest: Nest, read: Access, group: int) -> Access:
    """Whole panels are plain copies. A last, partial one repeats the last column."""
    builder, lanes = before_kernel(nest.op), nest.rank - 1
    loops = [*sorted(read.loops - {lanes}), lanes]
    *batch, depth, width = sizes = tuple(nest.sizes[loop] for loop in loops)
    whole, count = width // PANEL, ceildiv(width, PANEL)
    steps, line = depth // group, PANEL * group

    def copy(first: Size, panels: Size, is_partial: bool) -> Value:
        def element(body: BodyBuilder, at: list[Size]) -> Value:
            *outer, panel, step, lane = at
            column = (first + panel) * PANEL + lane // group
            term = step * group + lane % group
            own = [*outer, term, minimum(column, width - 1) if is_partial else column]
            by_loop = [own[loops.index(n)] if n in loops else 0 for n in range(len(nest.sizes))]
            return body.read(read.tensor, [at_loops(index, by_loop) for index in read.indices])

        return generate(builder, (*batch, panels, steps, line), element)

    if width % PANEL == 0:
        packed = copy(0, whole, False)
    else:
        element = shaped_type(read.tensor).element
        packed = SizeEmitter(builder).empty((*batch, count, steps, line), element)
        for first, panels, is_partial in ((0, whole, False), (whole, count - whole, True)):
            offsets: list[Size] = [*(0 for _ in batch), first, 0, 0]
            box: list[list[Size]] = [offsets, [*batch, panels, steps, line], [1] * len(offsets)]
            packed = insert_slice(builder, copy(first, panels, is_partial), packed, *box)
    in_nest = [dim(loop) for loop in loops]
    if group > 1:
        packed = reshape(builder, packed, (*batch, count, steps, PANEL, group))
    indices = panel_indices(sizes, len(batch), group)
    return Access(packed, tuple(at_loops(index, in_nest) for index in indices))
