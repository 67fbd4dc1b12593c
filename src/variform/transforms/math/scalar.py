"""Scalar SSA values with Python's operators, so that an expansion reads as its formula."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from variform.builder.dtypes import DType, is_float
from variform.builder.scalars import Element, Number
from variform.dialects import arith, math
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.types import F32, F64, IntegerType, bit_width, dtype_of


class Scalar(Element):
    """A float, a signed integer or a condition. Each operation on it inserts an op, unfolded."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder = builder
        self.value = value
        self.dtype = dtype_of(value.type)
        self.width = bit_width(value.type)

    # Constants go on the right.
    __radd__, __rmul__ = Element.__add__, Element.__mul__

    @property
    def fraction_bits(self) -> int:
        return int(np.finfo(self.dtype).nmant)

    @property
    def exponent_bias(self) -> int:
        return int(np.finfo(self.dtype).maxexp) - 1

    def emit(self, op: Operation, dtype: DType | None = None) -> Scalar:
        return Scalar(self.builder, self.builder.emit(op))

    def like(self, other: Scalar | Number) -> Scalar:
        if isinstance(other, Scalar):
            return other
        return self.emit(arith.constant(other, self.value.type))

    def bitcast(self) -> Scalar:
        """A float's bits as an integer, or the reverse."""
        return self._cast(arith.BitcastOp)

    def convert(self) -> Scalar:
        """An integer's value as a float of the same width, or the reverse."""
        return self._cast(arith.FPToSIOp if is_float(self.dtype) else arith.SIToFPOp)

    def _cast(self, kind: type[arith.CastOp]) -> Scalar:
        type = IntegerType(self.width) if is_float(self.dtype) else {32: F32, 64: F64}[self.width]
        return self.emit(kind(self.value, type=type))

    def shift_right_unsigned(self, other: Scalar | int) -> Scalar:
        return self.call(arith.ShRUIOp, other)

    def is_below_unsigned(self, other: Scalar) -> Scalar:
        return self.emit(arith.CmpIOp("ult", self.value, other.value))

    # A compare and a select make one x86 instruction, where `maximumf` takes several.

    def at_least(self, bound: float) -> Scalar:
        """NaN stays NaN."""
        limit = self.like(bound)
        return where(self < limit, limit, self)

    def at_most(self, bound: float) -> Scalar:
        """NaN stays NaN."""
        limit = self.like(bound)
        return where(self > limit, limit, self)


where, sqrt, round_even = Scalar.select, Scalar.sqrt, Scalar.round


def fma(a: Scalar, b: Scalar | float, c: Scalar | float) -> Scalar:
    """`a * b + c`. Some targets round the product, so no formula may need it exact."""
    return a.call(math.FmaOp, b, c)


def copysign(magnitude: Scalar, sign: Scalar) -> Scalar:
    return magnitude.call(math.CopySignOp, sign)


def polynomial(x: Scalar, table: Mapping[int, Sequence[float]]) -> Scalar:
    *lower, leading = table[x.width]
    total = x.like(leading)
    for coefficient in reversed(lower):
        total = fma(total, x, coefficient)
    return total


def odd_series(x: Scalar, table: Mapping[int, Sequence[float]]) -> Scalar:
    """`x + x^3 P(x^2)`."""
    square = x * x
    return fma(polynomial(square, table) * square, x, x)
