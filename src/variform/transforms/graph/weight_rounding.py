"""Rounding a matrix of weights, with a row for each output channel, to a few bits."""

from typing import NamedTuple

import numpy as np

from variform.builder.blockwise import LEAST_SCALE, RUN
from variform.dialects.arith import Array
from variform.ir.types import BF16, dtype_of

NIBBLE_ZERO, BYTE_ZERO = 8, 128
# A block's weight of the greatest size is tried at each of these steps.
_EXTREME_STEPS = (-8.0, -7.0, -7.5, -8.6)
_ELEMENTS_AT_ONCE = 1 << 17
# A column is quiet if it varies by less than this share of the usual.
_QUIET, _SAMPLED_ROWS = 1 / 8, 4096


class Levelled(NamedTuple):
    """`matrix * spreads + means` is the original. The last two have an element for each column."""

    matrix: Array
    spreads: Array
    means: Array


def levelled(vocabulary: Array) -> Levelled | None:
    """Stretches the columns that hardly vary, if there are any, to the others' spread.

    Training leaves a column so when it meets huge inputs. Those then shrink to match.
    """
    some = np.ascontiguousarray(vocabulary[:: -(-len(vocabulary) // _SAMPLED_ROWS)], np.float64)
    deviations = some.std(0)
    usual = np.median(deviations)
    if deviations.min() >= _QUIET * usual:
        return None
    means = some.mean(0).astype(np.float32)
    centered = vocabulary - means
    # A stretched column mustn't outgrow the largest weights, even in a row that wasn't sampled.
    reach = np.abs(centered).max(0)
    spreads = np.maximum(deviations / usual, reach / np.median(reach)).clip(1e-3, 1)
    spreads = spreads.astype(np.float32)
    return Levelled(centered / spreads, spreads, means)


def to_bytes(matrix: Array, in_pairs: bool = True) -> tuple[Array, Array]:
    """Signed codes, and a scale for each row.

    `in_pairs`, neighbours must also sum to a byte. That costs about half a bit, and lets CPUs
    without a dot instruction multiply them together.
    """
    pairs = matrix[:, : matrix.shape[1] - 1 : 2] + matrix[:, 1::2]
    largest = np.maximum(np.abs(matrix).max(1), np.abs(pairs).max(1, initial=0) * in_pairs)
    scales = np.maximum(largest / 127, np.float32(LEAST_SCALE))
    return np.rint(matrix / scales[:, None]).astype(np.int8), scales


def to_byte_runs(matrix: Array) -> tuple[Array, Array]:
    """Codes from 1 to 255, and a bf16 scale for each run of a row."""
    runs = matrix.reshape(len(matrix), -1, RUN)
    # Rounding the scale mustn't push a code out of range.
    scales = np.maximum(np.abs(runs).max(2) / 126.5, LEAST_SCALE).astype(dtype_of(BF16))
    codes = np.rint(runs / scales.astype(np.float32)[..., None]) + BYTE_ZERO
    return codes.astype(np.uint8).reshape(matrix.shape), scales


def to_nibbles(matrix: Array, moments: Array | None = None) -> tuple[Array, Array]:
    """Codes from 0 to 15, and for each run of a row the bf16 scale that errs least.

    `moments` has, for each span of the columns, the mean products of the inputs that meet them.
    """
    if moments is not None:
        spans = map(_steered, np.split(matrix, len(moments), 1), moments)
        codes, scales = (np.concatenate(each, 1) for each in zip(*spans, strict=True))
        return codes, scales
    runs = matrix.reshape(-1, RUN)
    step = _ELEMENTS_AT_ONCE // RUN
    parts = [_best_nibbles(runs[at : at + step]) for at in range(0, len(runs), step)]
    codes, scales = (
        np.concatenate(each).reshape(len(matrix), -1) for each in zip(*parts, strict=True)
    )
    return codes, scales


def _steered(matrix: Array, moments: Array) -> tuple[Array, Array]:
    """GPTQ: rounds one column at a time, and has the later ones make up for its error."""
    upper = np.linalg.cholesky(np.linalg.inv(moments.astype(np.float64))).T
    shares = (upper / upper.diagonal()[:, None]).astype(np.float32)
    columns, codes, scales = matrix.T.copy(), np.empty(matrix.shape[::-1], np.uint8), []
    for start in range(0, len(columns), RUN):
        end, errors = start + RUN, np.empty((RUN, len(matrix)), np.float32)
        scales.append(_best_nibbles(columns[start:end].T)[1])
        step = scales[-1][:, 0].astype(np.float32)
        for done, at in enumerate(range(start, end)):
            column = columns[at] - shares[start:at, at] @ errors[:done]
            steps = _steps(column / step)
            codes[at], errors[done] = steps + NIBBLE_ZERO, column - steps * step
        columns[end:] -= shares[start:end, end:].T @ errors
    return codes.T, np.concatenate(scales, 1)


def _steps(multiples: Array) -> Array:
    return np.rint(multiples).clip(-NIBBLE_ZERO, NIBBLE_ZERO - 1)


def _best_nibbles(runs: Array) -> tuple[Array, Array]:
    extreme = np.take_along_axis(runs, np.abs(runs).argmax(1)[:, None], 1)
    unit = np.where(np.abs(extreme) < LEAST_SCALE, np.float32(1), extreme)
    relative = runs / unit
    fits, gains = [], []
    for tried in (_steps(relative * step) for step in _EXTREME_STEPS):
        overlap, energy = (np.einsum("ij,ij->i", tried, other) for other in (relative, tried))
        fits.append(np.where(energy > 0, overlap / np.maximum(energy, 1), 1))
        gains.append(fits[-1] * overlap)
    scales = (np.choose(np.argmax(gains, 0), fits)[:, None] * unit).astype(dtype_of(BF16))
    return (_steps(runs / scales.astype(np.float32)) + NIBBLE_ZERO).astype(np.uint8), scales
