"""Buffers in the host's memory."""

import ctypes
import mmap
import sys
import weakref
from collections import deque
from contextlib import suppress
from operator import attrgetter
from typing import Any

import numpy as np

from variform.errors import DeviceError, InputError
from variform.host_ops import OUTSIDE
from variform.runtime.driver import Array

_CACHE_LINE = 64
_HUGE_PAGE = 2 << 20
_SMALL = 4096
_WORTH_KEEPING = 64 << 10
_IDLE_RESULT_BYTES = 8 << 20
_KEPT_RESULT_BYTES = 256 << 20
_KEPT_RESULTS = 512
_KEPT_ARENAS = 16
_BYTE = np.dtype(np.uint8)
OBJECT_HEADER = object.__basicsize__
_word_at = ctypes.c_size_t.from_address
# Every byte from the address 1 on: the quickest way to an array at a given address.
ADDRESS_SPACE = memoryview((ctypes.c_char * (1 << 62)).from_address(1)).cast("B")


def memory_at(address: int, size: int) -> Array:
    return np.ndarray(size, _BYTE, ADDRESS_SPACE, address - 1)


def address_of(array: Array) -> int:
    # NumPy's C ABI puts the data pointer first. `array.ctypes.data` takes five times as long.
    return _word_at(id(array) + OBJECT_HEADER).value


class HostBuffer:
    """Memory that someone else owns: an input or a constant."""

    __slots__ = ("address", "array")

    def __init__(self, array: Array) -> None:
        self.array = array
        self.address = _word_at(id(array) + OBJECT_HEADER).value  # `address_of`, without the call.

    def read(self, offset: int, length: int) -> bytes:
        if not 0 <= offset <= self.array.nbytes - length:
            raise InputError(OUTSIDE)
        return ctypes.string_at(self.address + offset, length)

    def to_array(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, dtype, self.array.reshape(-1).view(_BYTE)).copy()

    def release(self) -> None:
        """Only arenas are reused."""


class ResultBuffer(HostBuffer):
    """Becomes the caller's array without a copy, once."""

    __slots__ = ("_given",)

    def __init__(self, array: Array) -> None:
        self.array = array
        self.address = _word_at(id(array) + OBJECT_HEADER).value
        self._given = False

    def to_array(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        if self._given:
            return super().to_array(dtype, shape)
        self._given = True
        return np.ndarray(shape, dtype, self.array)


class Results:
    """Reuses the memory of large results once their owners have let go of them.

    malloc would give it back to the system, and every call would pay to fault it in again.
    """

    def __init__(self) -> None:
        self._free: dict[int, deque[_Loan]] = {}
        self._loans: dict[int, _Loan] = {}  # Lent or free, oldest first.

    def allocate(self, size: int) -> ResultBuffer:
        try:
            if size < _SMALL:
                return ResultBuffer(np.empty(size, _BYTE))
            if size < _WORTH_KEEPING or size > _KEPT_RESULT_BYTES:
                return ResultBuffer(_aligned_bytes(size))
            # Four sizes of block to an octave, so that a tensor that grows finds its last one.
            capacity = size + -size % (1 << size.bit_length() - 3)
            return ResultBuffer(self._lend(capacity, size))
        except (MemoryError, ValueError):
            raise _out_of_memory(size) from None

    def _lend(self, capacity: int, size: int) -> Array:
        free = self._free.setdefault(capacity, deque())
        try:
            block = free.pop().block
        except IndexError:
            self._make_way(capacity)
            block = _aligned_bytes(capacity)
        lease = _Lease(block, size)
        # The callback is not Python code, in which a pending Ctrl-C would be raised and lost.
        loan = _Loan(lease, free.append)
        loan.block = block
        self._loans[id(block)] = loan
        return np.asarray(lease)

    def _make_way(self, capacity: int) -> None:
        """The sizes have moved on, so free blocks go first, and then the oldest loans."""
        limit = max(self._free_bytes() - capacity, _IDLE_RESULT_BYTES)
        for loans in self._free.copy().values():
            with suppress(IndexError):
                while loans and self._free_bytes() > limit:
                    self._loans.pop(id(loans.pop().block), None)
        while (kept := list(self._loans.values())) and (
            len(kept) >= _KEPT_RESULTS
            or sum(map(_block_size, kept)) > _KEPT_RESULT_BYTES - capacity
        ):
            self._loans.pop(id(kept[0].block), None)
            with suppress(ValueError):
                self._free[kept[0].block.size].remove(kept[0])

    def _free_bytes(self) -> int:
        return sum([capacity * len(loans) for capacity, loans in self._free.copy().items()])


class _Lease:
    """The base of an array over a block, and so of every view of that array."""

    __slots__ = ("__array_interface__", "__weakref__", "_block")

    def __init__(self, block: Array, size: int) -> None:
        self._block = block
        data = address_of(block), False
        self.__array_interface__ = {"data": data, "shape": (size,), "typestr": "|u1", "version": 3}


class _Loan(weakref.ref[_Lease]):
    """Joins the free ones when its lease dies, unless it has been forgotten."""

    __slots__ = ("block",)
    block: Array


_block_size = attrgetter("block.size")


def _aligned_bytes(size: int) -> Array:
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE else _CACHE_LINE
    # NumPy asks for huge pages under arrays of 4 MiB and more.
    array = np.empty(size + alignment, _BYTE)
    skip = -address_of(array) % alignment
    return array[skip : skip + size]


class Arena(HostBuffer):
    __slots__ = ("_home", "size")

    def __init__(self, size: int, home: "Arenas") -> None:
        # Pages that are never touched cost nothing, and the slack lets growing shapes reuse it.
        self.size = size + size // 4 + mmap.PAGESIZE
        alignment = _HUGE_PAGE if size >= _HUGE_PAGE // 2 else 1
        try:
            memory = mmap.mmap(-1, self.size + 2 * alignment, access=mmap.ACCESS_COPY)
        except (OSError, OverflowError):
            raise _out_of_memory(size) from None
        if alignment == _HUGE_PAGE and sys.platform == "linux":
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
