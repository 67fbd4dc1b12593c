"""NumPy definitions of the arith ops that NumPy has no single function for.

Signless integers are held as signed, and `i1` as bool.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Binary = Callable[[Array, Array], Any]


def _as_unsigned(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def _as_signed(values: Array) -> Array:
    """A true `i1` is -1."""
    return np.asarray(-values.astype(np.int8)) if values.dtype == np.bool_ else values


def unsigned(function: Binary) -> Binary:
    def apply(lhs: Array, rhs: Array) -> Array:
        return np.asarray(function(_as_unsigned(lhs), _as_unsigned(rhs))).view(lhs.dtype)

    return apply


def add(lhs: Array, rhs: Array) -> Any:
    return lhs ^ rhs if lhs.dtype == np.bool_ else lhs + rhs


def subtract(lhs: Array, rhs: Array) -> Any:
    return lhs ^ rhs if lhs.dtype == np.bool_ else lhs - rhs


def truncating_divide(lhs: Array, rhs: Array) -> Any:
    return (lhs - np.fmod(lhs, rhs)) // rhs


def ceiling_divide(lhs: Array, rhs: Array) -> Any:
    return lhs // rhs + (lhs % rhs != 0)


def convert_signed(values: Array, dtype: np.dtype[Any]) -> Any:
    if dtype == np.bool_:
        return (values.astype(np.int64) & 1).astype(dtype)
    return _as_signed(values).astype(dtype)


def convert_unsigned(values: Array, dtype: np.dtype[Any]) -> Array:
    return _as_unsigned(values).astype(dtype)


def convert_to_unsigned(values: Array, dtype: np.dtype[Any]) -> Array:
    return values.astype(f"u{dtype.itemsize}").view(dtype)


def bitcast(values: Array, dtype: np.dtype[Any]) -> Array:
    return values.view(dtype)


def _comparing(view: Callable[[Array], Array], compare: Binary) -> Binary:
    return lambda lhs, rhs: compare(view(lhs), view(rhs))


def _negated(predicate: Binary) -> Binary:
    return lambda lhs, rhs: np.logical_not(predicate(lhs, rhs))


def _unordered(lhs: Array, rhs: Array) -> Any:
    return np.isnan(lhs) | np.isnan(rhs)


def _ordered_unequal(lhs: Array, rhs: Array) -> Any:
    return (lhs < rhs) | (lhs > rhs)


def _never(lhs: Array, rhs: Array) -> Any:
    return np.zeros(np.broadcast_shapes(lhs.shape, rhs.shape), np.bool_)


_ORDERS: dict[str, Binary] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}

# In both tables a predicate's position is its number in MLIR.
INTEGER_PREDICATES: dict[str, Binary] = {
    "eq": np.equal,
    "ne": np.not_equal,
    **{f"s{name}": _comparing(_as_signed, compare) for name, compare in _ORDERS.items()},
    **{f"u{name}": _comparing(_as_unsigned, compare) for name, compare in _ORDERS.items()},
}
FLOAT_PREDICATES: dict[str, Binary] = {
    "false": _never,
    "oeq": np.equal,
    "ogt": np.greater,
    "oge": np.greater_equal,
    "olt": np.less,
    "ole": np.less_equal,
    "one": _ordered_unequal,
    "ord": _negated(_unordered),
    "ueq": _negated(_ordered_unequal),
    "ugt": _negated(np.less_equal),
    "uge": _negated(np.less),
    "ult": _negated(np.greater_equal),
    "ule": _negated(np.greater),
    "une": np.not_equal,
    "uno": _unordered,
    "true": _negated(_never),
}
