"""Numbers of twice a float's precision, held as the sum of two floats (Dekker's method)."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from variform.transforms.math.scalar import Scalar, fma

LN2 = Fraction("0.6931471805599453094172321214581765680755")
PI = Fraction("3.1415926535897932384626433832795028841972")


def split_constant(value: Fraction, like: Scalar) -> tuple[float, float]:
    """The nearest float of a type, and what that leaves over."""
    high = float(like.dtype.type(float(value)))
    return high, float(value - Fraction(high))


@dataclass(frozen=True)
class Extended:
    high: Scalar
    low: Scalar

    @staticmethod
    def constant(value: Fraction, like: Scalar) -> Extended:
        return Extended(*map(like.like, split_constant(value, like)))

    @staticmethod
    def sum(larger: Scalar, smaller: Scalar) -> Extended:
        """Exact if `larger` is zero or has the larger exponent."""
        high = larger + smaller
        return Extended(high, (larger - high) + smaller)

    @staticmethod
    def product(a: Scalar, b: Scalar) -> Extended:
        """From products of halves, which are exact with or without a fused multiply-add."""
        (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
        high = a * b
        low = fma(a_low, b_high, fma(a_high, b_low, fma(a_high, b_high, -high)))
        return Extended(high, fma(a_low, b_low, low))

    def __add__(self, smaller: Extended) -> Extended:
        total = Extended.sum(self.high, smaller.high)
        return Extended(total.high, total.low + (self.low + smaller.low))

    def __mul__(self, other: Extended | Scalar) -> Extended:
        if isinstance(other, Scalar):
            product = Extended.product(self.high, other)
            return Extended(product.high, fma(self.low, other, product.low))
        partial = self * other.high
        return Extended(partial.high, fma(self.high, other.low, partial.low))


def _halves(x: Scalar) -> tuple[Scalar, Scalar]:
    high = (x.bitcast() & -(1 << (x.fraction_bits + 2) // 2)).bitcast()
    return high, x - high
