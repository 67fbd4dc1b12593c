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


class AbsFOp(FloatUnaryOp):
    name, function = "math.absf", np.abs


class AbsIOp(UnaryOp):
    name, function = "math.absi", np.abs
    result = Result(INTEGER_LIKE)


class SqrtOp(FloatUnaryOp):
    name, function = "math.sqrt", np.sqrt


class RsqrtOp(FloatUnaryOp):
    name, function = "math.rsqrt", _rsqrt


class FloorOp(FloatUnaryOp):
    name, function = "math.floor", np.floor


class CeilOp(FloatUnaryOp):
    name, function = "math.ceil", np.ceil


class TruncOp(FloatUnaryOp):
    name, function = "math.trunc", np.trunc


class RoundEvenOp(FloatUnaryOp):
    name, function = "math.roundeven", np.rint


class RoundOp(FloatUnaryOp):
    """Halves go away from zero."""

    name, function = "math.round", _round


class Exp2Op(FloatUnaryOp):
    name, function = "math.exp2", np.exp2


class Log2Op(FloatUnaryOp):
    name, function = "math.log2", np.log2


class Log10Op(FloatUnaryOp):
    name, function = "math.log10", np.log10


class ExpOp(FloatUnaryOp):
    name, function = "math.exp", np.exp


class ExpM1Op(FloatUnaryOp):
    name, function = "math.expm1", np.expm1


class LogOp(FloatUnaryOp):
    name, function = "math.log", np.log


class Log1pOp(FloatUnaryOp):
    name, function = "math.log1p", np.log1p


class TanhOp(FloatUnaryOp):
    name, function = "math.tanh", np.tanh


class ErfOp(FloatUnaryOp):
    name, function = "math.erf", erf


class SinOp(FloatUnaryOp):
    name, function = "math.sin", np.sin


class CosOp(FloatUnaryOp):
    name, function = "math.cos", np.cos


class TanOp(FloatUnaryOp):
    name, function = "math.tan", np.tan


class AsinOp(FloatUnaryOp):
    name, function = "math.asin", np.arcsin


class AcosOp(FloatUnaryOp):
    name, function = "math.acos", np.arccos


class AtanOp(FloatUnaryOp):
    name, function = "math.atan", np.arctan


class SinhOp(FloatUnaryOp):
    name, function = "math.sinh", np.sinh


class CoshOp(FloatUnaryOp):
    name, function = "math.cosh", np.cosh


class AsinhOp(FloatUnaryOp):
    name, function = "math.asinh", np.arcsinh


class AcoshOp(FloatUnaryOp):
    name, function = "math.acosh", np.arccosh


class AtanhOp(FloatUnaryOp):
    name, function = "math.atanh", np.arctanh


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


class IsNanOp(ClassifyOp):
    name, function = "math.isnan", np.isnan


class IsInfOp(ClassifyOp):
    name, function = "math.isinf", np.isinf


class IsFiniteOp(ClassifyOp):
    name, function = "math.isfinite", np.isfinite


MATH = Dialect.of_module("math", globals(), INLINE_ANYWHERE)
