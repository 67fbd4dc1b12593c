"""Rewriting composite ops, slices and fills as generics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from variform.dialects import arith, linalg, math, nn, tensor
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import shape_of, size_of
from variform.ir.affine import dim
from variform.ir.attributes import scalar_attr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size, product
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.ir.types import F32, I64, bit_width
from variform.transforms.graph.building import BodyBuilder, generate
from variform.transforms.graph.views import replace_op, splat_of

Formula = Callable[..., Value]

# What a reduction by each of these may start from without changing its result.
_NEUTRAL: dict[type[Operation], float] = {
    arith.AddFOp: 0,
    arith.AddIOp: 0,
    arith.MulFOp: 1,
    arith.MulIOp: 1,
    arith.MaximumFOp: -float("inf"),
    arith.MinimumFOp: float("inf"),
}


@dataclass(frozen=True)
class Decompose(Pass):
    """Leaves generics, reshapes and `tensor.insert_slice` as the only ops that make tensors."""

    name = "decompose"

    def run(self, root: Operation) -> None:
        for op in root.walk():
            rule = _RULES.get(type(op))
            if rule is None or op.block is None:
                continue
            if (result := rule(op, Builder.before(op))) is not None:
                replace_op(op, [result])


class _Rows:
    """Writes ops over a tensor's elements, and over its rows. Narrow floats are widened."""

    def __init__(self, builder: Builder, source: Value, axes: Sequence[int]) -> None:
        self.builder = builder
        self.shape = shape_of(source)
        self.axes = list(axes)
        self.kept = [axis for axis in range(len(self.shape)) if axis not in axes]
        self.narrow = shaped_type(source).element
        self.type = F32 if bit_width(self.narrow) < 32 else self.narrow

    def _read(self, body: BodyBuilder, source: Value, at: Sequence[Size]) -> Value:
        is_full = shaped_type(source).rank == len(at)
        element = body.read(source, at if is_full else [at[axis] for axis in self.kept])
        if element.type is not self.type:
            element = body.emit(arith.ExtFOp(element, type=self.type))
        return element

    def elements(self, formula: Formula, *sources: Value, narrowed: bool = False) -> Value:
        def element(body: BodyBuilder, at: list[Size]) -> Value:
            value = formula(body, *(self._read(body, source, at) for source in sources))
            if narrowed and self.narrow is not self.type:
                value = body.emit(arith.TruncFOp(value, type=self.narrow))
            return value

        return generate(self.builder, self.shape, element)

    def per_row(self, formula: Formula, source: Value) -> Value:
        shape = shape_of(source)
        return generate(self.builder, shape, lambda body, at: formula(body, body.read(source, at)))

    def reduce(self, combiner: type[arith.BinaryOp], source: Value) -> Value:
        order = self.kept + self.axes
        body = BodyBuilder(self.builder, [self.shape[axis] for axis in order], len(self.kept))
        term = self._read(body, source, [dim(order.index(axis)) for axis in range(len(order))])
        running = body.accumulator(scalar_attr(_NEUTRAL[combiner], self.type), self.type)
        return body.finish([body.emit(combiner(running, term))])[0]

    def mean(self, source: Value) -> Value:
        def divide(body: BodyBuilder, total: Value) -> Value:
            count = body.index(product(self.shape[axis] for axis in self.axes))
            count = body.emit(arith.IndexCastOp(count, type=I64))
            return body.emit(arith.DivFOp(total, body.emit(arith.SIToFPOp(count, type=self.type))))

        return self.per_row(divide, self.reduce(arith.AddFOp, source))


def _applying(kind: type[Operation]) -> Formula:
    return lambda body, *operands: body.emit(kind(*operands))


def _softmax(op: linalg.SoftmaxOp, builder: Builder) -> Value:
    def weight(body: BodyBuilder, x: Value, largest: Value) -> Value:
        return body.emit(math.ExpOp(body.emit(arith.SubFOp(x, largest))))

    def reciprocal(body: BodyBuilder, total: Value) -> Value:
        return body.emit(arith.DivFOp(body.number(1, total.type), total))

    rows = _Rows(builder, op.input, [op.dimension])
    weights = rows.elements(weight, op.input, rows.reduce(arith.MaximumFOp, op.input))
    scale = rows.per_row(reciprocal, rows.reduce(arith.AddFOp, weights))
    return rows.elements(_applying(arith.MulFOp), weights, scale, narrowed=True)


def _layer_norm(op: nn.LayerNormOp, builder: Builder) -> Value:
    """The variance comes from the centered elements, so a large mean doesn't swamp it."""

    def inverse_deviation(body: BodyBuilder, variance: Value) -> Value:
        shifted = body.emit(arith.AddFOp(variance, body.number(op.epsilon, variance.type)))
        return body.emit(math.RsqrtOp(shifted))

    rows = _Rows(builder, op.input, range(op.axis, shaped_type(op.input).rank))
    centered = rows.elements(_applying(arith.SubFOp), op.input, rows.mean(op.input))
    squares = rows.elements(_applying(arith.MulFOp), centered, centered)
    scale = rows.per_row(inverse_deviation, rows.mean(squares))
    return rows.elements(_applying(arith.MulFOp), centered, scale, narrowed=True)


def _extract_slice(op: tensor.ExtractSliceOp, builder: Builder) -> Value:
    def element(body: BodyBuilder, at: list[Size]) -> Value:
        box = zip(at, op.offsets, op.strides, strict=True)
        return body.read(op.source, [i * size_of(step) + size_of(start) for i, start, step in box])

    return generate(builder, [size_of(size) for size in op.sizes], element)


def _fill(op: linalg.FillOp, builder: Builder) -> Value | None:
    if constant_of(op.value) is not None:
        return None
    return generate(builder, shape_of(op.result), lambda body, at: op.value)


def _update(op: linalg.GenericOp, builder: Builder) -> Value | None:
    """A reduction onto a tensor becomes one from nothing, and an elementwise op."""
    if not op.reduction_loops or len(op.outputs) != 1 or splat_of(op.outputs[0]) is not None:
        return None
    running, (updated,) = op.body.arguments[-1], op.body.terminator.operands
    combiner, start = updated.producer, op.outputs[0]
    if combiner is None or type(combiner) not in _NEUTRAL or running.users != {combiner: 1}:
        return None
    if len(updated.users) > 1 or not op.output_maps[0].is_projected_permutation:
        return None
    neutral = builder.emit(arith.constant(_NEUTRAL[type(combiner)], updated.type))
    fresh = op.clone()
    fresh.outputs = [builder.emit(linalg.FillOp(neutral, start))]
    partial, combine = builder.emit(fresh), _applying(type(combiner))
    return generate(
        builder,
        shape_of(start),
        lambda body, at: combine(body, body.read(partial, at), body.read(start, at)),
    )


_RULES: dict[type[Operation], Callable[[Any, Builder], Value | None]] = {
    linalg.SoftmaxOp: _softmax,
    nn.LayerNormOp: _layer_norm,
    tensor.ExtractSliceOp: _extract_slice,
    linalg.FillOp: _fill,
    linalg.GenericOp: _update,
}
