"""Runs the arithmetic of `host_ops` on values of given types.

Integers are Python's, signed except that a true `i1` is 1. An `index` never wraps, so a size that
overflows is refused where it is used. Floats are NumPy scalars.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from variform.errors import LoadError
from variform.host_ops import ARITHMETIC, PREDICATES, Function

_FLOAT_TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


def dtype_named(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except TypeError:
        pass
    try:
        import ml_dtypes
    except ImportError:
        raise LoadError(f"this module has {name} values, which need ml_dtypes installed") from None
    return np.dtype(getattr(ml_dtypes, name))  # type: ignore[no-any-return]


def dtype_of(type: str) -> np.dtype[Any]:
    """How memory holds a scalar type that is spelled as in the IR."""
    if type in _FLOAT_TYPES:
        return dtype_named(_FLOAT_TYPES[type])
    return np.dtype(f"i{max(1, _width(type) // 8)}")


@cache
def reader(type: str) -> Callable[[bytes], Any]:
    dtype = dtype_of(type)
    if type in _FLOAT_TYPES:
        return lambda data: np.frombuffer(data, dtype)[0]
    return lambda data: int.from_bytes(data, "little", signed=True)


def _width(type: str) -> int:
    return 64 if type == "index" else int(type[1:])


@cache
def function(name: str, operand_type: str, result_type: str, predicate: str = "") -> Function:
    """The same object for the same arguments, so that equal steps can be merged."""
    row = ARITHMETIC[name]
    exact = PREDICATES[name][predicate] if predicate else row.function
    reading = row.operands[-1].type
    if name == "arith.cmpi":
        reading = {"s": "sint", "u": "uint"}.get(predicate[0], reading)
    is_on_sizes = operand_type == "index" and (result_type == "index" or bool(predicate))
    if exact and (reading in ("int", "any") or (reading == "sint" and is_on_sizes)):
        return exact
    fit = _fitter(result_type)
    if exact is None:  # A bitcast.
        source, result = dtype_of(operand_type), dtype_of(result_type)
        return lambda value: fit(np.array(value, source).view(result)[()])
    if reading == "float":
        return np.errstate(all="ignore")(lambda *values: fit(exact(*values)))
    width = _width(operand_type)
    if reading == "uint":
        return lambda *values: fit(exact(*(value % (1 << width) for value in values)))
    sign = -1 if width == 1 else 1
    return lambda *values: fit(exact(*(sign * value for value in values)))


def _fitter(type: str) -> Function:
    """Rounds or wraps an exact result to a type."""
    if type in _FLOAT_TYPES:
        return np.errstate(all="ignore")(lambda value: dtype_of(type).type(float(value)))
    width = _width(type)
    half = 0 if width == 1 else 1 << (width - 1)
    return lambda value: (int(value) + half) % (1 << width) - half
