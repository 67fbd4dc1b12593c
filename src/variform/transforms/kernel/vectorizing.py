"""Turning a small structured op into operations on one multi-dimensional vector."""

from collections.abc import Callable, Sequence

import numpy as np

from variform.builder.arrays import replaced
from variform.dialects import arith, flow, linalg, math, memref, scf, tensor, tile, vector
from variform.dialects.linalg import FillOp, GenericOp
from variform.dialects.sizes import SizeEmitter, loop_sizes, size_of
from variform.ir.affine import AffineMap, dim
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import Expr, Size, ceildiv, product
from variform.ir.interning import Type
from variform.ir.traits import ConstantLike
from variform.ir.types import I1, INDEX, TensorType, VectorType
from variform.transforms.kernel.structure import Inapplicable, accumulation_of
from variform.transforms.kernel.summing import is_plain_sum, mark_sum
from variform.transforms.kernel.tile_sizes import possible_sizes

# Beyond this, the unrolled code would take longer to compile than any model is worth.
_MAX_ELEMENTS = 4096

Step = Callable[[Builder, Size, Sequence[Value]], Sequence[Value]]


def is_vectorizable(op: GenericOp) -> bool:
    """Whether the body works lane by lane. Any body can be "vectorized" one element at a time."""
    known = (arith.Elementwise, ConstantLike, linalg.IndexOp, tensor.ExtractOp, flow.GuardOp)
    return all(isinstance(inner, known) for inner in op.body.without_terminator())


def can_reduce_in_lanes(op: GenericOp) -> bool:
    """Whether the op's reduction may be regrouped into partial results."""
    found = [accumulation_of(op, output) for output in range(len(op.outputs))]
    return all(each is not None and type(each.combiner) in vector.KIND_OF for each in found)


def vectorize(op: GenericOp, reduction_lanes: int = 1, unroll: int = 1, chains: int = 1) -> None:
    """Replaces an op whose parallel loops have small, bounded sizes.

    These loops become the vector's dimensions. Reductions become loops that carry the
    accumulators. The innermost takes `reduction_lanes` elements at a time, `unroll` times a trip.
    Loops with no more steps than that in all are written out.
    So many `chains` of accumulators take its steps in turn, if its terms may be regrouped.
    """
    _Vectorizer(op, reduction_lanes if op.reduction_loops else 1, unroll, chains).run()


class Space:
    """The points that one vector covers: where each loop is, and how far each dimension reaches."""

    def __init__(
        self, builder: Builder, at: Sequence[Size], shape: Sequence[int], limits: Sequence[Size]
    ) -> None:
        self.builder = builder
        self.emitter = SizeEmitter(builder)
        self.at, self.shape, self.limits = at, tuple(shape), tuple(limits)

    def type_of(self, element: Type) -> Type:
        return VectorType(self.shape, element) if self.shape else element

    def broadcast(self, scalar: Value) -> Value:
        if not self.shape:
            return scalar
        return self.builder.emit(vector.BroadcastOp(scalar, type=self.type_of(scalar.type)))

    def limit_values(self) -> list[Value]:
        return [self.emitter.value(limit) for limit in self.limits]

    def access(self, indices: Sequence[Size]) -> tuple[AffineMap, list[Value]]:
        return tile.access_map(indices, len(self.shape))

    def mask(self) -> Value:
        return self.builder.emit(tile.MaskOp(self.limit_values(), type=self.type_of(I1)))

    def index(self, loop: int) -> Value:
        map, symbols = self.access([self.at[loop]])
        op = tile.IndexOp(symbols, self.limit_values(), map, type=self.type_of(INDEX))
        return self.builder.emit(op)

    def read(self, source: Value, indexing: AffineMap) -> Value:
        if not isinstance(source.type, TensorType):
            return self.broadcast(source)
        producer, type = source.producer, self.type_of(source.type.element)
        if isinstance(producer, FillOp):
            return self.broadcast(producer.value)
        map, symbols = self.access(indexing(*self.at))
        if isinstance(producer, tile.WriteOp) and self.is_access(producer, map, symbols):
            return producer.value
        return self.builder.emit(tile.ReadOp(source, symbols, self.limit_values(), map, type=type))

    def is_access(self, write: tile.WriteOp, map: AffineMap, symbols: Sequence[Value]) -> bool:
        written = write.map, list(write.symbols), tuple(size_of(limit) for limit in write.limits)
        same_shape = getattr(write.value.type, "shape", ()) == self.shape
        return same_shape and written == (map, symbols, self.limits)

    def write(self, value: Value, destination: Value, indexing: AffineMap) -> Value:
        # What the destination held is all overwritten, so the op that put it there may die.
        producer = destination.producer
        overwritten = indexing.is_projected_permutation and len(destination.users) == 1
        if overwritten and isinstance(producer, FillOp | tile.WriteOp):
            destination = producer.destinations[0]
        map, symbols = self.access(indexing(*self.at))
        op = tile.WriteOp(value, destination, symbols, self.limit_values(), map)
        return self.builder.emit(op)


class _Vectorizer:
    def __init__(self, op: GenericOp, lanes: int, unroll: int, chains: int) -> None:
        self.op, self.unroll = op, unroll
        self.chains = chains if chains > 1 and op.reduction_loops and can_reduce_in_lanes(op) else 1
        self.extents = loop_sizes(op)
        self.reductions = op.reduction_loops
        self.at: list[Size] = [0] * op.loop_count
        self.shape: list[int] = []
        self.limits: list[Size] = []
        for loop in op.parallel_loops:
            sizes = possible_sizes(self.extents[loop])
            if sizes is None:
                raise Inapplicable(f"loop {loop} has no bound; tile it first")
            if max(sizes) != 1:
                self.at[loop] = dim(len(self.shape))
                self.shape.append(max(sizes))
                self.limits.append(self.extents[loop])
        innermost = self.extents[self.reductions[-1]] if self.reductions else 1
        enough = 1 << max(innermost - 1, 0).bit_length() if isinstance(innermost, int) else lanes
        self.lanes = min(lanes, enough)
        self._check()

    def _check(self) -> None:
        if self.lanes.bit_count() != 1 or self.unroll < 1:
            raise Inapplicable("lanes must be a power of two, and unroll at least 1")
        elements = int(np.prod(self.shape)) * self.lanes
        if elements > _MAX_ELEMENTS:
            raise Inapplicable(f"a tile of {elements} elements is too large; tile it further")
        if elements > 1 and not is_vectorizable(self.op):
            raise Inapplicable("its body has control flow, so it runs one element at a time")
        if self.lanes > 1 and not can_reduce_in_lanes(self.op):
            raise Inapplicable("its reduction must take the elements in order")
        if any(map.used_dims & set(self.reductions) for map in self.op.output_maps):
            raise Inapplicable("a reduction loop indexes an output; tile that loop first")

    def run(self) -> None:
        op, builder = self.op, Builder.before(self.op)
        results: Sequence[Value] = op.outputs
        if 0 not in self.shape:
            space = Space(builder, self.at, self.shape, self.limits)
            outputs = list(zip(op.outputs, op.output_maps, strict=True))
            accumulators = op.body.arguments[len(op.inputs) :]
            initial = [
                space.read(*output) if self.reductions or accumulator.users else accumulator
                for output, accumulator in zip(outputs, accumulators, strict=True)
            ]
            if self.lanes > 1:
                final: Sequence[Value] = self._reduce_in_lanes(space, initial)
            else:
                final = self._reduce(builder, list(self.at), 0, initial)
            results = [space.write(v, *output) for v, output in zip(final, outputs, strict=True)]
        op.replace_with(*results)

    def _reduce_in_lanes(self, space: Space, initial: Sequence[Value]) -> list[Value]:
        builder = space.builder
        wide = Space(builder, self.at, [*self.shape, self.lanes], ())
        combiners = [value.producer for value in self.op.body.terminator.operands]
        neutral = []
        for combiner in combiners:
            assert combiner is not None
            neutral.append(wide.broadcast(builder.emit(neutral_constant(combiner))))
        partial = self._reduce(builder, list(self.at), 0, neutral)
        final = []
        for combiner, lanes, start in zip(combiners, partial, initial, strict=True):
            assert combiner is not None
            kind = vector.KIND_OF[type(combiner)]
            reduced = builder.emit(tile.ReduceOp(kind, lanes, type=start.type))
            final.append(builder.emit(type(combiner)(start, reduced)))
        return final

    def _reduce(
        self, builder: Builder, at: list[Size], depth: int, accumulators: Sequence[Value]
    ) -> Sequence[Value]:
        """Runs the reduction loops from `depth` inwards."""
        if depth == len(self.reductions):
            return self._compute(Space(builder, at, self.shape, self.limits), accumulators)
        loop = self.reductions[depth]
        extent = self.extents[loop]

        def step(builder: Builder, position: Size, values: Sequence[Value]) -> Sequence[Value]:
            return self._reduce(builder, replaced(at, loop, position), depth + 1, values)

        if depth < len(self.reductions) - 1:
            *between, innermost = (self.extents[each] for each in self.reductions[depth + 1 :])
            terms = product(between) * ceildiv(innermost, self.lanes)
            if isinstance(extent, int) and isinstance(terms, int) and extent * terms <= self.unroll:
                for position in range(extent):
                    accumulators = step(builder, position, accumulators)
                return accumulators
            return self._repeat(builder, extent, terms, accumulators, step)
        if self.lanes == 1 and self.chains > 1:
            return self._repeat_in_chains(builder, extent, accumulators, step)
        if self.lanes == 1:
            return self._repeat_unrolled(builder, extent, accumulators, step)

        def chunk(
            builder: Builder, number: Size, values: Sequence[Value], limit: Size
        ) -> list[Value]:
            position = number * self.lanes + dim(len(self.shape))
            shape, limits = [*self.shape, self.lanes], [*self.limits, limit]
            space = Space(builder, replaced(at, loop, position), shape, limits)
            updated = self._compute(space, values)
            if limit == self.lanes:
                return updated
            mask = space.mask()
            pairs = zip(updated, values, strict=True)
            return [builder.emit(arith.SelectOp(mask, new, old)) for new, old in pairs]

        whole, rest = extent // self.lanes, extent % self.lanes
        accumulators = self._repeat_unrolled(
            builder, whole, accumulators, lambda b, n, v: chunk(b, n, v, self.lanes)
        )
        return when_positive(builder, rest, accumulators, lambda b, n, v: chunk(b, whole, v, n))

    def _repeat(
        self, builder: Builder, count: Size, terms: Size, values: Sequence[Value], step: Step
    ) -> Sequence[Value]:
        """A loop of the reduction, each trip of which takes `terms` terms."""
        results = counted_loop(builder, 0, count, values, step)
        if count not in (0, 1) and is_plain_sum(self.op):
            assert isinstance(results[0].producer, scf.ForOp)
            mark_sum(results[0].producer, terms)
        return results

    def _repeat_unrolled(
        self, builder: Builder, count: Size, values: Sequence[Value], step: Step
    ) -> Sequence[Value]:
        factor = max(1, min(self.unroll, count)) if isinstance(count, int) else self.unroll

        def several(builder: Builder, trip: Size, values: Sequence[Value]) -> Sequence[Value]:
            for copy in range(factor):
                values = step(builder, trip * factor + copy, values)
            return values

        trips = count // factor
        values = self._repeat(builder, trips, factor, values, several)
        return counted_loop(builder, trips * factor, count, values, step)

    def _repeat_in_chains(
        self, builder: Builder, count: Size, values: Sequence[Value], step: Step
    ) -> Sequence[Value]:
        chains, width = self.chains, len(values)
        combiners = [op for value in self.op.body.terminator.operands if (op := value.producer)]
        spread = Space(builder, self.at, self.shape, self.limits).broadcast
        neutral = [spread(builder.emit(neutral_constant(op))) for op in combiners]

        def several(builder: Builder, trip: Size, totals: Sequence[Value]) -> list[Value]:
            own = (totals[at : at + width] for at in range(0, len(totals), width))
            return [v for n, each in enumerate(own) for v in step(builder, trip * chains + n, each)]

        trips = count // chains
        totals = list(self._repeat(builder, trips, 1, [*values, *neutral * (chains - 1)], several))
        while len(totals) > width:
            pairs = zip(combiners, totals, totals[width:], strict=False)
            totals = [*totals[2 * width :], *(builder.emit(type(op)(a, b)) for op, a, b in pairs)]
        return counted_loop(builder, trips * chains, count, totals, step)

    def _compute(self, space: Space, accumulators: Sequence[Value]) -> list[Value]:
        """The body, on vectors."""
        op = self.op
        values: dict[Value, Value] = {}
        inputs = zip(op.inputs, op.input_maps, op.body.arguments, strict=False)
        for operand, map, argument in inputs:
            if argument.users:
                values[argument] = space.read(operand, map)
        values.update(zip(op.body.arguments[len(op.inputs) :], accumulators, strict=True))

        def lookup(value: Value) -> Value:
            if value not in values:
                values[value] = space.broadcast(value)
            return values[value]

        for inner in op.body.without_terminator():
            if (fused := self._multiply_add(inner)) is not None:
                values[inner.results[0]] = space.builder.emit(
                    math.FmaOp(*(lookup(v) for v in fused))
                )
            elif space.shape:
                values[inner.results[0]] = widen(inner, space, lookup)
            else:
                _copy_scalar(inner, space, values)
        return [lookup(value) for value in op.body.terminator.operands]

    def _multiply_add(self, inner: Operation) -> tuple[Value, ...] | None:
        """(a, b, accumulator), if this op adds a product to an accumulator."""
        if isinstance(inner, arith.AddFOp) and self.reductions:
            accumulators = self.op.body.arguments[len(self.op.inputs) :]
            for term, other in (inner.operands, reversed(inner.operands)):
                if other in accumulators and isinstance(term.producer, arith.MulFOp):
                    return (*term.producer.operands, other)
        return None


def widen(op: Operation, space: Space, lookup: Callable[[Value], Value]) -> Value:
    builder, type = space.builder, space.type_of(op.results[0].type)
    if isinstance(op, ConstantLike):
        return space.broadcast(builder.emit(op.clone()))
    if isinstance(op, linalg.IndexOp):
        return space.index(op.dim)
    if isinstance(op, tensor.ExtractOp | memref.LoadOp):
        source, *indices = op.operands
        gather = tile.GatherOp(source, list(map(lookup, indices)), space.limit_values(), type=type)
        return builder.emit(gather)
    operands = [lookup(operand) for operand in op.operands]
    if isinstance(op, flow.GuardOp):
        # Lanes past the limits hold nothing, and must not fail.
        passes = space.broadcast(builder.emit(arith.constant(True, I1)))
        operands[0] = builder.emit(arith.SelectOp(space.mask(), operands[0], passes))
    return builder.emit(op.create(operands, [type], op.attributes, location=op.location))


def _copy_scalar(op: Operation, space: Space, values: dict[Value, Value]) -> None:
    for index in op.find_all(linalg.IndexOp):
        values[index.result] = space.emitter.value(space.at[index.dim])
    if not isinstance(op, linalg.IndexOp):
        for index in space.builder.insert(op.clone(values)).find_all(linalg.IndexOp):
            index.replace_with(space.emitter.value(space.at[index.dim]))


def neutral_constant(combiner: Operation) -> arith.ConstantOp:
    type = combiner.results[0].type
    return arith.constant(vector.neutral_value(combiner.__class__, type), type)


def counted_loop(
    builder: Builder, start: Size, stop: Size, values: Sequence[Value], step: Step
) -> Sequence[Value]:
    if stop - start in (0, 1):
        return step(builder, start, values) if stop - start else values
    emitter = SizeEmitter(builder)
    lower, upper, one = map(emitter.value, (start, stop, 1))
    loop = builder.insert(scf.ForOp.build(lower, upper, one, values))
    inner = Builder(loop.body, builder.location)
    inner.insert(scf.YieldOp(step(inner, Expr.of(loop.induction_variable), loop.carried)))
    return loop.results


def when_positive(
    builder: Builder, count: Size, values: Sequence[Value], step: Step
) -> Sequence[Value]:
    if isinstance(count, int):
        return step(builder, count, values) if count else values
    emitter = SizeEmitter(builder)
    condition = builder.emit(arith.CmpIOp("sgt", emitter.value(count), emitter.value(0)))
    then, otherwise = Builder(Block(), builder.location), Builder(Block(), builder.location)
    then.insert(scf.YieldOp(step(then, count, values)))
    otherwise.insert(scf.YieldOp(values))
    types = [value.type for value in values]
    return builder.insert(scf.IfOp(condition, then.block, otherwise.block, type=types)).results
