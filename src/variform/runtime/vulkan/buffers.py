"""The buffers that host programs see."""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from variform.runtime.driver import Array, Resident
from variform.runtime.vulkan.connection import CommandBuffer
from variform.runtime.vulkan.memory import Allocation, Loan, Memory, Placement

_STAGING_BYTES = 32 << 20


def _copy_now(memory: Memory, source: Allocation, target: Allocation, at: int, size: int) -> None:
    commands = CommandBuffer(memory.connection)
    commands.begin()
    commands.copy(source.handle, 0, target.handle, at, size)
    commands.finish()
    commands.run()


class CallBuffer:
    """Pooled memory for an input, a result or an arena.

    Kernels use `device`, and the host uses `host`. Where they differ, the command buffer copies
    an input in first and a result out last.
    """

    def __init__(self, memory: Memory, size: int, is_mappable: bool, is_input: bool) -> None:
        self._loans: list[Loan] = []
        self._memory = memory
        self.is_input = is_input
        is_shared = is_mappable and memory.is_unified
        self.device = self._take(size, Placement.UNIFIED if is_shared else Placement.DEVICE)
        self.is_staged = is_mappable and not is_shared
        staging = Placement.HOST if is_input else Placement.READ_BACK
        self.host = self._take(size, staging) if self.is_staged else self.device
        self.key = (self.device.serial, self.host.serial, is_input)

    def _take(self, size: int, placement: Placement) -> Allocation:
        self._loans.append(self._memory.lend(self, size, placement))
        return self._loans[-1].allocation

    def locate(self, offset: int, length: int) -> tuple[Allocation, int, int]:
        return self.device, offset, length

    def read(self, offset: int, length: int) -> bytes:
        return self.host.written_bytes()[offset : offset + length].tobytes()

    def to_array(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, dtype, self.host.written_bytes()).copy()

    def to_resident(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Resident:
        if self.is_staged:
            self._memory.give_back(self._loans.pop())
            self.is_staged, self.host = False, self.device
            self.key = (self.device.serial, self.device.serial, False)
        return Resident(self, shape, dtype)

    def copy(self) -> "CallBuffer":
        twin = CallBuffer(self._memory, self.device.size, is_mappable=False, is_input=False)
        _copy_now(self._memory, self.device, twin.device, 0, self.device.size)
        return twin

    def release(self) -> None:
        while self._loans:
            self._memory.give_back(self._loans.pop())


class ConstantBuffer:
    """Weights, uploaded once. If one allocation can't hold them all, each tensor gets its own."""

    is_staged = False

    def __init__(self, memory: Memory, data: NDArray[np.uint8]) -> None:
        self._memory = memory
        self._data = data
        self._alignment = memory.connection.hardware.limits.buffer_alignment
        fits = data.size <= memory.connection.hardware.limits.allocation_size
        self._whole = self._upload(data) if fits else None
        self._parts: dict[tuple[int, int], Allocation] = {}
        self._lock = threading.Lock()
        self.key = object()

    def locate(self, offset: int, length: int) -> tuple[Allocation, int, int]:
        """The allocation that holds a range, and the range in that."""
        if self._whole is not None and offset % self._alignment == 0:
            return self._whole, offset, length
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
            _copy_now(memory, staging, target, start, part.size)
        return target

    def read(self, offset: int, length: int) -> bytes:
        return self._data[offset : offset + length].tobytes()

    def to_array(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
        return np.ndarray(shape, dtype, self._data).copy()

    def release(self) -> None:
        """Only a call's buffers are reused."""


VulkanBuffer = CallBuffer | ConstantBuffer
