"""What an entry point takes and gives, and fitting a caller's values to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from variform.errors import DeviceError, InputError
from variform.runtime.dlpack import from_dlpack
from variform.runtime.driver import Array
from variform.runtime.scalars import dtype_named


@dataclass(frozen=True)
class TensorSpec:
    """A dimension is a number, or a name or formula that each call gives a value."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    @staticmethod
    def from_json(row: Mapping[str, Any]) -> "TensorSpec":
        return TensorSpec(row["name"], dtype_named(row["dtype"]), tuple(row["shape"]))

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}{shape_text(self.shape)}"


def shape_text(shape: Sequence[int | str]) -> str:
    return f"[{', '.join(map(str, shape))}]"


def convert(value: Any, spec: TensorSpec) -> Array:
    """A contiguous, aligned array of the input's type, if the values allow it."""
    try:
        array = _as_array(value, spec)
        if array.dtype != spec.dtype:
            array = _cast(array, spec, is_literal=isinstance(value, list | tuple | float))
        return np.require(array, requirements=["C_CONTIGUOUS", "ALIGNED"])
    except MemoryError as error:
        raise DeviceError(f"out of memory for a copy of input {spec.name!r}: {error}") from None


def _as_array(value: Any, spec: TensorSpec) -> Array:
    # Only a subclass can have a mask, and `np.ma` is slow to import.
    if type(value) is not np.ndarray and isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise InputError(f"input {spec.name!r} has masked elements; give them values with `filled`")
    try:
        if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
            return from_dlpack(value)
        return np.asarray(value)
    except (ValueError, TypeError, BufferError, RuntimeError) as error:
        raise InputError(f"input {spec.name!r} can't be read as an array: {error}") from None


def _kind(dtype: np.dtype[Any]) -> str:
    return "f" if "float" in dtype.name else "i" if dtype.kind in "biu" else "other"


def _cast(array: Array, spec: TensorSpec, is_literal: bool) -> Array:
    source, target = _kind(array.dtype), _kind(spec.dtype)
    mismatch = f"input {spec.name!r} must be {spec.dtype}, but is {array.dtype.name}"
    # An empty list has no type of its own.
    if source == "other" or ((source, target) == ("f", "i") and (array.size or not is_literal)):
        raise InputError(mismatch)
    with np.errstate(all="ignore"):
        result = array.astype(spec.dtype, order="C")
        is_double_for_single = (array.dtype.name, spec.dtype.name) == ("float64", "float32")
        if source == "f" and (is_literal or is_double_for_single):
            kept = np.isfinite(result) | (result == array)  # Rounding is fine; overflow isn't.
        else:
            kept = (result.astype(array.dtype) == array) & ((result < 0) == (array < 0))
        if not (kept | (array != array)).all():
            raise InputError(f"{mismatch}, with values that {spec.dtype} can't hold")
    return result


def check_names(given: Sequence[str], specs: Sequence[TensorSpec]) -> None:
    expected = [spec.name for spec in specs]
    problems = [f"input {name!r} is missing" for name in expected if name not in given]
    problems += [f"there is no input {name!r}" for name in given if name not in expected]
    if problems:
        raise InputError(f"{'; '.join(problems)}. The model takes {describe(specs)}")


def check_entry_point(name: str, names: Sequence[str]) -> None:
    if name not in names:
        raise InputError(f"no entry point {name!r}; there are {', '.join(names)}")


def describe(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(map(str, specs)) or "no inputs"


class MismatchError(InputError):
    """An input doesn't fit the signature. The message already gives its shape."""


def mismatch(
    spec: TensorSpec, given: TensorSpec, wanted: Sequence[int], owners: Mapping[str, str]
) -> MismatchError:
    """Says how an input differs from the sizes `wanted`. `owners` has each symbol's first input."""
    if given.dtype != spec.dtype:
        return MismatchError(f"input {spec.name!r} must be {spec.dtype}, but is {given.dtype}")
    rows = [row for row in zip(spec.shape, wanted, given.shape, strict=False) if row[1] != row[2]]
    if len(given.shape) != len(spec.shape) or not rows or any(r[0] not in owners for r in rows):
        return MismatchError(wrong_shape(spec.name, *map(shape_text, (spec.shape, given.shape))))
    symbol, *sizes = rows[0]
    return MismatchError(sizes_differ(str(symbol), owners[str(symbol)], spec.name, sizes))


def wrong_shape(name: str, stated: str, actual: str) -> str:
    return f"input {name!r} must have the shape {stated}, but has {actual}"


def sizes_differ(symbol: str, owner: str, name: str, sizes: Sequence[object]) -> str:
    return (
        f"dimension {symbol!r} is {sizes[0]} in input {owner!r}, but {sizes[1]} in input {name!r}"
    )
