"""Rewrites scalar math into the few ops that every back end has."""

from collections.abc import Callable

from variform.dialects import arith, math, nn
from variform.ir.attributes import FloatAttr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.ir.types import BF16, F16, F32, ShapedType
from variform.transforms.math import (
    exponential,
    gaussian,
    hyperbolic,
    power,
    remainder,
    trigonometric,
)
from variform.transforms.math.scalar import Scalar

_FORMULAS: dict[type[Operation], Callable[..., Scalar]] = {
    arith.RemFOp: remainder.remf,
    math.AcosOp: trigonometric.acos,
    math.AcoshOp: hyperbolic.acosh,
    math.AsinOp: trigonometric.asin,
    math.AsinhOp: hyperbolic.asinh,
    math.AtanOp: trigonometric.atan,
    math.AtanhOp: hyperbolic.atanh,
    math.CosOp: trigonometric.cos,
    math.CoshOp: hyperbolic.cosh,
    math.ErfOp: gaussian.erf,
    math.ExpM1Op: exponential.expm1,
    math.ExpOp: exponential.exp,
    math.Log1pOp: exponential.log1p,
    math.LogOp: exponential.log,
    math.PowFOp: power.powf,
    math.RsqrtOp: power.rsqrt,
    math.SinOp: trigonometric.sin,
    math.SinhOp: hyperbolic.sinh,
    math.TanOp: trigonometric.tan,
    math.TanhOp: hyperbolic.tanh,
}
_NARROW_FLOATS = (F16, BF16)
_TAKE_NARROW_FLOATS = (arith.BitcastOp, arith.ExtFOp, arith.SelectOp, arith.TruncFOp)


class ExpandMath(Pass):
    """Expands scalar math functions into polynomials, and computes f16 and bf16 in f32."""

    name = "expand-math"

    def run(self, root: Operation) -> None:
        expand_math(root)


def expand_math(root: Operation, can_scale: bool = False) -> None:
    """Leaves, of the scalar math ops: abs, sqrt, the roundings, copysign and fma.

    If the target `can_scale`, it may leave `nn.scale` too.
    """
    for op in root.find_all(arith.Elementwise):
        if not isinstance(op.result.type, ShapedType):
            _expand(_widen(op), can_scale)


def _expand(op: Operation, can_scale: bool) -> None:
    if type(op) not in _FORMULAS and not isinstance(op, nn.GeluOp):
        return
    builder = Builder.before(op)
    operands = [Scalar(builder, operand) for operand in op.operands]
    if isinstance(op, nn.GeluOp):
        result = gaussian.gelu(operands[0], op.tanh)
    elif can_scale and isinstance(op, math.ExpOp) and op.result.type is F32:
        result = exponential.exp_by_scaling(operands[0])
    else:
        result = _FORMULAS[type(op)](*operands)
    op.replace_with(result.value)


def _widen(op: arith.Elementwise) -> Operation:
    """Moves an op on narrow floats to f32, and gives the op that now does the work."""
    touches_narrow = any(value.type in _NARROW_FLOATS for value in (*op.operands, op.result))
    if not touches_narrow or isinstance(op, _TAKE_NARROW_FLOATS):
        return op
    builder = Builder.before(op)
    is_narrow = op.result.type in _NARROW_FLOATS
    operands = [_widened(builder, operand) for operand in op.operands]
    wide = op.create(operands, [F32 if is_narrow else op.result.type], op.attributes)
    result = builder.emit(wide)
    if is_narrow:
        result = builder.emit(arith.TruncFOp(result, type=op.result.type))
    op.replace_with(result)
    return wide


def _widened(builder: Builder, value: Value) -> Value:
    if value.type not in _NARROW_FLOATS:
        return value
    known = constant_of(value)
    if isinstance(known, FloatAttr):
        return builder.emit(arith.constant(known.value, F32))
    return builder.emit(arith.ExtFOp(value, type=F32))
