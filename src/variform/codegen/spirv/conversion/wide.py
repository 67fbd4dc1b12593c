"""Exact 64-bit integers in two words, for targets without Int64."""

from __future__ import annotations

from typing import Self

from variform.codegen.spirv.conversion.terms import Term
from variform.dialects.spirv import arithmetic as alu
from variform.ir.interning import Type
from variform.ir.types import F32, I32

_WORD = 2.0**32


class Wide(Term):
    """A vector of a low and a high word that behaves as one integer."""

    @staticmethod
    def of(low: Term, high: Term) -> Wide:
        return Wide(low.code, low.code.vector([low, high]).value)

    @staticmethod
    def truncating(real: Term) -> Wide:
        """A float's integer part. Each step is exact."""
        magnitude = real.apply(alu.FAbsOp).apply(alu.TruncOp)
        high = (magnitude * (1 / _WORD)).apply(alu.FloorOp)
        words = (part.convert(alu.ConvertFToUOp, I32) for part in (magnitude - high * _WORD, high))
        return Wide.of(*words).negated_if(real.less(0))

    @property
    def bits(self) -> int:
        return 64

    @property
    def known(self) -> int | None:
        return None

    def like(self, other: Term | float) -> Self:
        if not isinstance(other, Term):
            other = self.code.constant([int(other), int(other) >> 32], self.type)
        return type(self)(self.code, other.value)

    def _words_with(self, other: Term | float) -> list[Term]:
        return self.lanes() + self.like(other).lanes()

    def __add__(self, other: Term | float) -> Wide:
        low, high, other_low, other_high = self._words_with(other)
        total = low + other_low
        return Wide.of(total, high + other_high + total.less_unsigned(low).as_number())

    def __sub__(self, other: Term | float) -> Wide:
        low, high, other_low, other_high = self._words_with(other)
        borrow = low.less_unsigned(other_low).as_number()
        return Wide.of(low - other_low, high - other_high - borrow)

    def __mul__(self, other: Term | float) -> Wide:
        low, high, other_low, other_high = self._words_with(other)
        upper = _high_product(low, other_low) + low * other_high + high * other_low
        return Wide.of(low * other_low, upper)

    def __truediv__(self, other: Term | float) -> Wide:
        divisor = self.like(other)
        negative, negative_divisor = self.less(0), divisor.less(0)
        quotient = self.negated_if(negative).divide_unsigned(divisor.negated_if(negative_divisor))
        return quotient.negated_if(negative ^ negative_divisor)

    def __and__(self, other: Term | int) -> Wide:
        return self.like(super().__and__(other))

    def __or__(self, other: Term | int) -> Wide:
        return self.like(super().__or__(other))

    def __xor__(self, other: Term | int) -> Wide:
        return self.like(super().__xor__(other))

    def negated_if(self, condition: Term) -> Wide:
        return self.like(condition.choose(-self, self))

    def _shift_count(self, count: Term | int) -> tuple[Term, Term, Term]:
        """The count within a word, 31 less that, and whether the shift stays within a word."""
        whole = self.like(count).lane(0)
        return whole & 31, ~whole & 31, (whole & 32).equals(0)

    def __lshift__(self, count: Term | int) -> Wide:
        low, high = self.lanes()
        bits, rest, is_short = self._shift_count(count)
        # Two shifts, since one by 32 is undefined.
        upper = high << bits | low.shift_right_unsigned(1).shift_right_unsigned(rest)
        return Wide.of(is_short.choose(low << bits, 0), is_short.choose(upper, low << bits))

    def _shift_right(self, count: Term | int, signed: bool) -> Wide:
        low, high = self.lanes()
        bits, rest, is_short = self._shift_count(count)
        upper = high >> bits if signed else high.shift_right_unsigned(bits)
        lower = low.shift_right_unsigned(bits) | high << 1 << rest
        fill = high >> 31 if signed else 0
        return Wide.of(is_short.choose(lower, upper), is_short.choose(upper, fill))

    def __rshift__(self, count: Term | int) -> Wide:
        return self._shift_right(count, signed=True)

    def shift_right_unsigned(self, count: Term | int) -> Wide:
        return self._shift_right(count, signed=False)

    def divide_unsigned(self, other: Term | int) -> Wide:
        """Long division. The quotient's bits enter the dividend as its own leave."""

        def step(state: list[Term]) -> list[Term]:
            dividend, remainder = (Wide(term.code, term.value) for term in state)
            top_bit = Wide.of(dividend.less(0).as_number(), dividend.code.constant(0))
            doubled = (remainder + remainder) | top_bit
            fits = remainder.less(0) | ~doubled.less_unsigned(other)
            shifted = dividend + dividend
            return [fits.choose(shifted | 1, shifted), fits.choose(doubled - other, doubled)]

        return self.like(self.code.repeat(self.code.constant(64), [self, self.like(0)], step)[0])

    def equals(self, other: Term | float) -> Term:
        low, high, other_low, other_high = self._words_with(other)
        return low.equals(other_low) & high.equals(other_high)

    def less(self, other: Term | float) -> Term:
        low, high, other_low, other_high = self._words_with(other)
        return high.equals(other_high).choose(low.less_unsigned(other_low), high.less(other_high))

    def less_unsigned(self, other: Term | int) -> Term:
        low, high, other_low, other_high = self._words_with(other)
        by_high = high.less_unsigned(other_high)
        return high.equals(other_high).choose(low.less_unsigned(other_low), by_high)

    def to_float(self, type: Type, signed: bool) -> Term:
        """Rounds once, to nearest."""
        if signed:
            negative = self.less(0)
            magnitude = self.negated_if(negative).to_float(type, signed=False)
            return negative.choose(-magnitude, magnitude)
        low, high = self.lanes()
        if type is not F32:
            upper, lower = (word.convert(alu.ConvertUToFOp, type) for word in (high, low))
            return upper * _WORD + lower
        # Keep 31 bits. The lowest also stands for all that are dropped, which settles a tie.
        excess = high.equals(0).choose(low.shift_right_unsigned(31), high.apply(alu.FindUMsbOp) + 2)
        count = Wide.of(excess, self.code.constant(0))
        kept = self.shift_right_unsigned(count)
        sticky = (~(kept << count).equals(self)).as_number()
        scale = (excess + 127 << 23).bitcast(F32)
        return (kept.lane(0) | sticky).convert(alu.ConvertSToFOp, F32) * scale


def _high_product(lhs: Term, rhs: Term) -> Term:
    """The upper word of an unsigned product, from halves."""
    lhs_low, lhs_high = lhs & 0xFFFF, lhs.shift_right_unsigned(16)
    rhs_low, rhs_high = rhs & 0xFFFF, rhs.shift_right_unsigned(16)
    first = lhs_high * rhs_low + (lhs_low * rhs_low).shift_right_unsigned(16)
    second = lhs_low * rhs_high + (first & 0xFFFF)
    return lhs_high * rhs_high + first.shift_right_unsigned(16) + second.shift_right_unsigned(16)
