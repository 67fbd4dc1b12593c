"""Math functions. Back ends know only a few; a pass expands the rest into polynomials."""

import math
from typing import Any

import numpy as np

from variform.dialects.arith import Array, Elementwise, FloatBinaryOp, UnaryOp
from variform.ir.context import Dialect
from variform.ir.fields import Operand
from variform.ir.traits import SameOperandsAndResultType


def erf(values: Array) -> Array:
    wide = np.fromiter(map(math.erf, values.astype(np.float64).flat), np.float64, values.size)
    return wide.reshape(values.shape).astype(values.dtype)


def _rsqrt(values: Array) -> Any:
    return np.reciprocal(np.sqrt(values))


def _fma(a: Array, b: Array, c: Array) -> Any:
    return (a.astype(np.longdouble) * b + c).astype(a.dtype)


class AbsFOp(UnaryOp):
    name, function = "math.absf", np.abs


class AbsIOp(UnaryOp):
    name, function = "math.absi", np.abs


class SqrtOp(UnaryOp):
    name, function = "math.sqrt", np.sqrt


class RsqrtOp(UnaryOp):
    name, function = "math.rsqrt", _rsqrt


class FloorOp(UnaryOp):
    name, function = "math.floor", np.floor


class CeilOp(UnaryOp):
    name, function = "math.ceil", np.ceil


class TruncOp(UnaryOp):
    name, function = "math.trunc", np.trunc


class RoundEvenOp(UnaryOp):
    name, function = "math.roundeven", np.rint


class ExpOp(UnaryOp):
    name, function = "math.exp", np.exp


class ExpM1Op(UnaryOp):
    name, function = "math.expm1", np.expm1


class LogOp(UnaryOp):
    name, function = "math.log", np.log


class Log1pOp(UnaryOp):
    name, function = "math.log1p", np.log1p


class TanhOp(UnaryOp):
    name, function = "math.tanh", np.tanh


class ErfOp(UnaryOp):
    name, function = "math.erf", erf


class SinOp(UnaryOp):
    name, function = "math.sin", np.sin


class CosOp(UnaryOp):
    name, function = "math.cos", np.cos


class TanOp(UnaryOp):
    name, function = "math.tan", np.tan


class AsinOp(UnaryOp):
    name, function = "math.asin", np.arcsin


class AcosOp(UnaryOp):
    name, function = "math.acos", np.arccos


class AtanOp(UnaryOp):
    name, function = "math.atan", np.arctan


class SinhOp(UnaryOp):
    name, function = "math.sinh", np.sinh


class CoshOp(UnaryOp):
    name, function = "math.cosh", np.cosh


class AsinhOp(UnaryOp):
    name, function = "math.asinh", np.arcsinh


class AcoshOp(UnaryOp):
    name, function = "math.acosh", np.arccosh


class AtanhOp(UnaryOp):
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


MATH = Dialect.of_module("math", globals())
