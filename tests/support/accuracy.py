"""Inputs, true values and error bounds for the math functions."""

import math

import mpmath
import numpy as np

from variform.dialects import arith, nn
from variform.dialects import math as ops
from variform.ir.core import Block
from variform.ir.types import F64

# The largest error, in units in the last place. docs/internals/math.md states the same.
ULP_BOUNDS = {
    ops.ExpOp: 2.5,
    ops.ExpM1Op: 2.5,
    ops.LogOp: 2,
    ops.Log1pOp: 2,
    ops.RsqrtOp: 1.5,
    ops.ErfOp: 1.5,
    ops.SinOp: 3,
    ops.CosOp: 3,
    ops.TanOp: 5,
    ops.AsinOp: 3,
    ops.AcosOp: 2,
    ops.AtanOp: 3,
    ops.SinhOp: 3,
    ops.CoshOp: 3,
    ops.TanhOp: 3,
    ops.AsinhOp: 3,
    ops.AcoshOp: 3,
    ops.AtanhOp: 3,
    ops.PowFOp: 4,
    arith.RemFOp: 0,
}
GELU_BOUND = 6


def special_values(dtype):
    info = np.finfo(dtype)
    overflow = np.log(info.max)
    positive = [0, 0.5, 1, 2, 3, 4, 6, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    positive += [overflow, overflow + math.log(2), -np.log(info.smallest_subnormal), 1 / info.eps]
    values = np.array(positive, dtype)
    with np.errstate(all="ignore"):
        values = np.concatenate([values, np.nextafter(values, 0), np.nextafter(values, np.inf)])
    return np.concatenate([values, -values])


def _any_bits(rng, dtype, count):
    return np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)


def unary_inputs(dtype, count):
    rng = np.random.default_rng(0)
    reach = 1.2 * float(np.log(np.finfo(dtype).max))
    # The floats that lie closest to a multiple of pi / 2.
    hardest = 16367173 * 2.0**72 if dtype == np.float32 else 6381956970095103 * 2.0**797
    parts = [
        special_values(dtype),
        _any_bits(rng, dtype, count),
        *(rng.uniform(-limit, limit, count) for limit in (1.2, 7, reach)),
        1 + rng.normal(size=count) * 2.0 ** rng.integers(-50, 0, count),
        rng.integers(1, 10**6, count // 8) * (np.pi / 2),
        [hardest],
    ]
    return np.concatenate([np.asarray(part, dtype) for part in parts])


def binary_inputs(dtype, count):
    rng = np.random.default_rng(0)
    specials = special_values(dtype)
    reach = 1.2 * float(np.log(np.finfo(dtype).max))
    bases = np.exp(rng.normal(size=count) * 2.0 ** rng.integers(-12, 4, count))
    pairs = [
        (np.repeat(specials, specials.size), np.tile(specials, specials.size)),
        (_any_bits(rng, dtype, count), _any_bits(rng, dtype, count)),
        (_any_bits(rng, dtype, count), rng.uniform(-1.2, 1.2, count)),
        (bases, rng.uniform(-reach, reach, count) / np.log(bases)),
        (rng.uniform(-9, 9, count), rng.integers(-40, 40, count)),
    ]
    return [np.concatenate([np.asarray(pair[i], dtype) for pair in pairs]) for i in (0, 1)]


def inputs_for(kind, dtype, count):
    if issubclass(kind, arith.BinaryOp):
        return binary_inputs(dtype, count)
    return [unary_inputs(dtype, count)]


def true_values(kind, operands):
    """The C library's answers in a wider type; it has no wider erf that NumPy reaches."""
    wider = np.float64 if operands[0].dtype == np.float32 else np.longdouble
    with np.errstate(all="ignore"), mpmath.workprec(64):
        truth = kind.function(*(operand.astype(wider) for operand in operands))
        if kind is ops.ErfOp and wider is np.longdouble:
            for i in np.flatnonzero((abs(operands[0]) < 6) & (operands[0] != 0)):
                truth[i] = np.longdouble(mpmath.nstr(mpmath.erf(operands[0][i]), 21))
    return truth


def true_gelu(x, tanh):
    op = nn.GeluOp(Block([F64]).arguments[0], tanh=tanh)
    with np.errstate(all="ignore"):
        return op.evaluate(x.astype(np.float64)).astype(np.longdouble)


def ulp_errors(actual, truth, scale=None):
    """Errors in last places of `scale`, by default the truth. A wrong NaN or sign is infinite."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        beyond = np.ldexp(truth.dtype.type(1), info.maxexp)
        given, wanted = (np.clip(v.astype(truth.dtype), -beyond, beyond) for v in (actual, truth))
        size = np.clip(abs(wanted if scale is None else scale), info.tiny, info.max)
        unit = np.ldexp(truth.dtype.type(1), np.frexp(size)[1] - 1 - info.nmant)
        errors = abs(given - wanted) / unit
    if scale is None:
        errors[np.signbit(actual) != np.signbit(truth)] = np.inf
        errors[np.isinf(truth) & ~np.isinf(actual)] = np.inf
    errors[np.isnan(errors)] = np.inf
    errors[np.isnan(actual) & np.isnan(truth)] = 0
    return errors


def assert_within(bound, errors, operands):
    worst = errors.argmax()
    assert errors[worst] <= bound, f"{errors[worst]} ULP at {[o[worst] for o in operands]}"
