"""Math functions. Back ends know only a few; a pass expands the rest into polynomials."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from variform.dialects.arith_flags import FASTMATH, fastmath_flags
from variform.dialects.elementwise import (
    BOOL_LIKE,
    FLOAT_LIKE,
    INTEGER_LIKE,
    Array,
    Elementwise,
    FloatBinaryOp,
    FloatUnaryOp,
    KeepsShape,
    UnaryOp,
)
from variform.ir.context import Dialect
from variform.ir.fields import Operand, Result
from variform.ir.inlining import INLINE_ANYWHERE
from variform.ir.interning import Type
from variform.ir.traits import SameOperandsAndResultType
from variform.ir.types import I1, with_element


def erf(values: Array) -> Array:
    wide = np.fromiter(map(math.erf, values.astype(np.float64).flat), np.float64, values.size)
    return wide.reshape(values.shape).astype(values.dtype)


def _rsqrt(values: Array) -> Any:
    return np.reciprocal(np.sqrt(values))


def _fma(a: Array, b: Array, c: Array) -> Any:
    return (a.astype(np.longdouble) * b + c).astype(a.dtype)


def _round(values: Array) -> Any:
    whole = np.trunc(values)
    return np.where(np.abs(values - whole) >= 0.5, whole + np.sign(values), whole)


def _fpowi(base: Array, exponent: Array) -> Any:
    return np.power(base.astype(np.float64), exponent).astype(base.dtype)


class AbsIOp(UnaryOp):
    name, function = "math.absi", np.abs
    result = Result(INTEGER_LIKE)


AbsFOp = FloatUnaryOp.named("math.absf", function=np.abs)
SqrtOp = FloatUnaryOp.named("math.sqrt", function=np.sqrt)
RsqrtOp = FloatUnaryOp.named("math.rsqrt", function=_rsqrt)
FloorOp = FloatUnaryOp.named("math.floor", function=np.floor)
CeilOp = FloatUnaryOp.named("math.ceil", function=np.ceil)
TruncOp = FloatUnaryOp.named("math.trunc", function=np.trunc)
RoundEvenOp = FloatUnaryOp.named("math.roundeven", function=np.rint)
Exp2Op = FloatUnaryOp.named("math.exp2", function=np.exp2)
Log2Op = FloatUnaryOp.named("math.log2", function=np.log2)
Log10Op = FloatUnaryOp.named("math.log10", function=np.log10)
ExpOp = FloatUnaryOp.named("math.exp", function=np.exp)
ExpM1Op = FloatUnaryOp.named("math.expm1", function=np.expm1)
LogOp = FloatUnaryOp.named("math.log", function=np.log)
Log1pOp = FloatUnaryOp.named("math.log1p", function=np.log1p)
TanhOp = FloatUnaryOp.named("math.tanh", function=np.tanh)
ErfOp = FloatUnaryOp.named("math.erf", function=erf)
SinOp = FloatUnaryOp.named("math.sin", function=np.sin)
CosOp = FloatUnaryOp.named("math.cos", function=np.cos)
TanOp = FloatUnaryOp.named("math.tan", function=np.tan)
AsinOp = FloatUnaryOp.named("math.asin", function=np.arcsin)
AcosOp = FloatUnaryOp.named("math.acos", function=np.arccos)
AtanOp = FloatUnaryOp.named("math.atan", function=np.arctan)
SinhOp = FloatUnaryOp.named("math.sinh", function=np.sinh)
CoshOp = FloatUnaryOp.named("math.cosh", function=np.cosh)
AsinhOp = FloatUnaryOp.named("math.asinh", function=np.arcsinh)
AcoshOp = FloatUnaryOp.named("math.acosh", function=np.arccosh)
AtanhOp = FloatUnaryOp.named("math.atanh", function=np.arctanh)


class RoundOp(FloatUnaryOp):
    """Halves go away from zero."""

    name, function = "math.round", _round


class PowFOp(FloatBinaryOp):
    name, function, identity = "math.powf", np.power, 1.0


class CopySignOp(FloatBinaryOp):
    name, function = "math.copysign", np.copysign


class FmaOp(Elementwise, SameOperandsAndResultType):
    """`a * b + c`. A target without the instruction rounds twice."""

    name, function = "math.fma", _fma
    a = Operand()
    b = Operand()
    c = Operand()
    fastmath = fastmath_flags()
    result = Result(FLOAT_LIKE)

    syntax = f"$a `,` $b `,` $c {FASTMATH} attr-dict `:` type($result)"


class FPowIOp(Elementwise, KeepsShape):
    """A float to an integer power."""

    name, function = "math.fpowi", _fpowi
    base = Operand(FLOAT_LIKE)
    exponent = Operand(INTEGER_LIKE)
    fastmath = fastmath_flags()
    result = Result(like="base")

    syntax = f"$base `,` $exponent {FASTMATH} attr-dict `:` type($base) `,` type($exponent)"

    def check(self) -> None:
        if self.result.type is not self.base.type:
            self.fail("needs a result of its base's type")


class ClassifyOp(Elementwise, KeepsShape):
    operand = Operand(FLOAT_LIKE)
    fastmath = fastmath_flags()
    result = Result(BOOL_LIKE)

    syntax = f"$operand {FASTMATH} attr-dict `:` type($operand)"

    def infer_types(self) -> Sequence[Type]:
        return (with_element(self.operand.type, I1),)


IsNanOp = ClassifyOp.named("math.isnan", function=np.isnan)
IsInfOp = ClassifyOp.named("math.isinf", function=np.isinf)
IsFiniteOp = ClassifyOp.named("math.isfinite", function=np.isfinite)


MATH = Dialect.of_module("math", globals(), INLINE_ANYWHERE)
