"""Buffers in the host's memory."""

import ctypes
import mmap
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from variform.errors import DeviceError, InputError
from variform.runtime.driver import Array

_CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
_SMALL = 4096
_KEPT_ARENAS = 16
_BYTE = np.dtype(np.uint8)
_OBJECT_HEADER = object.__basicsize__
_word_at = ctypes.c_size_t.from_address


def address_of(array: Array) -> int:
    # NumPy's C ABI puts the data pointer first. `array.ctypes.data` takes five times as long.
    return _word_at(id(array) + _OBJECT_HEADER).value


class HostBuffer:
    """Memory that someone else owns: an input or a constant."""

    __slots__ = ("address", "array")

    def __init__(self, array: Array) -> None:
        self.array = array
        self.address = address_of(array)

    def read(self, offset: int, length: int) -> bytes:
        if not 0 <= offset <= self.array.nbytes - length:
            raise InputError("the model reads an element that lies outside its tensor")
        return ctypes.string_at(self.address + offset, length)

    def to_array(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, dtype, self.array.reshape(-1).view(_BYTE)).copy()

    def release(self) -> None:
        """Only arenas are reused."""


class ResultBuffer(HostBuffer):
    """Becomes the caller's array without a copy, once."""

    __slots__ = ("_given",)

    def __init__(self, size: int) -> None:
        try:
            array = np.empty(size if size < _SMALL else size + _CACHE_LINE, _BYTE)
        except (MemoryError, ValueError):
            raise _out_of_memory(size) from None
        address = address_of(array)
        if size >= _SMALL:
            skip = -address % _CACHE_LINE
            array, address = array[skip : skip + size], address + skip
        self.array = array
        self.address = address
        self._given = False

    def to_array(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        if self._given:
            return super().to_array(dtype, shape)
        self._given = True
        return np.ndarray(shape, dtype, self.array)


class Arena(HostBuffer):
    __slots__ = ("_home", "size")

    def __init__(self, size: int, home: "Arenas") -> None:
        # Pages that are never touched cost nothing, and the slack lets growing shapes reuse it.
        self.size = size + size // 4 + mmap.PAGESIZE
        alignment = _HUGE_PAGE if size >= _HUGE_PAGE // 2 else 1
        try:
            memory = mmap.mmap(-1, self.size + 2 * alignment, mmap.MAP_PRIVATE)
        except (OSError, OverflowError):
            raise _out_of_memory(size) from None
        if alignment == _HUGE_PAGE:
            with suppress(OSError):
                memory.madvise(mmap.MADV_HUGEPAGE)
        array = np.frombuffer(memory, _BYTE)
        super().__init__(array[-address_of(array) % alignment :])
        self._home: Arenas | None = home

    def release(self) -> None:
        home, self._home = self._home, None
        if home is not None:
            home.free.append(self)


class Arenas:
    """Keeps the arenas of finished calls, since fresh pages are slow to touch."""

    def __init__(self) -> None:
        self.free: deque[Arena] = deque(maxlen=_KEPT_ARENAS)

    def take(self, size: int) -> Arena:
        try:
            arena = self.free.pop()
        except IndexError:
            return Arena(size, self)
        if arena.size < size:
            del arena
            return Arena(size, self)
        arena._home = self
        return arena


def _out_of_memory(size: int) -> DeviceError:
    return DeviceError(f"out of memory: this call needs a buffer of {size:,} bytes")
