"""Powers, with the special cases of C's `pow`."""

import math

from variform.ir.attributes import FloatAttr
from variform.ir.traits import constant_of
from variform.transforms.math.exponential import exp, extended_log
from variform.transforms.math.scalar import Scalar, copysign, round_even, sqrt, where

# Longer products would round more often than the error bound allows.
_PRODUCT_EXPONENTS = (-2, -1, 1, 2, 3, 4)


def rsqrt(x: Scalar) -> Scalar:
    return 1 / sqrt(x)


def powf(x: Scalar, y: Scalar) -> Scalar:
    known = constant_of(y.value)
    if isinstance(known, FloatAttr):
        if known.value in _PRODUCT_EXPONENTS:
            return _product(x if known.value > 0 else 1 / x, abs(int(known.value)))
        if abs(known.value) == 0.5:
            root = where(x.equals(-math.inf), math.inf, abs(sqrt(x)))
            return root if known.value > 0 else 1 / root
    return _general_power(x, y)


def _product(x: Scalar, count: int) -> Scalar:
    if count == 1:
        return x
    even = _product(x * x, count // 2)
    return even * x if count % 2 else even


def _is_integer(x: Scalar) -> Scalar:
    return round_even(x).equals(x)


def _general_power(x: Scalar, y: Scalar) -> Scalar:
    a = abs(x)
    # Past this, every base but 1 overflows or underflows.
    limit = 4.0**x.fraction_bits
    logarithm = extended_log(a) * y.at_least(-limit).at_most(limit)
    is_in_range = abs(logarithm.high) < x.exponent_bias
    magnitude = exp(logarithm.high, where(is_in_range, logarithm.low, 0))

    extreme = where((a < 1) ^ (y < 0), x.like(0), math.inf)
    magnitude = where(a.equals(0) | a.equals(math.inf), extreme, magnitude)
    is_odd = _is_integer(y) & round_even(0.5 * y).differs(0.5 * y)
    is_complex = (x < 0) & (x > -math.inf) & round_even(y).differs(y)
    result = where(is_odd, copysign(magnitude, x), magnitude)
    result = where(is_complex | x.is_nan() | y.is_nan(), math.nan, result)
    return where(x.equals(1) | y.equals(0), 1, result)
