"""The error function and GELU."""

import math

from variform.dialects.nn import GELU_TANH_CUBIC, GELU_TANH_SCALE
from variform.transforms.math import coefficients
from variform.transforms.math.exponential import exp
from variform.transforms.math.hyperbolic import tanh
from variform.transforms.math.scalar import Scalar, copysign, fma, polynomial, where

_ERF_ROUNDS_TO_ONE = {32: 4, 64: 6}


def erf(x: Scalar) -> Scalar:
    a = abs(x).at_most(_ERF_ROUNDS_TO_ONE[x.width])
    near = fma(polynomial(a * a, coefficients.ERF), a, a)
    far = 1 - exp(polynomial(a - 1, coefficients.ERF_TAIL))
    return copysign(where(a < 1, near, far), x)


def gelu(x: Scalar, tanh_form: bool) -> Scalar:
    if x.width == 64:
        if tanh_form:
            return 0.5 * x * (1 + tanh(GELU_TANH_SCALE * fma(GELU_TANH_CUBIC * x * x, x, x)))
        return 0.5 * x * (1 + erf(x * math.sqrt(0.5)))
    # gelu(x) = max(x, 0) - |x| tail(|x|). The tail's fourth root is gentle enough for a short
    # polynomial, so this needs neither an exponential nor a division.
    a = abs(x).at_most(coefficients.GELU_REACH)
    table = coefficients.GELU_TANH if tanh_form else coefficients.GELU
    fourth_root = (coefficients.GELU_REACH - a) * polynomial(a, table)
    root = fourth_root * fourth_root
    # Like the defining formula, this maximum gives NaN for minus infinity.
    return fma(-a, root * root, fma(abs(x), 0.5, 0.5 * x))
