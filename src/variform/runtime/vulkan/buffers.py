"""The buffers that host programs see."""

import math
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from variform.runtime.driver import Array
from variform.runtime.vulkan.connection import CommandBuffer
from variform.runtime.vulkan.memory import Allocation, Loan, Memory, Placement

_STAGING_BYTES = 32 << 20
# An allocation, and an offset in it.
Place = tuple[Allocation, int]


def _copy_now(memory: Memory, source: Place, target: Place, size: int) -> None:
    commands = CommandBuffer(memory.connection)
    commands.begin()
    commands.copy(source[0].handle, source[1], target[0].handle, target[1], size)
    commands.finish()
    commands.run()


class CallBuffer:
    """Pooled memory for an input, a result or an arena.

    Kernels use `device`, and the host uses `host`. Where they differ, the first commands to use an
    input copy it in. A result is fetched when the host reads it, and from then on the commands that
    wrote it copy theirs out at once. So what the host never reads stays where it is.
    """

    def __init__(self, memory: Memory, size: int, is_mappable: bool) -> None:
        self._loans: list[Loan] = []
        self._memory, self.size = memory, size
        self._is_on_host = is_mappable and memory.is_unified
        self.awaits_upload = False
        # The slots that its last writer copies out, and its own.
        self._writer: tuple[set[int], int] = set(), 0
        self.device = self._take(Placement.UNIFIED if self._is_on_host else Placement.DEVICE)
        self.host, self.key = self.device, self.device.serial

    @staticmethod
    def holding(memory: Memory, array: Array) -> "CallBuffer":
        buffer = CallBuffer(memory, array.nbytes, is_mappable=True)
        if not memory.is_unified:
            buffer.host = buffer._take(Placement.HOST)
            buffer.awaits_upload = buffer._is_on_host = True
        buffer.host.bytes[: array.nbytes] = array.reshape(-1).view(np.uint8)
        return buffer

    def _take(self, placement: Placement) -> Allocation:
        self._loans.append(self._memory.lend(self, self.size, placement))
        return self._loans[-1].allocation

    def is_copied_out(self, wanted: set[int], slot: int) -> bool:
        """For commands that are about to write it, on a device whose memory the host can't map."""
        self._writer, self._is_on_host = (wanted, slot), slot in wanted
        if self._is_on_host and self.host is self.device:
            self.host = self._take(Placement.READ_BACK)
        return self._is_on_host

    def locate(self, offset: int, length: int) -> tuple[Allocation, int, int]:
        return self.device, offset, length

    def _bytes(self, offset: int, length: int) -> NDArray[np.uint8]:
        """A copy."""
        if self._is_on_host:
            return self.host.written_bytes()[offset : offset + length].copy()
        self._writer[0].add(self._writer[1])
        loan = self._memory.lend(self, length, Placement.READ_BACK)
        _copy_now(self._memory, (self.device, offset), (loan.allocation, 0), length)
        fetched = loan.allocation.written_bytes()[:length].copy()
        self._memory.give_back(loan)
        return fetched

    def read(self, offset: int, length: int) -> bytes:
        return self._bytes(offset, length).tobytes()

    def to_array(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, dtype, self._bytes(0, dtype.itemsize * math.prod(shape)))

    def stay_on_device(self) -> None:
        self._writer[0].discard(self._writer[1])
        self._writer = set(), 0

    def copy(self) -> "CallBuffer":
        twin = CallBuffer(self._memory, self.size, is_mappable=self._memory.is_unified)
        source = self.host if self.awaits_upload else self.device
        _copy_now(self._memory, (source, 0), (twin.device, 0), self.size)
        return twin

    def release(self) -> None:
        while self._loans:
            self._memory.give_back(self._loans.pop())


class ConstantBuffer:
    """Weights, uploaded once. If one allocation can't hold them all, each tensor gets its own."""

    awaits_upload = False

    def __init__(self, memory: Memory, data: NDArray[np.uint8]) -> None:
        self._memory = memory
        self._data = data
        self._alignment = memory.connection.hardware.limits.buffer_alignment
        fits = data.size <= memory.connection.hardware.limits.allocation_size
        self.device = self._upload(data) if fits else None
        self._parts: dict[tuple[int, int], Allocation] = {}
        self._lock = threading.Lock()
        self.key = object()

    def locate(self, offset: int, length: int) -> tuple[Allocation, int, int]:
        """The allocation that holds a range, and the range in that."""
        if self.device is not None and offset % self._alignment == 0:
            return self.device, offset, length
        with self._lock:
            if (offset, length) not in self._parts:
                self._parts[offset, length] = self._upload(self._data[offset : offset + length])
            return self._parts[offset, length], 0, length

    def _upload(self, data: NDArray[np.uint8]) -> Allocation:
        memory = self._memory
        if memory.is_unified:
            target = memory.allocate(data.size, Placement.UNIFIED)
            target.bytes[: data.size] = data
            return target
        target = memory.allocate(data.size, Placement.DEVICE)
        staging = memory.allocate(min(data.size, _STAGING_BYTES), Placement.HOST)
        for start in range(0, data.size, _STAGING_BYTES):
            part = data[start : start + _STAGING_BYTES]
            staging.bytes[: part.size] = part
            _copy_now(memory, (staging, 0), (target, start), part.size)
        return target

    def read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length].tobytes()

    def to_array(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, dtype, self._data).copy()

    def release(self) -> None:
        """Only a call's buffers are reused."""


VulkanBuffer = CallBuffer | ConstantBuffer
