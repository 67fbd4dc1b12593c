"""Special functions that the math dialect lacks. They are good to `float64`'s precision."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from variform.builder import Scalar, Tensor
from variform.dialects import math
from variform.frontends.pytorch.aten.calls import AtenTable, Call
from variform.frontends.pytorch.aten.elementwise import compute

ATEN = AtenTable()

_ROOT_PI = float(np.sqrt(np.pi))
# The Bernoulli numbers B2, B4, ..., and the argument from which their series have converged.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_ASYMPTOTIC = 10


def _polynomial(x: Scalar, coefficients: list[float]) -> Scalar:
    return reduce(lambda total, each: total * x + each, coefficients[::-1], x.like(0))


def _scaled_tail(x: Scalar) -> tuple[Scalar, Scalar]:
    """Whether `1 - erf(x)` cancels, and there `erfc(x) * exp(x * x)`, by Laplace's fraction."""
    start, terms = (1.5, 96) if x.dtype.itemsize == 8 else (1.25, 32)
    far = x.maximum(start)

    def deepen(step: Scalar, tail: Scalar) -> list[Scalar]:
        return [far + (terms - step.astype(x.dtype)) / (tail * 2)]

    return x > start, 1 / (x.body.loop(0, terms, [far], deepen)[0] * _ROOT_PI)


def _erfc(x: Scalar) -> Scalar:
    is_far, scaled = _scaled_tail(x)
    return is_far.select(scaled * (-x * x).exp(), 1 - x.call(math.ErfOp))


def _erfcx(x: Scalar) -> Scalar:
    is_far, scaled = _scaled_tail(x)
    return is_far.select(scaled, (1 - x.call(math.ErfOp)) * (x * x).exp())


def _erfinv(x: Scalar) -> Scalar:
    """Halley's method, from Winitzki's estimate."""
    size = abs(x)
    log = (size < 0.5).select((-size * size).call(math.Log1pOp), ((1 - size) * (1 + size)).log())
    middle = log / 2 + 2 / (np.pi * 0.147)
    root = ((middle * middle - log / 0.147).sqrt() - middle).maximum(0).sqrt()

    def improve(_: Scalar, root: Scalar) -> list[Scalar]:
        excess = (size < 0.5).select(root.call(math.ErfOp) - size, 1 - size - _erfc(root))
        step = excess * (root * root).exp() * (_ROOT_PI / 2)
        return [root - step / (root * step + 1)]

    (root,) = x.body.loop(0, 3, [root], improve)
    return size.equals(1).select(np.inf, root).call(math.CopySignOp, x)


def _shifted(x: Scalar, start: float, gather: Callable[..., Scalar]) -> tuple[Scalar, Scalar]:
    """A positive number raised in steps of 1 to where the series hold, and the steps' total."""
    total = x.like(start)
    for _ in range(_ASYMPTOTIC):
        is_small = x < _ASYMPTOTIC
        x, total = is_small.select(x + 1, x), is_small.select(gather(total, x), total)
    return x, total


def _lgamma(x: Scalar) -> Scalar:
    z, factors = _shifted((x < 0).select(1 - x, abs(x)), 1, Scalar.__mul__)
    terms = [b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1)]
    series = _polynomial(1 / (z * z), terms) / z + float(np.log(2 * np.pi) / 2)
    positive = (z - 0.5) * z.log() - z + series - factors.log()
    sine = abs(((x - x.round()) * np.pi).call(math.SinOp))
    result = (x < 0).select((np.pi / sine).log() - positive, positive)
    return abs(x).equals(np.inf).select(np.inf, (x.equals(1) | x.equals(2)).select(0, result))


def _digamma(x: Scalar) -> Scalar:
    z, steps = _shifted((x < 0).select(1 - x, x), 0, lambda total, z: total + 1 / z)
    terms = [0, *(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    positive = z.log() - 0.5 / z - _polynomial(1 / (z * z), terms) - steps
    reflected = positive - np.pi / ((x - x.round()) * np.pi).call(math.TanOp)
    return (x < 0).select(x.equals(x.round()).select(np.nan, reflected), positive)


_FUNCTIONS = {
    "digamma": _digamma,
    "erfc": _erfc,
    "erfinv": _erfinv,
    "lgamma": _lgamma,
    "special_erfcx": _erfcx,
}


@ATEN.define(*_FUNCTIONS)
def special_function(call: Call, x: Tensor) -> Tensor:
    return compute(call, _FUNCTIONS[call.name], x)
