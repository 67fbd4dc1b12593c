"""The builtin attributes."""

import hashlib
import mmap
import struct
import sys
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from variform.ir.interning import Attribute, Type
from variform.ir.types import I1, I64, FloatType, IntegerType, ShapedType, bit_width, dtype_of

_SAMPLE_BYTES = 256


class UnitAttr(Attribute):
    pass


class StringAttr(Attribute):
    value: str


class IntegerAttr(Attribute):
    """An integer, wrapped to its type: signed, but 0 or 1 for an `i1`."""

    value: int
    type: Type = I64

    def __post_init__(self) -> None:
        modulus = 1 << bit_width(self.type)
        value = int(self.value) % modulus
        unsigned = isinstance(self.type, IntegerType) and self.type.signedness == "u"
        if value >= modulus // 2 and self.type is not I1 and not unsigned:
            value -= modulus
        object.__setattr__(self, "value", value)


class FloatAttr(Attribute):
    """A float, held as the bits of a double so that NaN and -0.0 intern rightly."""

    bits: int
    type: FloatType

    @staticmethod
    def of(value: float, type: FloatType) -> "FloatAttr":
        with np.errstate(all="ignore"):
            rounded = float(dtype_of(type).type(value))
        return FloatAttr(struct.unpack("<Q", struct.pack("<d", rounded))[0], type)

    @property
    def value(self) -> float:
        return float(struct.unpack("<d", struct.pack("<Q", self.bits))[0])


class ArrayAttr(Attribute):
    elements: tuple[Attribute, ...]


class DenseArrayAttr(Attribute):
    """`array<i64: 1, 2>`. Floats are held as their bits."""

    element: Type
    values: tuple[int, ...]


class DictionaryAttr(Attribute):
    entries: tuple[tuple[str, Attribute], ...] = ()

    @staticmethod
    def of(entries: Mapping[str, Attribute]) -> "DictionaryAttr":
        return DictionaryAttr(tuple(sorted(entries.items())))

    def get(self, key: str) -> Attribute | None:
        return next((value for name, value in self.entries if name == key), None)


class SymbolRefAttr(Attribute):
    """`@root::@nested`."""

    path: tuple[str, ...]


class OpaqueAttr(Attribute):
    """An attribute of a dialect that isn't loaded."""

    text: str


def release_mapped_pages(array: object) -> None:
    """If an array lies in a read-only mapped file, gives back the pages that have been read."""
    if sys.platform == "win32":
        return  # It has no `madvise`, and takes such pages back when it needs them.
    while isinstance(array, np.ndarray):
        array = array.base
    if isinstance(array, memoryview) and array.readonly and isinstance(array.obj, mmap.mmap):
        array.obj.madvise(mmap.MADV_DONTNEED)


class Blob:
    """A read-only array that compares by a digest of its bytes, and is never copied to do so.

    Its ends and its length tell most arrays apart, and those are never read in full.
    """

    def __init__(self, array: NDArray[Any]) -> None:
        self.array = np.ascontiguousarray(array).reshape(-1)
        self.array.flags.writeable = False
        data = self.array.view(np.uint8)
        self._sample = data.size, data[:_SAMPLE_BYTES].tobytes(), data[-_SAMPLE_BYTES:].tobytes()

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(self.array.view(np.uint8).data).hexdigest()
        release_mapped_pages(self.array)
        return digest

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Blob) or self._sample != other._sample:
            return False
        return self.array.nbytes <= 2 * _SAMPLE_BYTES or self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self._sample)


class ElementsAttr(Attribute):
    """The contents of a tensor or vector. A splat's blob holds one element."""

    type: ShapedType
    blob: Blob

    @staticmethod
    def of(type: ShapedType, values: ArrayLike) -> "ElementsAttr":
        """From an array of the type's shape, or a scalar. Contiguous data is shared."""
        array = np.asarray(values).astype(dtype_of(type.element), copy=False)
        if array.ndim and array.shape != type.shape:
            raise ValueError(f"an array of shape {array.shape} can't be a {type}")
        if array.size > 1 and _is_splat(array):
            array = array[(0,) * array.ndim]
        elif not type.element_count:
            array = np.empty(0, array.dtype)
        return ElementsAttr(type, Blob(array))

    @property
    def is_splat(self) -> bool:
        return self.blob.array.size == 1

    @property
    def array(self) -> NDArray[Any]:
        if self.is_splat:
            return np.broadcast_to(self.blob.array[0], self.type.shape)
        return self.blob.array.reshape(self.type.shape)


def _is_splat(array: NDArray[Any]) -> bool:
    bits = array.view(f"u{array.itemsize}")
    first = bits[(0,) * bits.ndim]
    # Weights fail the first test, so their pages aren't all read.
    return bool(
        (bits.flat[:16] == first).all() and (not any(bits.strides) or (bits == first).all())
    )


def scalar_attr(value: Any, type: Type) -> IntegerAttr | FloatAttr:
    """A Python or NumPy number as an attribute of a scalar type."""
    if isinstance(type, FloatType):
        return FloatAttr.of(float(value), type)
    return IntegerAttr(int(value), type)


UNIT = UnitAttr()
TRUE, FALSE = IntegerAttr(1, I1), IntegerAttr(0, I1)
