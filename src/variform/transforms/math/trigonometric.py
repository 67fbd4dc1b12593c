"""Trigonometric functions and their inverses."""

import math

from variform.transforms.math import coefficients
from variform.transforms.math.extended import PI, Extended, split_constant
from variform.transforms.math.scalar import (
    Scalar,
    copysign,
    fma,
    odd_series,
    polynomial,
    sqrt,
    where,
)


def _two_over_pi_words(a: Scalar) -> list[Scalar]:
    """Three words of 2 / pi, without the leading bits that add only whole turns to `a`."""
    width, bias = a.width, a.exponent_bias
    position = ((a.bitcast() >> a.fraction_bits) - (bias - 1)).at_least(0)

    def word(index: int) -> int:
        last_place = (index + 1) * width - a.fraction_bits - 3
        return coefficients.TWO_OVER_PI >> (coefficients.TWO_OVER_PI_BITS - last_place)

    words = [position.like(word(offset)) for offset in range(4)]
    for index in range(1, bias // width + 2):
        is_reached = position > index * width - 1
        words = [where(is_reached, word(index + i), old) for i, old in enumerate(words)]
    shift = position & (width - 1)
    rest = (width - 1) - shift
    return [
        (words[i] << shift) | words[i + 1].shift_right_unsigned(1).shift_right_unsigned(rest)
        for i in range(3)
    ]


def _half_words(word: Scalar) -> tuple[Scalar, Scalar]:
    half = word.width // 2
    return word.shift_right_unsigned(half), word & ((1 << half) - 1)


def _high_product(a: Scalar, b: Scalar) -> Scalar:
    """The upper word of an unsigned product."""
    (a_high, a_low), (b_high, b_low) = _half_words(a), _half_words(b)
    half = a.width // 2
    carry, middle = _half_words(a_high * b_low + (a_low * b_low).shift_right_unsigned(half))
    return a_high * b_high + carry + (a_low * b_high + middle).shift_right_unsigned(half)


def _quarter_turns(a: Scalar) -> tuple[Scalar, Scalar]:
    """Writes `a >= 0` as `q * pi / 2 + r`, and gives the last two bits of q, and r.

    This is Payne and Hanek's reduction, in fixed point, so it holds for every finite float.
    """
    width, half = a.width, a.width // 2
    mantissa = (a.bitcast() & ((1 << a.fraction_bits) - 1)) | (1 << a.fraction_bits)
    first, second, third = _two_over_pi_words(a)
    partial = mantissa * second
    low = partial + _high_product(mantissa, third)
    high = mantissa * first + _high_product(mantissa, second)
    high = where(low.is_below_unsigned(partial), high + 1, high)

    quadrant = (high + (1 << (width - 3))).shift_right_unsigned(width - 2)
    high -= quadrant << (width - 2)
    pieces = [high >> half, high & ((1 << half) - 1), *_half_words(low)]
    terms = [piece.convert() * 2.0 ** (2 - half * i) for i, piece in enumerate(pieces, 1)]
    turns = Extended.sum(terms[0], terms[1])
    for term in terms[2:]:
        total = Extended.sum(turns.high, term)
        turns = Extended(total.high, total.low + turns.low)
    pi_high, pi_low = split_constant(PI / 2, a)
    r = fma(turns.high, pi_high, fma(turns.high, pi_low, turns.low * pi_high))

    is_small = a < math.pi / 4
    return where(is_small, 0, quadrant), where(is_small, a, where(a < math.inf, r, math.nan))


def _sine_and_cosine(r: Scalar) -> tuple[Scalar, Scalar]:
    square = r * r
    return odd_series(r, coefficients.SIN), fma(polynomial(square, coefficients.COS), square, 1)


def _sine_in_quadrant(quadrant: Scalar, r: Scalar) -> Scalar:
    sine, cosine = _sine_and_cosine(r)
    unsigned = where((quadrant & 1).equals(0), sine, cosine)
    return where((quadrant & 2).equals(0), unsigned, -unsigned)


def sin(x: Scalar) -> Scalar:
    return _sine_in_quadrant(*_quarter_turns(abs(x))) * copysign(x.like(1), x)


def cos(x: Scalar) -> Scalar:
    quadrant, r = _quarter_turns(abs(x))
    return _sine_in_quadrant(quadrant + 1, r)


def tan(x: Scalar) -> Scalar:
    quadrant, r = _quarter_turns(abs(x))
    sine, cosine = _sine_and_cosine(r)
    is_even = (quadrant & 1).equals(0)
    return where(is_even, sine, -cosine) / where(is_even, cosine, sine) * copysign(x.like(1), x)


def _complement(angle: Scalar, quarter_turns: int = 1) -> Scalar:
    high, low = split_constant(quarter_turns * PI / 2, angle)
    return high - (angle - low)


def _folded_asin(a: Scalar) -> tuple[Scalar, Scalar]:
    """Whether `a > 1/2`, and then half of acos(a), or else asin(a)."""
    is_large = a > 0.5
    return is_large, odd_series(where(is_large, sqrt(fma(a, -0.5, 0.5)), a), coefficients.ASIN)


def asin(x: Scalar) -> Scalar:
    is_large, angle = _folded_asin(abs(x))
    return copysign(where(is_large, _complement(2 * angle), angle), x)


def acos(x: Scalar) -> Scalar:
    is_large, angle = _folded_asin(abs(x))
    far = where(x < 0, _complement(2 * angle, quarter_turns=2), 2 * angle)
    return where(is_large, far, _complement(copysign(angle, x)))


def atan(x: Scalar) -> Scalar:
    a = abs(x)
    is_large = a > 1
    angle = odd_series(where(is_large, 1 / a, a), coefficients.ATAN)
    return copysign(where(is_large, _complement(angle), angle), x)
