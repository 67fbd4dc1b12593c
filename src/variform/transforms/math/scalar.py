"""Scalar SSA values with Python's operators, so that an expansion reads as its formula."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from variform.dialects import arith, math
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.interning import Type
from variform.ir.types import F32, F64, FloatType, IntegerType, bit_width, dtype_of


class Scalar:
    """A float, a signed integer or a condition. Each operation on it inserts an op."""

    def __init__(self, builder: Builder, value: Value) -> None:
        self.builder = builder
        self.value = value
        self.type = value.type
        self.is_float = isinstance(value.type, FloatType)
        self.width = bit_width(value.type)

    @property
    def fraction_bits(self) -> int:
        return int(np.finfo(dtype_of(self.type)).nmant)

    @property
    def exponent_bias(self) -> int:
        return int(np.finfo(dtype_of(self.type)).maxexp) - 1

    def like(self, other: Scalar | float) -> Scalar:
        """A number as a constant of this one's type."""
        return other if isinstance(other, Scalar) else self._emit(arith.constant(other, self.type))

    def apply(self, kind: type[Operation], *others: Scalar | float) -> Scalar:
        return self._emit(kind(self.value, *(self.like(other).value for other in others)))

    def cast(self, kind: type[arith.CastOp], type: Type) -> Scalar:
        return self._emit(kind(self.value, type=type))

    def bitcast(self) -> Scalar:
        """A float's bits as an integer, or the reverse."""
        return self.cast(arith.BitcastOp, self._counterpart())

    def convert(self) -> Scalar:
        """An integer's value as a float of the same width, or the reverse."""
        return self.cast(arith.FPToSIOp if self.is_float else arith.SIToFPOp, self._counterpart())

    def _counterpart(self) -> Type:
        return IntegerType(self.width) if self.is_float else {32: F32, 64: F64}[self.width]

    def _emit(self, op: Operation) -> Scalar:
        return Scalar(self.builder, self.builder.emit(op))

    def _compare(self, on_floats: str, on_integers: str, other: Scalar | float) -> Scalar:
        operands = self.value, self.like(other).value
        if self.is_float:
            return self._emit(arith.CmpFOp(on_floats, *operands))
        return self._emit(arith.CmpIOp(on_integers, *operands))

    def __add__(self, other: Scalar | float) -> Scalar:
        return self.apply(arith.AddFOp if self.is_float else arith.AddIOp, other)

    def __sub__(self, other: Scalar | float) -> Scalar:
        return self.apply(arith.SubFOp if self.is_float else arith.SubIOp, other)

    def __mul__(self, other: Scalar | float) -> Scalar:
        return self.apply(arith.MulFOp if self.is_float else arith.MulIOp, other)

    def __truediv__(self, other: Scalar | float) -> Scalar:
        return self.apply(arith.DivFOp, other)

    def __radd__(self, other: float) -> Scalar:
        return self + other

    def __rsub__(self, other: float) -> Scalar:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Scalar:
        return self * other

    def __rtruediv__(self, other: float) -> Scalar:
        return self.like(other) / self

    def __neg__(self) -> Scalar:
        return self.apply(arith.NegFOp)

    def __abs__(self) -> Scalar:
        return self.apply(math.AbsFOp)

    def __and__(self, other: Scalar | int) -> Scalar:
        return self.apply(arith.AndIOp, other)

    def __or__(self, other: Scalar | int) -> Scalar:
        return self.apply(arith.OrIOp, other)

    def __xor__(self, other: Scalar | int) -> Scalar:
        return self.apply(arith.XOrIOp, other)

    def __lshift__(self, other: Scalar | int) -> Scalar:
        return self.apply(arith.ShLIOp, other)

    def __rshift__(self, other: Scalar | int) -> Scalar:
        return self.apply(arith.ShRSIOp, other)

    def shift_right_unsigned(self, other: Scalar | int) -> Scalar:
        return self.apply(arith.ShRUIOp, other)

    def __lt__(self, other: Scalar | float) -> Scalar:
        return self._compare("olt", "slt", other)

    def __gt__(self, other: Scalar | float) -> Scalar:
        return self._compare("ogt", "sgt", other)

    def is_below_unsigned(self, other: Scalar) -> Scalar:
        return self._emit(arith.CmpIOp("ult", self.value, other.value))

    def equals(self, other: Scalar | float) -> Scalar:
        return self._compare("oeq", "eq", other)

    def differs(self, other: Scalar | float) -> Scalar:
        """True too when either is NaN."""
        return self._compare("une", "ne", other)

    def is_nan(self) -> Scalar:
        return self.differs(self)

    # A compare and a select make one x86 instruction, where `maximumf` takes several.

    def at_least(self, bound: float) -> Scalar:
        """NaN stays NaN."""
        limit = self.like(bound)
        return where(self < limit, limit, self)

    def at_most(self, bound: float) -> Scalar:
        """NaN stays NaN."""
        limit = self.like(bound)
        return where(self > limit, limit, self)


def where(condition: Scalar, chosen: Scalar | float, otherwise: Scalar | float) -> Scalar:
    """At least one of the two choices is a `Scalar`, and gives the type."""
    typed = chosen if isinstance(chosen, Scalar) else otherwise
    assert isinstance(typed, Scalar)
    return condition.apply(arith.SelectOp, typed.like(chosen), typed.like(otherwise))


def fma(a: Scalar, b: Scalar | float, c: Scalar | float) -> Scalar:
    """`a * b + c`. Some targets round the product, so no formula may need it exact."""
    return a.apply(math.FmaOp, b, c)


def sqrt(x: Scalar) -> Scalar:
    return x.apply(math.SqrtOp)


def round_even(x: Scalar) -> Scalar:
    return x.apply(math.RoundEvenOp)


def copysign(magnitude: Scalar, sign: Scalar) -> Scalar:
    return magnitude.apply(math.CopySignOp, sign)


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
