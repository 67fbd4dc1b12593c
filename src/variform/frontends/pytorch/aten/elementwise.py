"""Arithmetic, comparisons and logic, with PyTorch's promotion of types.

Python's operators on symbolic sizes come here too, under the names of their tensor forms.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from variform.builder import Scalar, Tensor
from variform.builder.dtypes import BOOL, FLOAT64, DType, is_float, widened
from variform.dialects import math
from variform.frontends.onnx.ops import activations
from variform.frontends.pytorch.aten.calls import AtenTable, Call, Operand

ATEN = AtenTable()


def promoted(call: Call, x: Operand, dtype: DType | None = None) -> Tensor:
    """An operand in the type of the arithmetic. A single number is never rounded to 16 bits."""
    dtype = call.dtype if dtype is None else dtype
    if isinstance(x, Tensor) and x.rank:
        return x.astype(dtype).widened()
    return call.cast(x, widened(dtype))


def compute(call: Call, rule: Callable[..., Scalar], *operands: Operand) -> Tensor:
    return call.builder.map(rule, *(promoted(call, x) for x in operands)).astype(call.dtype)


def _with_prims(*names: str) -> list[str]:
    return [*names, *(f"prims.{name}" for name in names)]


def _short_name(call: Call) -> str:
    return call.name.removeprefix("prims.")


def has_sign_bit(x: Scalar) -> Scalar:
    return x.like(1).call(math.CopySignOp, x) < 0 if is_float(x.dtype) else x < 0


def _atan2(y: Scalar, x: Scalar) -> Scalar:
    low, high = abs(y).minimum(abs(x)), abs(y).maximum(abs(x))
    ratio = high.equals(0).select(0, low.equals(high).select(1, low / high))
    angle = ratio.call(math.AtanOp)
    angle = (abs(y) > abs(x)).select(np.pi / 2 - angle, angle)
    return has_sign_bit(x).select(np.pi - angle, angle).call(math.CopySignOp, y)


def _hypot(x: Scalar, y: Scalar) -> Scalar:
    low, high = abs(x).minimum(abs(y)), abs(x).maximum(abs(y))
    ratio = high.equals(0).select(0, low / high)
    is_infinite = abs(x).equals(np.inf) | abs(y).equals(np.inf)
    return is_infinite.select(np.inf, high * (ratio * ratio + 1).sqrt())


def _gcd(x: Scalar, y: Scalar) -> Scalar:
    def euclid(_: Scalar, a: Scalar, b: Scalar) -> list[Scalar]:
        return [b.equals(0).select(a, b), a % b.maximum(1)]

    # Each step takes off more than two thirds of a bit.
    return x.body.loop(0, x.dtype.itemsize * 12, [abs(x), abs(y)], euclid)[0]


def sign(x: Scalar) -> Scalar:
    return x if x.dtype == BOOL else (x > 0).astype(x.dtype) - (x < 0).astype(x.dtype)


def _logarithm(base: int) -> Callable[..., Scalar]:
    """In 64 bits, so that a narrower power of the base gives its exponent exactly."""
    return lambda x: (x.astype(FLOAT64).log() / float(np.log(base))).astype(x.dtype)


def _calling(kind: Any) -> Callable[..., Scalar]:
    return lambda x, *others: x.call(kind, *others)


def _rounding(kind: Any) -> Callable[..., Scalar]:
    return lambda x: x.call(kind) if is_float(x.dtype) else x


_MATH = ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Erf", "Exp"]
_MATH += ["ExpM1", "Log", "Log1p", "Rsqrt", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"]
# The operands have the result's type.
_RULES: dict[str, Callable[..., Scalar]] = {
    **{name.lower(): _calling(getattr(math, f"{name}Op")) for name in _MATH},
    "abs": lambda x: x if x.dtype == BOOL else abs(x),
    "atan2": _atan2,
    "bitwise_and": operator.and_,
    "bitwise_not": operator.invert,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "ceil": _rounding(math.CeilOp),
    "copysign": _calling(math.CopySignOp),
    "exp2": lambda x: x.like(2).call(math.PowFOp, x),
    "floor": _rounding(math.FloorOp),
    "fmax": lambda x, y: (x.is_nan() | (y > x)).select(y, x),
    "fmin": lambda x, y: (x.is_nan() | (y < x)).select(y, x),
    "gcd": _gcd,
    "hypot": _hypot,
    "leaky_relu": lambda x, slope: (x > 0).select(x, x * slope),
    "log10": _logarithm(10),
    "log2": _logarithm(2),
    "logical_and": operator.and_,
    "logical_not": operator.invert,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "maximum": Scalar.maximum,
    "minimum": Scalar.minimum,
    "mul": operator.mul,
    "neg": operator.neg,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: x.maximum(0),
    "round": _rounding(math.RoundEvenOp),
    "sigmoid": activations.sigmoid,
    "sign": sign,
    "trunc": _rounding(math.TruncOp),
}
# The operands have their common type.
_TESTS: dict[str, Callable[..., Scalar]] = {
    "eq": Scalar.equals,
    "ge": operator.ge,
    "gt": operator.gt,
    "isfinite": lambda x: (x - x).equals(0),
    "isinf": lambda x: abs(x).equals(np.inf) if is_float(x.dtype) else x.differs(x),
    "isnan": Scalar.is_nan,
    "le": operator.le,
    "lt": operator.lt,
    "ne": Scalar.differs,
    "signbit": has_sign_bit,
}


@ATEN.define(*_with_prims(*_RULES))
def plain(call: Call, *operands: Operand) -> Tensor:
    return compute(call, _RULES[_short_name(call)], *operands)


@ATEN.define(*_with_prims(*_TESTS))
def test(call: Call, *operands: Operand) -> Tensor:
    return call.builder.map(
        _TESTS[_short_name(call)], *(call.cast(x, call.common) for x in operands)
    )


@ATEN.define(*_with_prims("add", "sub"))
def add(call: Call, x: Operand, y: Operand, alpha: Operand = 1) -> Tensor:
    combine = operator.add if _short_name(call) == "add" else operator.sub
    combine = operator.or_ if call.dtype == BOOL else combine
    if alpha == 1:
        return compute(call, combine, x, y)
    return compute(call, lambda x, y, alpha: combine(x, y * alpha), x, y, alpha)


def _floored_quotient(x: Scalar, y: Scalar) -> Scalar:
    """As in Python, where `1 // 0.1` is 9: the exact quotient is rounded down."""
    rest = x % y
    whole = ((x - rest) / y).round()
    whole = (rest.differs(0) & ((rest < 0) ^ (y < 0))).select(whole - 1, whole)
    return y.equals(0).select(x / y, whole.call(math.CopySignOp, x / y))


@ATEN.define("div", "prims.div")
def divide(call: Call, x: Operand, y: Operand, rounding_mode: str | None = None) -> Tensor:
    x, y = promoted(call, x), promoted(call, y)
    if rounding_mode == "floor" and is_float(x.dtype):
        return x.map(_floored_quotient, y).astype(call.dtype)
    quotient = call.standard("Div", x, y)
    if rounding_mode == "floor":
        rest = x - quotient * y
        quotient = (rest.differs(0) & ((rest < 0) ^ (y < 0))).select(quotient - 1, quotient)
    elif rounding_mode and is_float(x.dtype):
        quotient = quotient.call(math.TruncOp)
    return quotient.astype(call.dtype)


def _are_sizes(call: Call, x: Tensor, y: Tensor) -> bool:
    """Whether a division can be left to the host, whose results are known to equal other sizes."""
    is_known = all(each.known is not None and not each.rank for each in (x, y))
    return is_known and x.dtype.kind == "i" and call.host.lowest(y.size()) > 0


@ATEN.define("floor_divide")
def floor_divide(call: Call, x: Operand, y: Operand) -> Tensor:
    x, y = promoted(call, x), promoted(call, y)
    if _are_sizes(call, x, y):
        return call.scalar(x.size() // y.size()).astype(call.dtype)
    return divide(call, x, y, "floor")


@ATEN.define(*_with_prims("remainder", "fmod"))
def remainder(call: Call, x: Operand, y: Operand) -> Tensor:
    x, y, truncates = promoted(call, x), promoted(call, y), _short_name(call) == "fmod"
    if not truncates and _are_sizes(call, x, y):
        return call.scalar(x.size() % y.size()).astype(call.dtype)
    return call.standard("Mod", x, y, fmod=truncates).astype(call.dtype)


@ATEN.define(*_with_prims("pow"))
def power(call: Call, x: Operand, y: Operand) -> Tensor:
    if call.dtype == BOOL:
        return compute(call, lambda x, y: x | ~y, x, y)
    if not isinstance(y, Tensor) and abs(y) == 0.5:
        # PyTorch takes the root, which differs at -0 and at minus infinity.
        return compute(call, _RULES["sqrt" if y > 0 else "rsqrt"], x)
    return call.standard("Pow", promoted(call, x), promoted(call, y)).astype(call.dtype)


@ATEN.define("round.decimals")
def round_to_decimals(call: Call, x: Tensor, decimals: int) -> Tensor:
    scale = 10.0 ** abs(decimals)
    if not is_float(x.dtype):
        return x
    if decimals < 0:
        return compute(call, lambda x: (x / scale).round() * scale, x)
    return compute(call, lambda x: (x * scale).round() / scale, x)


_SHIFTS = {
    "LEFT": ("bitwise_left_shift", "__lshift__", "prims.shift_left"),
    "RIGHT": ("bitwise_right_shift", "__rshift__", "prims.shift_right_arithmetic"),
}


@ATEN.define(*_SHIFTS["LEFT"], *_SHIFTS["RIGHT"])
def shift(call: Call, x: Operand, amount: Operand) -> Tensor:
    direction = "LEFT" if call.name in _SHIFTS["LEFT"] else "RIGHT"
    return call.standard("BitShift", call.cast(x), call.cast(amount), direction=direction)


@ATEN.define("clamp", "hardtanh")
def clamp(call: Call, x: Tensor, low: Operand | None, high: Operand | None) -> Tensor:
    x = call.cast(x) if low is None else call.cast(x).maximum(call.cast(low))
    return x if high is None else x.minimum(call.cast(high))


@ATEN.define("where.self", "prims.where", "sym_ite")
def where(call: Call, condition: Tensor, x: Operand, y: Operand) -> Tensor:
    return call.standard("Where", call.cast(condition, BOOL), call.cast(x), call.cast(y))


@ATEN.define("gelu")
def gelu(call: Call, x: Tensor, approximate: str) -> Tensor:
    return call.standard("Gelu", x, approximate=approximate)


@ATEN.define("sym_sum")
def total(call: Call, *terms: Any) -> Tensor:
    return call.standard("Sum", *map(call.cast, terms[0] if len(terms) == 1 else terms))


@ATEN.define("whole_number")
def whole_number(call: Call, rounding: str, x: Tensor) -> Tensor:
    """Python's `floor`, `ceil`, `trunc` and `round`, which give integers."""
    return x.map(_RULES[rounding]).astype(call.dtype)
