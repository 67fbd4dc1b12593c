"""Rewriting our own tensor-level ops as MLIR's, so that its tools can read a model."""

from collections.abc import Callable
from typing import Any

from variform.dialects import arith, cf, flow, math, nn, tensor
from variform.dialects.interfaces import shaped_type
from variform.dialects.mixed import split_mixed
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.passes import Pass
from variform.ir.types import DYNAMIC, TensorType
from variform.transforms.graph.decompose import Decompose
from variform.transforms.graph.quantization import LowerQuantization
from variform.transforms.kernel.plain_dots import expand_byte_dots


def _flat(type: TensorType) -> TensorType:
    return TensorType((type.element_count if type.is_static else DYNAMIC,), type.element)


def _cast(builder: Builder, value: Value, type: TensorType) -> Value:
    return value if value.type is type else builder.emit(tensor.CastOp(value, type=type))


def _reshape(op: flow.ReshapeOp, builder: Builder) -> Value:
    """Collapses to one axis, and expands that."""
    value, source, result = op.source, op.source.type, op.result.type
    assert isinstance(source, TensorType) and isinstance(result, TensorType)
    if source.rank == 0:
        value = builder.emit(tensor.ExpandShapeOp(value, [], [], [1], type=_flat(source)))
    elif source.rank > 1:
        value = builder.emit(
            tensor.CollapseShapeOp(value, [range(source.rank)], type=_flat(source))
        )
    value = _cast(builder, value, _flat(result))
    if result.rank == 0:
        return builder.emit(tensor.CollapseShapeOp(value, [], type=result))
    sizes = split_mixed(op.result_shape(0))
    return builder.emit(tensor.ExpandShapeOp(value, [range(result.rank)], *sizes, type=result))


def _tie_shape(op: flow.TieShapeOp, builder: Builder) -> Value:
    return _cast(builder, op.source, TensorType(*shaped_type(op.result).parameters))


def _guard(op: flow.GuardOp, builder: Builder) -> Value:
    builder.insert(cf.AssertOp(op.condition, op.message or f"guard {op.code} failed"))
    return builder.emit(arith.SelectOp(op.condition, op.value, op.fallback))


def _gelu(op: nn.GeluOp, builder: Builder) -> Value:
    emit, x = builder.emit, op.operand

    def times(value: Value, factor: float) -> Value:
        return emit(arith.MulFOp(value, emit(arith.constant(factor, x.type))))

    if op.tanh:
        cube = emit(arith.MulFOp(x, emit(arith.MulFOp(x, x))))
        inner = emit(arith.AddFOp(x, times(cube, nn.GELU_TANH_CUBIC)))
        curve = emit(math.TanhOp(times(inner, nn.GELU_TANH_SCALE)))
    else:
        curve = emit(math.ErfOp(times(x, 0.5**0.5)))
    return emit(
        arith.MulFOp(times(x, 0.5), emit(arith.AddFOp(curve, emit(arith.constant(1, x.type)))))
    )


_RULES: dict[type[Operation], Callable[[Any, Builder], Value]] = {
    flow.GuardOp: _guard,
    flow.ReshapeOp: _reshape,
    flow.TieShapeOp: _tie_shape,
    nn.GeluOp: _gelu,
}


class LowerToUpstream(Pass):
    """Rewrites the flow and nn ops of an imported or optimized model as ops that MLIR has."""

    name = "lower-to-upstream"

    def run(self, root: Operation) -> None:
        LowerQuantization().run(root)
        expand_byte_dots(root)
        Decompose().run(root)
        for op in root.walk():
            if rule := _RULES.get(type(op)):
                op.replace_with(rule(op, Builder.before(op)))
