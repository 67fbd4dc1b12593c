"""Whether a candidate's result is right."""

import math
from collections.abc import Mapping

import numpy as np

from variform.errors import Error
from variform.runtime.driver import Array

# Bytes after a result, which a kernel must leave alone.
GUARD_BYTES = 256
_GUARD = 0xA5
# Of an element's size plus the mean size. Schedules may reorder sums, and change nothing else.
_TOLERANCES = {"bfloat16": 3e-2, "float16": 4e-3, "float32": 5e-5, "float64": 1e-13}
_WHOLE_MODEL_TOLERANCE = 1e-4


class WrongAnswer(Error):
    pass


def poisoned(array: Array, keep: bool) -> Array:
    """What a result's buffer starts as: `array` if the kernel updates it, or else all wrong."""
    content = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if not keep:
        is_float = array.dtype.kind not in "biu"
        content = np.full_like(content, 0xFF) if is_float else ~content
    return np.concatenate([content, np.full(GUARD_BYTES, _GUARD, np.uint8)])


def compare(data: bytes, expected: Array, may_round: bool = False) -> None:
    """`data` is a result, and the guard bytes after it. `may_round` allows f16 operands."""
    if data[expected.nbytes :] != bytes([_GUARD]) * GUARD_BYTES:
        raise WrongAnswer("it writes past the end of a result")
    actual, expected = np.frombuffer(data, expected.dtype, expected.size), expected.reshape(-1)
    if expected.dtype.kind in "biu":
        is_right = actual.view(np.uint8) == expected.view(np.uint8)
    else:
        tolerance = max(_TOLERANCES[expected.dtype.name], _TOLERANCES["float16"] * may_round)
        wide = "f8" if expected.itemsize == 8 else "f4"
        got, wanted = actual.astype(wide, copy=False), expected.astype(wide, copy=False)
        with np.errstate(all="ignore"):
            size = np.abs(np.nan_to_num(wanted, nan=0, posinf=0, neginf=0))
            is_right = np.abs(got - wanted) <= tolerance * (size + size.sum() / max(size.size, 1))
            if not is_right.all():
                is_right |= (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    if not is_right.all():
        raise WrongAnswer(f"{1 - is_right.mean():.2%} of a result differs from the reference's")


def is_close(actual: Array, expected: Array) -> bool:
    """For a whole model's outputs, in which the rounding of many kernels has added up."""
    if actual.shape != expected.shape or expected.dtype.name not in _TOLERANCES:
        return actual.shape == expected.shape and actual.tobytes() == expected.tobytes()
    got, wanted = actual.astype("f8"), expected.astype("f8")
    finite = np.isfinite(wanted)
    if not np.array_equal(got[~finite], wanted[~finite], equal_nan=True):
        return False
    error, size = np.linalg.norm(got[finite] - wanted[finite]), np.linalg.norm(wanted[finite])
    return bool(error <= max(_TOLERANCES[expected.dtype.name], _WHOLE_MODEL_TOLERANCE) * size)


def relative_error(actual: Array, expected: Array) -> float:
    """Infinite unless NaNs and infinities are in the same places."""
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
        return math.inf
    scale = np.abs(expected[finite]).max(initial=0.0) or 1.0
    difference = np.linalg.norm((actual[finite] - expected[finite]) / scale)
    return float(difference / (np.linalg.norm(expected[finite] / scale) or 1.0))


def output_errors(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> dict[str, float]:
    return {
        name: relative_error(actual[name], each) if actual[name].shape == each.shape else math.inf
        for name, each in expected.items()
    }
