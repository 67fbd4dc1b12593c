"""Rewriting composite ops, slices and fills as generics."""

from collections.abc import Callable
from typing import Any

from variform.builder import Scalar, TensorBuilder
from variform.builder.dtypes import INT64, widened
from variform.builder.generics import BodyBuilder, generate
from variform.builder.reducing import MAXIMUM, SUM, reduce
from variform.builder.views import replace_op, splat_of
from variform.dialects import arith, linalg, math, nn, tensor
from variform.dialects.sizes import shape_of, size_of
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size, product
from variform.ir.passes import Pass
from variform.ir.traits import constant_of

# What a reduction by each of these may start from without changing its result.
_NEUTRAL: dict[type[Operation], float] = {
    arith.AddFOp: 0,
    arith.AddIOp: 0,
    arith.MulFOp: 1,
    arith.MulIOp: 1,
    arith.MaximumFOp: -float("inf"),
    arith.MinimumFOp: float("inf"),
}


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


def _softmax(op: linalg.SoftmaxOp, builder: Builder) -> Value:
    source = TensorBuilder(builder).adopt(op.input)
    x, axes = source.astype(widened(source.dtype)), [op.dimension]
    weights = x.map(lambda element, largest: (element - largest).exp(), reduce(MAXIMUM, x, axes))
    return (weights * (1 / reduce(SUM, weights, axes))).astype(source.dtype, elidable=False).value


def _layer_norm(op: nn.LayerNormOp, builder: Builder) -> Value:
    """The variance comes from the centered elements, so a large mean doesn't swamp it."""
    source = TensorBuilder(builder).adopt(op.input)
    x, axes = source.astype(widened(source.dtype)), range(op.axis, source.rank)

    def divided(total: Scalar) -> Scalar:
        # A row can have more elements than 32 bits count.
        count = total.body.index(product(x.shape[op.axis :])).astype(INT64)
        return total / count.astype(total.dtype)

    centered = x - reduce(SUM, x, axes).map(divided)
    variance = reduce(SUM, centered * centered, axes).map(divided)
    scale = variance.map(lambda element: (element + op.epsilon).call(math.RsqrtOp))
    return (centered * scale).astype(source.dtype, elidable=False).value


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
    partial, combine = builder.emit(fresh), type(combiner)
    return generate(
        builder,
        shape_of(start),
        lambda body, at: body.emit(combine(body.read(partial, at), body.read(start, at))),
    )


_RULES: dict[type[Operation], Callable[[Any, Builder], Value | None]] = {
    linalg.SoftmaxOp: _softmax,
    nn.LayerNormOp: _layer_norm,
    tensor.ExtractSliceOp: _extract_slice,
    linalg.FillOp: _fill,
    linalg.GenericOp: _update,
}
