"""A `linalg.generic` as the graph passes see it: loops, reads and a body.

A `Nest` describes an op without changing it. Passes derive another nest from it, and `emit` that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from variform.builder.generics import Access
from variform.builder.views import Shape, splat_of
from variform.dialects import arith, linalg, nn, tensor
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import shape_of, size_of
from variform.ir.affine import MapArgument, dim, dims, dims_in
from variform.ir.core import Operation, Value
from variform.ir.expressions import Expr, Size, substitute, terms_of, unknowns
from variform.ir.interning import Attribute
from variform.ir.types import DYNAMIC, TensorType


class Contraction(NamedTuple):
    """The reads, by their keys, that the two factors of a sum of products mainly come from."""

    lhs: Value
    rhs: Value


@dataclass(frozen=True)
class Nest:
    """The first `rank` loops are the axes of the results, and the others are reductions.

    `reads` gives the access behind each body argument and each `tensor.extract`. `positions` says
    where the op's own loops are, in terms of these. `fills` are the results' initial values, if
    the op reduces.
    """

    op: linalg.GenericOp
    sizes: Shape
    rank: int
    reads: dict[Value, Access]
    positions: tuple[Size, ...]
    fills: tuple[Attribute, ...]

    @staticmethod
    def of(op: Operation | None) -> Nest | None:
        """None for other ops, and for the odd generic that scatters or updates a tensor."""
        if not isinstance(op, linalg.GenericOp) or not _is_regular(op):
            return None
        fills = [splat_of(output) for output in op.outputs] if op.reduction_loops else []
        if None in fills:
            return None
        rank = len(op.parallel_loops)
        known = tuple(fill for fill in fills if fill is not None)
        nest = Nest(op, sizes_of_loops(op), rank, _reads_of(op), tuple(dims(op.loop_count)), known)
        written = [loop for loop in op.indexing_maps[-1].positions if loop is not None]
        return nest.permuted([*written, *op.reduction_loops])

    @property
    def shape(self) -> Shape:
        return self.sizes[: self.rank]

    @property
    def reductions(self) -> range:
        return range(self.rank, len(self.sizes))

    @property
    def result(self) -> Value:
        return self.op.results[0]

    @property
    def is_elementwise(self) -> bool:
        return not self.reductions and len(self.op.results) == 1

    # Deriving other nests.

    def reindexed(self, sizes: Iterable[Size], rank: int, old_loops: Sequence[Size]) -> Nest:
        """The same computation over other loops. `old_loops` gives the present ones by those."""

        def moved(indices: Iterable[Size]) -> tuple[Size, ...]:
            return tuple(at_loops(index, old_loops) for index in indices)

        reads = {key: Access(r.tensor, moved(r.indices)) for key, r in self.reads.items()}
        return Nest(self.op, tuple(sizes), rank, reads, moved(self.positions), self.fills)

    def permuted(self, order: Sequence[int]) -> Nest:
        """`order` lists the loops, outermost first."""
        if list(order) == list(range(len(order))):
            return self
        old_loops = [dim(order.index(loop)) for loop in range(len(order))]
        return self.reindexed((self.sizes[loop] for loop in order), self.rank, old_loops)

    def with_read(self, key: Value, access: Access) -> Nest:
        return replace(self, reads={**self.reads, key: access})

    def with_reads(self, change: Callable[[Access], Access]) -> Nest:
        return replace(self, reads={key: change(read) for key, read in self.reads.items()})

    # Questions.

    def loops_behind(self, index: Size) -> frozenset[int]:
        """The loops that an index depends on, through the body's values too."""
        loops = dims_in(index)
        for atom in unknowns(index):
            if isinstance(atom, Value):
                loops |= self._loops_by_value.get(atom, frozenset())
        return loops

    def loops_read(self, access: Access) -> frozenset[int]:
        return frozenset().union(*map(self.loops_behind, access.indices))

    def follows_data(self, access: Access) -> bool:
        """Whether the body computes a position, as a gather's does."""
        atoms = (atom for index in access.indices for atom in unknowns(index))
        return any(isinstance(atom, Value) and atom.block is self.op.body for atom in atoms)

    def computed_part(self, access: Access) -> Access:
        """An access with only those of its indices that the body computes."""
        source, indices = access
        return Access(source, tuple(i for i in indices if self.follows_data(Access(source, (i,)))))

    def is_linear(self, access: Access) -> bool:
        """Whether an access is made of strides and offsets."""
        for index in access.indices:
            for monomial in terms_of(index):
                is_step = len(monomial) == 1 and isinstance(monomial[0], MapArgument)
                if not is_step and any(self.loops_behind(Expr.of(atom)) for atom in monomial):
                    return False
        return True

    def is_one_to_one(self, access: Access) -> bool:
        """Whether the loops visit each element of a tensor exactly once."""
        positions = access.positions
        if None in positions or not len(set(positions)) == len(positions) == len(self.sizes):
            return False
        return all(self.whole_axes(access))

    def whole_axes(self, access: Access) -> list[bool]:
        """For each axis, whether one loop runs over all of it."""
        axes = zip(access.positions, shape_of(access.tensor), strict=True)
        return [loop is not None and self.sizes[loop] == size for loop, size in axes]

    @cached_property
    def copied(self) -> Access | None:
        """The access, if the op does nothing but copy it."""
        read = self.reads.get(self.op.body.terminator.operands[0])
        return read if self.is_elementwise and len(self.reads) == 1 else None

    @cached_property
    def has_window(self) -> bool:
        """Whether an index mixes a result's axis with a reduction, as a convolution's does."""
        mixed = (self.loops_behind(i) for read in self.reads.values() for i in read.indices)
        return any(min(loops) < self.rank <= max(loops) for loops in mixed if loops)

    @cached_property
    def contraction(self) -> Contraction | None:
        """For a sum of products in which some element of a factor is used more than once."""
        total = self.op.body.terminator.operands[0].producer
        if not self.reductions or not isinstance(total, arith.AddFOp | arith.AddIOp):
            return None
        if dot := next((op for op in self.op.body if isinstance(op, nn.DotBytesOp)), None):
            own, codes = self._widest_read(dot.signed), self._widest_read(dot.unsigned)
            return None if own is None or codes is None else Contraction(own, codes)
        terms = [value.producer for value in total.operands if value.producer is not None]
        if len(self.op.results) > 1 or len(terms) != 1:
            return None
        if not isinstance(terms[0], arith.MulFOp | arith.MulIOp):
            return None
        lhs, rhs = map(self._widest_read, terms[0].operands)
        if lhs is None or rhs is None:
            return None
        is_dot = self.loops_read(self.reads[lhs]) == self.loops_read(self.reads[rhs])
        return None if is_dot else Contraction(lhs, rhs)

    @property
    def is_heavy(self) -> bool:
        """A contraction, convolution or pool: the op that a kernel is built around."""
        return bool(self.reductions) and (self.contraction is not None or self.has_window)

    def _widest_read(self, value: Value) -> Value | None:
        found = (key for key in self._sources(value) if key in self.reads)
        return max(found, key=lambda key: len(self.loops_read(self.reads[key])), default=None)

    def _sources(self, value: Value) -> list[Value]:
        """A value of the body and those that it is computed from, as far back as the reads."""
        found = [value]
        for each in found:
            if each not in self.reads and each.producer and each.block is self.op.body:
                found += dict.fromkeys(v for v in each.producer.operands if v not in found)
        return found

    @cached_property
    def _loops_by_value(self) -> dict[Value, frozenset[int]]:
        loops = {key: read.loops for key, read in self.reads.items()}
        for op in self.op.body:
            found: frozenset[int] = frozenset()
            for nested in op.walk():
                found = found.union(*(loops.get(value, ()) for value in nested.operands))
                if isinstance(nested, linalg.IndexOp):
                    found |= dims_in(self.positions[nested.dim])
            loops.update(dict.fromkeys(op.results, found))
        return loops


def step_along(index: Size, loop: int) -> int:
    """A loop's coefficient in an index."""
    return terms_of(index).get((MapArgument("d", loop),), 0)


def renumbered(kept: Sequence[int], count: int) -> list[Size]:
    """For each of `count` loops, its place among the `kept` ones. The others stay at 0."""
    return [dim(kept.index(loop)) if loop in kept else 0 for loop in range(count)]


def at_loops(index: Size, loops: Sequence[Size]) -> Size:
    return substitute(index, lambda a: loops[a.position] if isinstance(a, MapArgument) else None)


def sizes_of_loops(op: linalg.GenericOp) -> Shape:
    """How far each loop runs: a size from a type if there is one, and else an output's."""
    sources: dict[int, tuple[Value, int]] = {}
    sizes: dict[int, Size] = {}
    for operand, indexing in zip(op.operands, op.indexing_maps, strict=True):
        static = shaped_type(operand).shape if indexing.results else ()
        for axis, loop in enumerate(indexing.positions):
            if loop is not None:
                sources[loop] = operand, axis
                if static[axis] != DYNAMIC:
                    sizes[loop] = static[axis]
    shapes: dict[Value, Shape] = {}
    for loop, (operand, axis) in sources.items():
        if loop not in sizes:
            if operand not in shapes:
                shapes[operand] = shape_of(operand)
            sizes[loop] = shapes[operand][axis]
    return tuple([sizes[loop] for loop in range(len(sources))])


def _is_regular(op: linalg.GenericOp) -> bool:
    maps = set(op.output_maps)
    if len(maps) != 1:
        return False
    (written,) = maps
    if not written.is_projected_permutation or written.used_dims != set(op.parallel_loops):
        return False
    return TensorType not in [type(result.type) for inner in op.body for result in inner.results]


def _reads_of(op: linalg.GenericOp) -> dict[Value, Access]:
    reads: dict[Value, Access] = {}
    count = len(op.inputs) if op.reduction_loops else len(op.operands)
    for operand, indexing, argument in zip(
        op.operands[:count], op.indexing_maps, op.body.arguments, strict=False
    ):
        if argument.users and isinstance(operand.type, TensorType):
            reads[argument] = _through_slices(operand, indexing.results)
    known: dict[Value, Size] = {}
    for inner in op.body:
        if isinstance(inner, linalg.IndexOp):
            known[inner.result] = dim(inner.dim)
        elif isinstance(inner, tensor.ExtractOp):
            indices = tuple(size_of(index, known) for index in inner.indices)
            reads[inner.result] = _through_slices(inner.tensor, indices)
    return reads


def _through_slices(source: Value, indices: tuple[Size, ...]) -> Access:
    while isinstance(part := source.producer, tensor.ExtractSliceOp):
        if shaped_type(part.source).rank != len(indices):
            break
        box = zip(indices, part.offsets, part.strides, strict=True)
        indices = tuple(index * size_of(step) + size_of(start) for index, start, step in box)
        source = part.source
    return Access(source, indices)
