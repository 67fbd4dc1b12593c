"""Copying a large computed factor into panels, so that its product reads memory in order."""

from variform.builder.generics import Access, BodyBuilder, generate
from variform.dialects import flow
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter
from variform.ir.affine import dim
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size, ceildiv, minimum, product
from variform.ir.passes import Pass
from variform.transforms.graph import roles
from variform.transforms.graph.decisions import decide
from variform.transforms.graph.groups import before_kernel, kernels_in, mark_packed, members
from variform.transforms.graph.nests import Nest, at_loops
from variform.transforms.graph.normalize import insert_slice
from variform.transforms.graph.packing import panel_indices
from variform.transforms.graph.rewriting import rewrite
from variform.transforms.graph.roles import PANEL

# Fewer rows don't repay the copy, and a narrower or smaller factor stays in the cache as it is.
_LEAST_ROWS, _LEAST_COLUMNS, _LEAST_ELEMENTS = 48, 96, 1 << 16


class PackOperands(Pass):
    """Has a large product of two computed matrices read one from panels, as weights are read."""

    name = "pack-operands"

    def run(self, root: Operation) -> None:
        for kernel in kernels_in(root):
            reducing = [op for op in members(kernel) if op.reduction_loops]
            nest = Nest.of(reducing[0]) if len(reducing) == 1 else None
            if nest and (key := _factor_to_pack(root, nest)):
                panels = _packed(nest, _uncopied(nest, nest.reads[key]))
                mark_packed(rewrite(nest.with_read(key, panels)))


def _factor_to_pack(module: Operation, nest: Nest) -> Value | None:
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
            is_decoding = any(roles.are_new_tokens(n, m) for n in rows for m in (columns, depth))
            pays = not (is_small or is_decoding or _is_under(product(rows), _LEAST_ROWS))
            return key if decide(module, "operand", nest.sizes, int(pays)) else None
    return None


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


def _packed(nest: Nest, read: Access) -> Access:
    """Whole panels are plain copies. A last, partial one repeats the last column."""
    builder, lanes = before_kernel(nest.op), nest.rank - 1
    loops = [*sorted(read.loops - {lanes}), lanes]
    *batch, depth, width = sizes = tuple(nest.sizes[loop] for loop in loops)
    whole, count = width // PANEL, ceildiv(width, PANEL)

    def copy(first: Size, panels: Size, is_partial: bool) -> Value:
        def element(body: BodyBuilder, at: list[Size]) -> Value:
            *outer, panel, step, lane = at
            column = (first + panel) * PANEL + lane
            own = [*outer, step, minimum(column, width - 1) if is_partial else column]
            by_loop = [own[loops.index(n)] if n in loops else 0 for n in range(len(nest.sizes))]
            return body.read(read.tensor, [at_loops(index, by_loop) for index in read.indices])

        return generate(builder, (*batch, panels, depth, PANEL), element)

    if width % PANEL == 0:
        packed = copy(0, whole, False)
    else:
        element = shaped_type(read.tensor).element
        packed = SizeEmitter(builder).empty((*batch, count, depth, PANEL), element)
        for first, panels, is_partial in ((0, whole, False), (whole, count - whole, True)):
            offsets: list[Size] = [*(0 for _ in batch), first, 0, 0]
            box: list[list[Size]] = [offsets, [*batch, panels, depth, PANEL], [1] * len(offsets)]
            packed = insert_slice(builder, copy(first, panels, is_partial), packed, *box)
    in_nest = [dim(loop) for loop in loops]
    return Access(packed, tuple(at_loops(i, in_nest) for i in panel_indices(sizes, len(batch))))
