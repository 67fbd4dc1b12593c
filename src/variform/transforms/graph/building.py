"""Writing nests as `linalg.generic` ops."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from variform.dialects import arith, linalg, tensor
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter, TensorSize, shape_of
from variform.ir.affine import AffineMap, MapArgument, dim, dim_position, dims, dims_in
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import Atom, Call, Expr, Size, substitute, terms_of, unknowns
from variform.ir.interning import Attribute, Type
from variform.ir.locations import fuse_locations
from variform.ir.traits import constant_of, is_dead, is_pure
from variform.ir.types import F32, element_type
from variform.transforms.graph.nests import Access, Nest
from variform.transforms.graph.views import Shape, replace_op, splat_of, unreshaped

# Ops with one number here become one kernel.
GROUP = "flow.group"


class BodyBuilder(Builder):
    """Builds one generic. Scalar ops are folded and merged with their equals as they come."""

    def __init__(self, host: Builder, sizes: Sequence[Size], rank: int | None = None) -> None:
        super().__init__(Block(), host.location)
        self.host = SizeEmitter(host)
        self.sizes = tuple(sizes)
        self.rank = len(sizes) if rank is None else rank
        self._indices = _IndexEmitter(self)
        self._arguments: dict[Access, Value] = {}
        self._views: dict[tuple[Value, Shape], Value] = {}
        self._emitted: dict[Hashable, Value] = {}
        self._fills: list[Attribute] = []
        self._accumulators: list[Value] = []

    def emit(self, op: Operation) -> Value:
        key = (type(op), op.operands, tuple(op.attributes.items()), op.results[0].type)
        if key not in self._emitted:
            folded = op.fold([constant_of(operand) for operand in op.operands])
            if folded is None or isinstance(op, arith.ConstantOp):
                self._emitted[key] = super().emit(op)
                return self._emitted[key]
            (new,) = folded
            self._emitted[key] = new if isinstance(new, Value) else self.constant(new)
        op.erase()
        return self._emitted[key]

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
        access = Access(source, tuple(indices))
        if access not in self._arguments:
            position = len(self._arguments)
            self._arguments[access] = self.block.add_argument(element_type(source.type), position)
        return self._arguments[access]

    def compute(self, nest: Nest, producers: Mapping[Value, Nest] | None = None) -> list[Value]:
        """A nest's body, in these loops. A read with a producer is computed in place."""
        op = nest.op
        values: dict[Value, Value] = {}

        def lookup(value: Value) -> Value:
            if value not in values and (constant := constant_of(value)) is not None:
                return self.constant(constant)
            return values.get(value, value)

        def read(key: Value) -> Value:
            source, indices = nest.reads[key]
            here = [substitute(i, lambda a: _atom_of(values.get(a))) for i in indices]
            if not producers or key not in producers:
                return self.read(source, here)
            return self.compute(producers[key].reindexed(self.sizes, self.rank, here))[0]

        for operand, argument in zip(op.operands, op.body.arguments, strict=True):
            if argument in nest.reads:
                values[argument] = read(argument)
            elif operand.type is argument.type:
                values[argument] = lookup(operand)
        for argument, fill in zip(op.body.arguments[len(op.inputs) :], nest.fills, strict=False):
            values[argument] = self.accumulator(fill, argument.type)
        for inner in op.body.without_terminator():
            if isinstance(inner, linalg.IndexOp):
                values[inner.result] = self.index(nest.positions[inner.dim])
            elif isinstance(inner, tensor.ExtractOp):
                values[inner.result] = read(inner.result)
            elif inner.regions or len(inner.results) != 1 or not is_pure(inner):
                self._copy_whole(inner, nest, values)
            else:
                operands, types = map(lookup, inner.operands), [inner.results[0].type]
                copy = inner.create(operands, types, inner.attributes, location=inner.location)
                values[inner.results[0]] = self.emit(copy)
        return [lookup(value) for value in op.body.terminator.operands]

    def _copy_whole(self, op: Operation, nest: Nest, values: dict[Value, Value]) -> None:
        loops = {i.dim: self.index(nest.positions[i.dim]) for i in op.find_all(linalg.IndexOp)}
        for index in self.insert(op.clone(values)).find_all(linalg.IndexOp):
            index.result.replace_uses(loops[index.dim])
            index.erase()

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
                inputs.append(self._operand(access))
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

    def _operand(self, access: Access) -> Access:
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


def _atom_of(value: Any) -> "Size | None":
    return None if value is None else Expr.of(value)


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


def emit(
    builder: Builder, nest: Nest, producers: Mapping[Value, Nest] | None = None
) -> Sequence[Value]:
    """Inserts a nest as a new op. `producers` are computed inside it, in place of some reads."""
    sources = [*(producers or {}).values(), nest]
    location = fuse_locations(source.op.location for source in sources)
    body = BodyBuilder(Builder(builder.block, location, builder.anchor), nest.sizes, nest.rank)
    results = body.finish(body.compute(nest, producers))
    if GROUP in nest.op.attributes:
        assert results[0].producer is not None
        results[0].producer.attributes[GROUP] = nest.op.attributes[GROUP]
    return results


def rewrite(nest: Nest, producers: Mapping[Value, Nest] | None = None) -> Operation:
    """Replaces a nest's op by the nest, whose results may be a reshape of the op's."""
    results = emit(Builder.before(nest.op), nest, producers)
    replace_op(nest.op, results)
    assert results[0].producer is not None
    return results[0].producer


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


def transpose(builder: Builder, source: Value, order: Sequence[int]) -> Value:
    """`order` lists the axes of the source, outermost first."""
    if list(order) == list(range(shaped_type(source).rank)):
        return source
    shape = shape_of(source)
    indices = [dim(order.index(axis)) for axis in range(len(order))]
    return generate(builder, [shape[a] for a in order], lambda body, _: body.read(source, indices))
