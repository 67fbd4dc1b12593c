"""The exact floating-point remainder, with no loop."""

import math

from variform.transforms.math.scalar import Scalar, copysign, round_even, where


def _mantissa_and_exponent(a: Scalar) -> tuple[Scalar, Scalar]:
    bits = a.bitcast()
    exponent = (bits >> a.fraction_bits).at_least(1)
    return bits - ((exponent - 1) << a.fraction_bits), exponent


def remf(x: Scalar, y: Scalar) -> Scalar:
    """With |x| = n 2^d and |y| = m in units of y's last place, this is n (2^d mod m) mod m."""
    n, x_exponent = _mantissa_and_exponent(abs(x))
    m, y_exponent = _mantissa_and_exponent(abs(y))
    m = m.at_least(1)
    d = x_exponent - y_exponent
    reciprocal = 1 / m.convert()

    def reduce(wrapped: Scalar, estimate: Scalar) -> Scalar:
        """Subtracts about the nearest multiple of m. The result is small, so overflow cancels."""
        return wrapped - round_even(estimate * reciprocal).convert() * m

    def multiply(a: Scalar, b: Scalar, shift: Scalar | None = None) -> Scalar:
        rough = reduce(a * b, a.convert() * b.convert())
        if shift is not None:
            rough <<= shift
        return reduce(rough, rough.convert())

    power = m.like(1)
    for bit in reversed(range((2 * x.exponent_bias).bit_length())):
        power = multiply(power, power, shift=(d >> bit) & 1)
    residue = multiply(n, power)
    units = where(residue < 0, residue + m, residue).convert()
    magnitude = units * 2.0**-x.fraction_bits * (y_exponent << x.fraction_bits).bitcast()

    result = where(abs(x) < abs(y), x, copysign(magnitude, x))
    return where((abs(x) < math.inf) & (abs(y) > 0), result, math.nan)
