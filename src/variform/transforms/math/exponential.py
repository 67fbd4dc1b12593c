"""Exponentials and logarithms."""

import math
from fractions import Fraction

from variform.dialects import nn
from variform.transforms.math import coefficients
from variform.transforms.math.extended import LN2, Extended
from variform.transforms.math.scalar import Scalar, fma, polynomial, where


def _ln2_parts(like: Scalar) -> tuple[float, float]:
    """The first part is short enough that its product with any exponent is exact."""
    unit = 2 ** (like.fraction_bits - like.exponent_bias.bit_length() - 1)
    high = Fraction(round(LN2 * unit), unit)
    return float(high), float(LN2 - high)


def _reduce(x: Scalar, step: int, offset: int = 0) -> tuple[Scalar, Scalar]:
    """Writes x as `n * step * log 2 + r` with r near zero, and gives `2^(n + offset)` and r."""
    # Adding this rounds to an integer, and leaves the biased exponent in the lowest bits.
    shifter = 1.5 * 2**x.fraction_bits + x.exponent_bias + offset
    shifted = fma(x, 1 / (step * math.log(2)), shifter)
    n = shifted - shifter
    high, low = _ln2_parts(x)
    power = (shifted.bitcast() << x.fraction_bits).bitcast()
    return power, fma(n, -step * low, fma(n, -step * high, x))


def exp(x: Scalar, correction: Scalar | None = None, halved: bool = False) -> Scalar:
    """`exp(x + correction)`, or half of it, for a correction far smaller than 1."""
    # Scaling twice by the root of 4^n reaches the denormals and infinity. At the lower limit the
    # root is exactly 0, which spares masked softmax inputs the slow path for underflow.
    limit = 2 * math.log(2) * x.exponent_bias
    root, r = _reduce(x.at_least(-limit).at_most(limit), step=2)
    if correction is not None:
        r += correction
    near_one = fma(polynomial(r, coefficients.EXP), r, 1)
    return near_one * root * (root * 0.5 if halved else root)


def exp_by_scaling(x: Scalar) -> Scalar:
    """A shorter `exp` in `f32`, for a target that has an instruction for `nn.scale`."""
    bounded, shifter = x.at_most(128), 1.5 * 2**x.fraction_bits
    n = fma(bounded, 1 / math.log(2), shifter) - shifter
    high, low = _ln2_parts(x)
    r = fma(n, -low, fma(n, -high, bounded))
    near_one = fma(fma(polynomial(r, coefficients.EXPM1), r, 1), r, 1)
    # The select becomes the instruction's mask, so these lanes take no slow path for underflow.
    return where(x < -104, 0, near_one.call(nn.ScaleOp, n))


def moderate_expm1(x: Scalar, offset: int = 0) -> Scalar:
    """`2^offset * (exp(x) - 1)`, where that is far from overflow and underflow."""
    power, r = _reduce(x, step=1, offset=offset)
    return fma(fma(polynomial(r, coefficients.EXPM1), r * r, r), power, power - 2.0**offset)


def expm1(x: Scalar) -> Scalar:
    overflow = math.log(2) * (x.exponent_bias + 1.25)
    half = moderate_expm1(x.at_least(-x.fraction_bits).at_most(overflow), offset=-1)
    return where(abs(x) < 2.0 ** -(x.fraction_bits + 2), x, half + half)


def _decompose(x: Scalar) -> tuple[Scalar, Scalar]:
    """Writes a positive x as `2^e * (1 + f)` with f near zero, and gives e and f."""
    bits = x.fraction_bits
    is_denormal = x < 2.0 ** (1 - x.exponent_bias)
    normal = where(is_denormal, x * 2.0**bits, x).bitcast()
    root_half = ((x.exponent_bias - 2) << bits) + round(math.sqrt(2) * 2**bits)
    exponent = (normal - root_half) >> bits
    e = exponent.convert()
    return where(is_denormal, e - bits, e), (normal - (exponent << bits)).bitcast() - 1


def log(x: Scalar, correction: Scalar | None = None) -> Scalar:
    """`log(x) + correction`, for a correction far smaller than 1."""
    e, f = _decompose(x)
    high, low = _ln2_parts(x)
    small = e * low if correction is None else fma(e, low, correction)
    ordinary = fma(e, high, f + fma(polynomial(f, coefficients.LOG), f * f, small))
    special = where(x < 0, math.nan, where(x.equals(0), -math.inf, x))
    return where((x > 0) & (x < math.inf), ordinary, special)


def log1p(x: Scalar) -> Scalar:
    rounded = 1 + x
    lost = x - (rounded - 1)
    return where(rounded.equals(1), x, log(rounded, lost / rounded))


def extended_log(x: Scalar) -> Extended:
    """The logarithm of a positive, finite x, with as many extra bits as an exponent has."""
    e, f = _decompose(x)
    # log(1 + f) = 2 atanh(s), where s = f / (2 + f).
    divisor = Extended.sum(x.like(2), f)
    quotient = f / divisor.high
    back = divisor * quotient
    s = Extended(quotient, ((f - back.high) - back.low) / divisor.high)
    square = s * s
    third = Extended.constant(Fraction(1, 3), x)
    rest = fma(polynomial(square.high, coefficients.ATANH), square.high, third.low)
    atanh = s + s * square * Extended.sum(third.high, rest)
    high, low = _ln2_parts(x)
    whole = Extended.sum(e * high, e * low)
    return whole + Extended(atanh.high * 2, atanh.low * 2)
