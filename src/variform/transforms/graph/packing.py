"""Storing weights in the order that their contraction reads them."""

from functools import partial
from typing import NamedTuple

from variform.builder.generics import Access, BodyBuilder, generate
from variform.builder.views import Shape, is_known_at_load
from variform.dialects import arith, linalg
from variform.dialects.sizes import shape_of
from variform.ir.affine import dim, dims
from variform.ir.attributes import ElementsAttr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size, ceildiv, minimum
from variform.ir.interning import Attribute, Type
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.ir.types import BF16, I8
from variform.transforms.graph import roles
from variform.transforms.graph.constants import byte_size, fold_to_constants
from variform.transforms.graph.groups import (
    before_kernel,
    mark_packed,
)
from variform.transforms.graph.nests import Nest, at_loops
from variform.transforms.graph.rewriting import rewrite
from variform.transforms.graph.roles import PANEL

# From this many bytes on, a constant is stored only packed, and all its readers use the panels.
_WORTH_SHARING = 64 * 1024
_TERMS_IN_A_WORD: dict[tuple[Type, Type], int] = {(I8, I8): 4, (BF16, BF16): 2}


class PackWeights(Pass):
    """Lays out each contraction's weights in zero-padded panels of 16 along its vector axis.

    Every other reader of a large packed constant reads it from the panels, so it is stored once.
    """

    name = "pack-weights"

    def run(self, root: Operation) -> None:
        packer = Packer()
        for op in root.find_all(linalg.GenericOp):
            nest = Nest.of(op) if op.reduction_loops else None
            if nest and (packed := packer.pack(nest)):
                mark_packed(rewrite(packed))
        for op in root.find_all(linalg.GenericOp) if packer.homes else ():
            if op.block is not None and (nest := Nest.of(op)):
                shared = nest.with_reads(partial(packer.shared, op))
                if shared.reads != nest.reads:
                    reader = rewrite(shared)
                    if nest.reductions:
                        mark_packed(reader)


class Panels(NamedTuple):
    """The first `batch` loops stay outermost. A lane holds `group` steps of the last reduction."""

    batch: int
    group: int


class _Home(NamedTuple):
    """Where a constant is stored: `indices` are in terms of the constant's own axes."""

    packed: ElementsAttr
    indices: tuple[Size, ...]


class Packer:
    def __init__(self) -> None:
        self.homes: dict[Attribute | None, _Home] = {}
        self._packed: dict[tuple[Attribute, Shape, Shape], Attribute] = {}

    def shared(self, user: Operation, read: Access) -> Access:
        """The same element, from the packed form of its constant if there is one."""
        home = self.homes.get(constant_of(read.tensor))
        if home is None:
            return read
        packed = before_kernel(user).emit(arith.ConstantOp(home.packed))
        return Access(packed, tuple(at_loops(index, read.indices) for index in home.indices))

    def pack(self, nest: Nest) -> Nest | None:
        """The nest, reading packed weights; None if it has none to pack."""
        factors, lanes = roles.weights_of(nest), nest.rank - 1
        if factors is None or roles.channel_loop(nest) != lanes:
            return None
        packed = self._pack_read(nest, factors[0], terms_in_a_word(nest, *factors))
        if packed is None:
            return None
        # Other constants that vary along the lanes, such as the scales of blocks, are packed too.
        for key, read in nest.reads.items():
            if key not in factors and lanes in read.loops and is_known_at_load(read.tensor):
                packed = self._pack_read(packed, key, 1) or packed
        return packed

    def _pack_read(self, nest: Nest, key: Value, group: int) -> Nest | None:
        read, lanes = nest.reads[key], nest.rank - 1
        loops = sorted(read.loops - {lanes})
        sizes = tuple(nest.sizes[loop] for loop in (*loops, lanes))
        if not all(isinstance(size, int) for size in sizes) or not nest.is_linear(read):
            return None
        if any(len(nest.loops_behind(index)) > 1 for index in read.indices) and nest.has_window:
            return None
        # From here on the loops are those of the weights alone, with the vector axis last.
        own = [
            dim(loops.index(n)) if n in loops else dim(len(loops)) for n in range(len(nest.sizes))
        ]
        local = Access(read.tensor, tuple(at_loops(index, own) for index in read.indices))
        batch = sum(loop < nest.rank for loop in loops)
        packed, indices = self._panels(nest.op, local, sizes, Panels(batch, group))
        in_nest = [dim(loop) for loop in (*loops, lanes)]
        access = Access(packed, tuple(at_loops(index, in_nest) for index in indices))
        return nest.with_read(key, access)

    def _panels(self, user: Operation, read: Access, sizes: Shape, panels: Panels) -> Access:
        builder, constant = before_kernel(user), constant_of(read.tensor)
        indices = panel_indices(sizes, *panels)
        if constant is None:
            return Access(_emit_panels(builder, read, sizes, *panels), indices)
        key = (constant, read.indices, (*sizes, *panels))
        if key in self._packed:
            return Access(builder.emit(arith.ConstantOp(self._packed[key])), indices)
        packed = _emit_panels(builder, self.shared(user, read), sizes, *panels)
        if constant in self.homes:
            return Access(packed, indices)
        assert packed.producer is not None
        is_large = byte_size(read.tensor) >= _WORTH_SHARING
        axes = [read.positions.index(n) for n in range(len(sizes)) if n in read.positions]
        is_whole = tuple(shape_of(read.tensor)[axis] for axis in axes) == sizes
        (packed,) = fold_to_constants(packed.producer)
        attribute = constant_of(packed)
        assert isinstance(attribute, ElementsAttr)
        self._packed[key] = attribute
        if is_large and is_whole and len(axes) == len(read.indices):
            by_axis = [dim(axis) for axis in axes]
            self.homes[constant] = _Home(attribute, tuple(at_loops(i, by_axis) for i in indices))
        return Access(packed, indices)


def terms_in_a_word(nest: Nest, weights: Value, other: Value) -> int:
    """Hardware takes a product of bytes or of bf16 a word at a time. For any other, this is 1."""
    depth, inner = nest.sizes[-1], len(nest.sizes) - 1
    terms = _TERMS_IN_A_WORD.get((weights.type, other.type), 1)
    return terms if depth % terms == 0 and nest.reads[other].is_contiguous_along(inner) else 1


def panel_indices(sizes: Shape, batch: int, group: int = 1) -> tuple[Size, ...]:
    """Where an element goes. The last of `sizes` is the vector axis, the first `batch` stay."""
    *others, lane = dims(len(sizes))
    if roles.typical(sizes[-1]) < PANEL // 2:
        return (*others, lane)
    within = (others[-1] % group,) if group > 1 else ()
    if within:
        others[-1] //= group
    return (*others[:batch], lane // PANEL, *others[batch:], lane % PANEL, *within)


def _emit_panels(builder: Builder, read: Access, sizes: Shape, batch: int, group: int) -> Value:
    *others, width = sizes
    if len(panel_indices(sizes, batch)) == len(sizes):
        return generate(builder, sizes, lambda body, at: body.read(*read))

    def element(body: BodyBuilder, at: list[Size]) -> Value:
        if group > 1:
            at = [*at[:-3], at[-3] * group + at[-1], at[-2]]
        column = at[batch] * PANEL + at[-1]
        inside = minimum(column, width - 1) if width % PANEL else column
        loops = [*at[:batch], *at[batch + 1 : -1], inside]
        found = body.read(read.tensor, [at_loops(index, loops) for index in read.indices])
        if width % PANEL == 0:
            return found
        is_real = body.emit(arith.CmpIOp("slt", body.index(column), body.index(width)))
        return body.emit(arith.SelectOp(is_real, found, body.number(0, found.type)))

    shape = (*others[:batch], ceildiv(width, PANEL), *others[batch:], PANEL)
    if group > 1:
        shape = (*shape[:-2], shape[-2] // group, PANEL, group)
    return generate(builder, shape, element)
