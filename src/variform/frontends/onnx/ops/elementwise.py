"""Arithmetic, comparisons and logic."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from variform.builder import Scalar, Tensor
from variform.builder.dtypes import FLOAT32, FLOAT64, is_float, widened
from variform.dialects import math
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable

OPERATORS = OperatorTable()

_MATH = {
    "Acos": math.AcosOp,
    "Acosh": math.AcoshOp,
    "Asin": math.AsinOp,
    "Asinh": math.AsinhOp,
    "Atan": math.AtanOp,
    "Atanh": math.AtanhOp,
    "Cos": math.CosOp,
    "Cosh": math.CoshOp,
    "Erf": math.ErfOp,
    "Exp": math.ExpOp,
    "Expm1": math.ExpM1Op,
    "Log": math.LogOp,
    "Log1p": math.Log1pOp,
    "Sin": math.SinOp,
    "Sinh": math.SinhOp,
    "Sqrt": math.SqrtOp,
    "Tan": math.TanOp,
    "Tanh": math.TanhOp,
}
_PLAIN: dict[str, Callable[..., Any]] = {
    "Abs": abs,
    "Add": operator.add,
    "And": operator.and_,
    "BitwiseAnd": operator.and_,
    "BitwiseNot": operator.invert,
    "BitwiseOr": operator.or_,
    "BitwiseXor": operator.xor,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Not": operator.invert,
    "Or": operator.or_,
    "Reciprocal": lambda x: 1 / x,
    "Sub": operator.sub,
    "Xor": operator.xor,
}
_STEPS: dict[str, Callable[..., Tensor]] = {
    "Ceil": Tensor.ceil,
    "Equal": Tensor.equals,
    "Floor": Tensor.floor,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "IsNaN": Tensor.is_nan,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Round": Tensor.round,
}
_VARIADIC: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "Max": Tensor.maximum,
    "Min": Tensor.minimum,
    "Sum": operator.add,
}


@OPERATORS.define(*_MATH, widen=True)
def math_function(node: Node, x: Tensor) -> Tensor:
    real = x if is_float(x.dtype) else x.astype(FLOAT32)
    return real.call(_MATH[node.op_type]).astype(x.dtype)


@OPERATORS.define(*_PLAIN, widen=True)
def plain(node: Node, *inputs: Tensor) -> Any:
    return _PLAIN[node.op_type](*inputs)


@OPERATORS.define(*_STEPS)
def step(node: Node, *inputs: Tensor) -> Tensor:
    """These results jump, so the rounding of a `Cast` to 16 bits before them counts."""
    result = _STEPS[node.op_type](*(x.astype(widened(x.dtype)) for x in inputs))
    return result.astype(inputs[0].dtype) if is_float(result.dtype) else result


@OPERATORS.define("Where")
def where(node: Node, condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return condition.select(a, b)


@OPERATORS.define(*_VARIADIC, widen=True)
def variadic(node: Node, *inputs: Tensor) -> Tensor:
    return reduce(_VARIADIC[node.op_type], inputs)


@OPERATORS.define("Mean", widen=True)
def mean(node: Node, *inputs: Tensor) -> Tensor:
    return reduce(Tensor.__add__, inputs) / len(inputs)


def _safe_divisor(divisor: Scalar) -> Scalar:
    """1 in place of 0, which fails the call, and of -1, which can trap."""
    divisor = divisor.checked(divisor.differs(0), 1, "integer division by zero")
    return divisor if divisor.dtype.kind == "u" else divisor.equals(-1).select(1, divisor)


def integer_quotient(dividend: Scalar, divisor: Scalar) -> Scalar:
    quotient = dividend / _safe_divisor(divisor)
    return quotient if divisor.dtype.kind == "u" else divisor.equals(-1).select(-dividend, quotient)


@OPERATORS.define("Div", widen=True)
def divide(node: Node, a: Tensor, b: Tensor) -> Tensor:
    return a / b if is_float(a.dtype) else a.map(integer_quotient, b)


@OPERATORS.define("Mod")
def modulo(node: Node, a: Tensor, b: Tensor) -> Tensor:
    def remainder(x: Scalar, y: Scalar) -> Scalar:
        rest = x % (y if is_float(y.dtype) else _safe_divisor(y))
        if node.flag("fmod") or y.dtype.kind == "u":
            return rest
        floored = (rest.differs(0) & ((rest < 0) ^ (y < 0))).select(rest + y, rest)
        return floored.call(math.CopySignOp, y) if is_float(y.dtype) else floored

    return a.map(remainder, b)


def _integer_power(base: Scalar, exponent: Scalar) -> Scalar:
    def square_and_multiply(
        result: Scalar, factor: Scalar, bits: Scalar
    ) -> tuple[list[Scalar], Scalar]:
        product = (bits & 1).differs(0).select(result * factor, result)
        return [product, factor * factor, bits >> 1], bits > 1

    # Of a negative exponent, only the parity matters.
    start = [base.like(1), base, (exponent < 0).select(exponent & 1, exponent)]
    result, _, _ = base.body.repeat(start, square_and_multiply)
    return ((exponent < 0) & abs(base).differs(1)).select(0, result)


@OPERATORS.define("Pow", widen=True)
def power(node: Node, x: Tensor, y: Tensor) -> Tensor:
    if not is_float(x.dtype) and y.constant is not None and y.constant.size == 1:
        (exponent,) = y.numbers("the exponent")
        if exponent in range(1, 9):
            return x.map(lambda base, _: reduce(operator.mul, [base] * int(exponent)), y)
    if not is_float(x.dtype) and not is_float(y.dtype):
        return x.map(_integer_power, y)
    real = x.dtype if is_float(x.dtype) else FLOAT64
    return x.map(lambda a, b: a.astype(real).call(math.PowFOp, b.astype(real)).astype(x.dtype), y)


@OPERATORS.define("Sign")
def sign(node: Node, x: Tensor) -> Tensor:
    return x.map(lambda x: (x > 0).select(1, (x < 0).select(-1, x)))


@OPERATORS.define("Clip", widen=True)
def clip(node: Node, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if node.opset < 11:
        return x.map(lambda x: x.clamp(node.float("min"), node.float("max")))
    x = x if low is None else x.maximum(low)
    return x if high is None else x.minimum(high)


@OPERATORS.define("IsInf")
def is_infinite(node: Node, x: Tensor) -> Tensor:
    def test(x: Scalar) -> Scalar:
        above = x.equals(np.inf) & node.flag("detect_positive")
        return above | (x.equals(-np.inf) & node.flag("detect_negative"))

    return x.map(test)


@OPERATORS.define("BitShift")
def shift(node: Node, x: Tensor, amount: Tensor) -> Tensor:
    is_left = node.choice("direction", "LEFT", "RIGHT") == "LEFT"
    last = x.dtype.itemsize * 8 - 1

    def shifted(x: Scalar, amount: Scalar) -> Scalar:
        fits = (amount >= 0) & (amount <= last)
        amount = fits.select(amount, last)
        if not is_left and x.dtype.kind == "i":
            return x >> amount
        return fits.select(x << amount if is_left else x >> amount, 0)

    return x.map(shifted, amount)
