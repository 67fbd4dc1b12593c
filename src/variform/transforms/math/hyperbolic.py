"""Hyperbolic functions and their inverses."""

import math

from variform.transforms.math.exponential import exp, log1p, moderate_expm1
from variform.transforms.math.scalar import Scalar, copysign, fma, sqrt, where


def _saturation(x: Scalar) -> float:
    """From here on, exp(-x) is lost beside exp(x)."""
    return x.fraction_bits / 2


def tanh(x: Scalar) -> Scalar:
    grown = moderate_expm1(2 * abs(x).at_most(_saturation(x)))
    return copysign(grown / (grown + 2), x)


def sinh(x: Scalar) -> Scalar:
    a = abs(x)
    grown = moderate_expm1(a)
    moderate = 0.5 * (grown + grown / (grown + 1))
    return copysign(where(a < _saturation(x), moderate, exp(a, halved=True)), x)


def cosh(x: Scalar) -> Scalar:
    half = exp(abs(x), halved=True)
    return half + 0.25 / half


def _log_of_sum(x: Scalar, excess: Scalar) -> Scalar:
    """`log(x + sqrt(x^2 ± 1))`, given that sum less 1, which overflows for a huge x."""
    is_huge = x > 2.0 ** (x.fraction_bits + 2)
    logarithm = log1p(where(is_huge, x, excess))
    return where(is_huge, logarithm + math.log(2), logarithm)


def asinh(x: Scalar) -> Scalar:
    a = abs(x)
    return copysign(_log_of_sum(a, a + a * a / (1 + sqrt(fma(a, a, 1)))), x)


def acosh(x: Scalar) -> Scalar:
    t = x - 1
    return where(t < 0, math.nan, _log_of_sum(x, t + sqrt(fma(t, t, t + t))))


def atanh(x: Scalar) -> Scalar:
    a = abs(x)
    return copysign(where(a > 1, math.nan, 0.5 * log1p((a + a) / (1 - a))), x)
