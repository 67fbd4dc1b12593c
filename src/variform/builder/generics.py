"""Writing one `linalg.generic`, at the level of IR values. `Tensor` and `Scalar` build on this."""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from variform.builder.views import Shape, splat_of, unreshaped
from variform.dialects import arith, linalg, tensor
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter, TensorSize, shape_of
from variform.ir.affine import AffineMap, MapArgument, dim, dim_position, dims, dims_in
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import Atom, Call, Expr, Size, terms_of, unknowns
from variform.ir.interning import Attribute, Type
from variform.ir.traits import constant_of, is_dead
from variform.ir.types import F32, element_type


class Access(NamedTuple):
    """One element of a tensor. Indices may use the loops, host values and the body's values."""

    tensor: Value
    indices: tuple[Size, ...]

    @property
    def positions(self) -> list[int | None]:
        """For each axis, the loop that alone is its index."""
        return [dim_position(index) for index in self.indices]

    @property
    def loops(self) -> frozenset[int]:
        return frozenset().union(*map(dims_in, self.indices))

    def is_contiguous_along(self, loop: int) -> bool:
        """Whether a step of the loop moves to the next element in memory."""
        if not self.indices or any(loop in dims_in(index) for index in self.indices[:-1]):
            return False
        return loop in self.loops and loop not in dims_in(self.indices[-1] - dim(loop))

    def runs_along(self, loop: int) -> bool:
        """Whether it is contiguous along the loop, at least within blocks."""
        sizes = shape_of(self.tensor)[-1:]
        is_blocked = any(
            isinstance(n, int) and n > 1 and self.indices[-1] == dim(loop) % n for n in sizes
        )
        return is_blocked or self.is_contiguous_along(loop)


class BodyBuilder(Builder):
    """Builds one generic. Scalar ops are folded and merged with their equals as they come."""

    def __init__(
        self, host: Builder | SizeEmitter, sizes: Sequence[Size], rank: int | None = None
    ) -> None:
        """The first `rank` loops are the axes of the results, and the others are reductions."""
        self.host = SizeEmitter(host) if isinstance(host, Builder) else host
        super().__init__(Block(), self.host.builder.location)
        self.sizes = tuple(sizes)
        self.rank = len(sizes) if rank is None else rank
        self._indices = _IndexEmitter(self)
        self._arguments: dict[Access, Value] = {}
        # Reads whose loops may cover only a part of their tensor.
        self._partial: set[Access] = set()
        self._views: dict[tuple[Value, Shape], Value] = {}
        self._emitted: dict[Hashable, Value] = {}
        self._fills: list[Attribute] = []
        self._accumulators: list[Value] = []

    def emit(self, op: Operation) -> Value:
        key = (type(op), op.operands, tuple(op.attributes.items()), op.results[0].type)
        if key in self._emitted:
            op.erase()
        else:
            self._emitted[key] = self.fold(op, self.constant)
        return self._emitted[key]

    def fold(self, op: Operation, constant: Callable[[Attribute], Value]) -> Value:
        """Inserts an op unless it folds, and merges it with no other."""
        folded = op.fold([constant_of(operand) for operand in op.operands])
        if folded is None or isinstance(op, arith.ConstantOp):
            return super().emit(op)
        op.erase()
        return folded[0] if isinstance(folded[0], Value) else constant(folded[0])

    def constant(self, value: Attribute) -> Value:
        return self.emit(arith.ConstantOp(value))

    def number(self, value: float, type: Type) -> Value:
        return self.emit(arith.constant(value, type))

    def index(self, index: Size) -> Value:
        return self._indices.value(index)

    def accumulator(self, fill: Attribute, type: Type) -> Value:
        """The running value of the next result."""
        if self.rank == len(self.sizes):
            return self.constant(fill)
        self._fills.append(fill)
        self._accumulators.append(self.block.add_argument(type))
        return self._accumulators[-1]

    def read(self, source: Value, indices: Sequence[Size]) -> Value:
        """An element: through an indexing map where one can say it, and else by a gather."""
        if (splat := splat_of(source)) is not None:
            return self.constant(splat)
        source = self._views.setdefault((unreshaped(source), shape_of(source)), source)
        if any(self._offset(index) is None for index in indices):
            return self.emit(tensor.ExtractOp(source, [self.index(index) for index in indices]))
        self._partial.add(access := Access(source, tuple(indices)))
        return self.argument(access)

    def argument(self, access: Access) -> Value:
        """An element, where the indices are a valid indexing map for the tensor as it is."""
        if access not in self._arguments:
            type, position = element_type(access.tensor.type), len(self._arguments)
            self._arguments[access] = self.block.add_argument(type, position)
        return self._arguments[access]

    def finish(self, yielded: Sequence[Value]) -> Sequence[Value]:
        """Inserts the op with the host's builder, and gives its results."""
        host, count = self.host.builder, len(self.sizes)
        self.insert(linalg.YieldOp(yielded))
        for op in reversed(self.block):
            if is_dead(op):
                op.erase()
        inputs = []
        for access, argument in self._arguments.items():
            if argument.users:
                inputs.append(self._sliced(access) if access in self._partial else access)
            else:
                self.block.erase_argument(argument.index)
        sized = {loop for access in inputs for loop in access.positions}
        if unsized := [loop for loop in range(self.rank, count) if loop not in sized]:
            window = self.host.empty((self.sizes[loop] for loop in unsized), F32)
            self.block.add_argument(F32, len(inputs))
            inputs.append(Access(window, tuple(map(dim, unsized))))
        outputs = [self.host.empty(self.sizes[: self.rank], value.type) for value in yielded]
        for position, fill in enumerate(self._fills):
            start = host.emit(arith.ConstantOp(fill))
            outputs[position] = host.emit(linalg.FillOp(start, outputs[position]))
        for value in yielded[len(self._fills) :]:
            self.block.add_argument(value.type)
        maps = [AffineMap(count, access.indices) for access in inputs]
        maps += [AffineMap.selecting(count, range(self.rank))] * len(outputs)
        kinds = [linalg.PARALLEL] * self.rank + [linalg.REDUCTION] * (count - self.rank)
        sources = [access.tensor for access in inputs]
        return host.insert(linalg.GenericOp(sources, outputs, maps, kinds, self.block)).results

    def _offset(self, index: Size) -> "Size | None":
        """The part of an index that only the host knows; None if no map can give the rest."""
        offset: Size = 0
        if dim_position(index) is not None:
            return offset
        for monomial, coefficient in terms_of(index).items():
            term = Expr({monomial: coefficient}) if monomial else coefficient
            atoms = list(unknowns(term))
            if any(isinstance(atom, Value) and atom.block is self.block for atom in atoms):
                return None
            if not dims_in(term):
                offset += term
            elif not _is_affine(term):
                return None
        if isinstance(offset, int):
            return 0
        steps = terms_of(index - offset).items()
        is_forward = all(isinstance(m[0], MapArgument) and step > 0 for m, step in steps)
        return offset if is_forward else None

    def _sliced(self, access: Access) -> Access:
        """Slices the tensor where a map can't say where the loops start or stop."""
        shape = shape_of(access.tensor)
        offsets = [self._offset(index) or 0 for index in access.indices]
        indices = [index - start for index, start in zip(access.indices, offsets, strict=True)]
        sizes = [
            size - start if (loop := dim_position(index)) is None else self.sizes[loop]
            for index, start, size in zip(indices, offsets, shape, strict=True)
        ]
        if tuple(sizes) == shape and not any(offsets):
            return access
        part = tensor.ExtractSliceOp.build(
            access.tensor, self.host.mixed(offsets), self.host.mixed(sizes)
        )
        return Access(self.host.builder.emit(part), tuple(indices))


class _IndexEmitter(SizeEmitter):
    builder: BodyBuilder

    def _emit_atom(self, atom: Atom) -> Value:
        if isinstance(atom, MapArgument):
            return self.builder.emit(linalg.IndexOp(atom.position))
        if isinstance(atom, TensorSize):
            return self.builder.host.value(Expr.of(atom))
        return super()._emit_atom(atom)


def _is_affine(size: Size) -> bool:
    for monomial in terms_of(size):
        if len(monomial) > 1:
            return False
        for atom in monomial:
            if isinstance(atom, Call):
                divides = atom.function in ("floordiv", "mod") and isinstance(atom.rhs, int)
                if not divides or not _is_affine(atom.lhs):
                    return False
            elif not isinstance(atom, MapArgument):
                return False
    return True


def generate(
    builder: Builder, shape: Sequence[Size], element: Callable[[BodyBuilder, list[Size]], Value]
) -> Value:
    """The tensor whose elements `element` computes from their positions."""
    body = BodyBuilder(builder, shape)
    return body.finish([element(body, dims(len(shape)))])[0]


def filled(builder: Builder, shape: Sequence[Size], value: Attribute) -> Value:
    return generate(builder, shape, lambda body, _: body.constant(value))


def copy(builder: Builder, source: Value) -> Value:
    return generate(builder, shape_of(source), lambda body, at: body.read(source, at))


def widened(builder: Builder, source: Value, type: Type = F32) -> Value:
    def element(body: BodyBuilder, at: list[Size]) -> Value:
        return body.emit(arith.ExtFOp(body.read(source, at), type=type))

    return generate(builder, shape_of(source), element)


def transpose(builder: Builder, source: Value, order: Sequence[int]) -> Value:
    """`order` lists the axes of the source, outermost first."""
    if list(order) == list(range(shaped_type(source).rank)):
        return source
    shape = shape_of(source)
    indices = [dim(order.index(axis)) for axis in range(len(order))]
    return generate(builder, [shape[a] for a in order], lambda body, _: body.read(source, indices))
