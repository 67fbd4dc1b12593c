"""The checking mode: a kernel that strays past an end of any buffer crashes at once."""

import ctypes
import mmap
import time
from collections.abc import Sequence
from typing import cast

import numpy as np

from variform.errors import DeviceError
from variform.runtime.cpu.commands import CpuExecutable, CpuTemplate
from variform.runtime.cpu.memory import Arenas, HostBuffer, address_of
from variform.runtime.cpu.pool import Pool
from variform.runtime.cpu.systems import system
from variform.runtime.driver import (
    Array,
    Binding,
    Buffer,
    Command,
    Dispatch,
    Fault,
    Recording,
    Span,
)

_PAGE = mmap.PAGESIZE
_SCRATCH_ALIGNMENT = 64
_KERNEL_ARGUMENTS = (ctypes.c_int64,) * 5


class CheckedTemplate:
    """Runs each dispatch twice on copies of its buffers: once with a guard page right before each,
    and once with one right after. The second run takes its workgroups one by one, backwards."""

    def __init__(self, commands: Sequence[Command], pool: Pool, scratch: Arenas) -> None:
        self._steps = [
            command if isinstance(command, Dispatch) else CpuTemplate([command], pool, scratch)
            for command in commands
        ]

    def record(self, values: Sequence[int]) -> Recording:
        return _CheckedRecording(self._steps, values)


class _CheckedRecording:
    def __init__(self, steps: Sequence[Dispatch | CpuTemplate], values: Sequence[int]) -> None:
        self._steps = steps
        self._values = values

    def execute(
        self, table: Sequence[Buffer], seconds: list[float] | None, spans: list[Span] | None = None
    ) -> Fault | None:
        for position, step in enumerate(self._steps):
            start = time.perf_counter()
            if isinstance(step, CpuTemplate):
                step.record(self._values).execute(table, None)
            elif code := self._dispatch(step, table):
                return Fault(position, code)
            if seconds is not None:
                seconds.append(time.perf_counter() - start)
        return None

    def _bytes(self, binding: Binding, table: Sequence[Buffer]) -> Array:
        buffer = table[binding.buffer] if isinstance(binding.buffer, int) else binding.buffer
        whole = cast(HostBuffer, buffer).array.reshape(-1).view(np.uint8)
        offset, length = self._values[binding.offset], self._values[binding.length]
        if offset + length > len(whole):
            raise DeviceError("memory check: a binding reaches past the end of its buffer")
        return whole[offset : offset + length]

    def _dispatch(self, command: Dispatch, table: Sequence[Buffer]) -> int:
        executable = cast(CpuExecutable, command.executable)
        kernel = executable.pool.function(executable.kernels[command.ordinal], *_KERNEL_ARGUMENTS)
        originals = [self._bytes(binding, table) for binding in command.bindings]
        constants = np.array([self._values[field] for field in command.constants], np.int32)
        count, size = self._values[command.workgroups[0]], self._values[command.scratch_bytes]
        # All ones is a NaN, so reading scratch memory before writing it shows in the results.
        poison = np.full(size + -size % _SCRATCH_ALIGNMENT, 0xFF, np.uint8)
        for at_end in False, True:
            *copies, scratch = (_guarded(array, at_end) for array in (*originals, poison))
            addresses = np.array(list(map(address_of, copies)), np.uint64)
            singly = [(number, number + 1) for number in reversed(range(count))]
            for span in singly if at_end or not count else [(0, count)]:
                arguments = address_of(addresses), address_of(constants), *span, address_of(scratch)
                if code := kernel(*arguments) & 0xFFFF_FFFF:
                    return code
        pairs = zip(originals, copies, strict=True)
        for original, copy in [pair for pair in pairs if not np.array_equal(*pair)]:
            if not original.flags.writeable:
                raise DeviceError("memory check: a kernel wrote to a read-only buffer")
            original[:] = copy
        return 0


def _guarded(content: Array, at_end: bool) -> Array:
    usable = len(content) + -len(content) % _PAGE
    whole = np.frombuffer(mmap.mmap(-1, usable + 2 * _PAGE, access=mmap.ACCESS_COPY), np.uint8)
    for guard in 0, _PAGE + usable:
        if not system.forbid_access(address_of(whole) + guard, _PAGE):
            raise DeviceError("memory check: can't make a guard page")
    start = _PAGE + (usable - len(content) if at_end else 0)
    copy = whole[start : start + len(content)]
    copy[:] = content
    return copy
