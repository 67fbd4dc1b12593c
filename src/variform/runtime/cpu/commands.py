"""Command buffers as the tables that the native executor walks."""

import struct
from collections.abc import Callable, Sequence
from functools import cache
from operator import attrgetter
from typing import NamedTuple, cast

import numpy as np

from variform.errors import InputError
from variform.host_ops import OVERFLOW
from variform.runtime.cpu.abi import COMMAND_WORDS, SUBMISSION_WORDS, TRANSFER_SHIFT
from variform.runtime.cpu.image import MappedImage
from variform.runtime.cpu.memory import Arenas, HostBuffer, address_of
from variform.runtime.cpu.pool import Pool
from variform.runtime.driver import (
    Array,
    Barrier,
    Binding,
    Buffer,
    Command,
    Copy,
    Dispatch,
    Fault,
    Field,
    Fill,
    Span,
)

_CACHE_LINE = 64

# A word of the table: a fixed part, plus a field's value if there is one.
_Word = tuple[int, Field | None]


class CpuExecutable(NamedTuple):
    image: MappedImage
    kernels: Sequence[int]
    pool: Pool


class CpuTemplate:
    """The table with blanks, so that a new set of sizes costs one gather and one add."""

    def __init__(self, commands: Sequence[Command], pool: Pool, scratch: Arenas) -> None:
        self.pool = pool
        self.scratch = scratch
        self.commands = commands  # Keeps the code and the constants alive.
        self.ids = [at for at, command in enumerate(commands) if not isinstance(command, Barrier)]
        self._words: list[_Word] = []
        self._counts: list[tuple[Field, int]] = []
        self._widest = 0
        for position in self.ids:
            self._add(position)
        end = [0] * (COMMAND_WORDS - 1) + [len(commands)]
        words = [(self._widest, None), *self._words, *((word, None) for word in end)]
        self._fixed = np.array([fixed for fixed, _ in words], np.int64)
        self._fields = np.array([-1 if field is None else field for _, field in words], np.intp)
        self._distinct_counts = set(self._counts)
        self._scratch_fields = {c.scratch_bytes for c in commands if isinstance(c, Dispatch)}

    def _add(self, position: int) -> None:
        constants: list[_Word]
        match command := self.commands[position]:
            case Dispatch():
                kernel = cast(CpuExecutable, command.executable).kernels[command.ordinal]
                count, shift, bindings = command.workgroups[0], 0, command.bindings
                constants = [(0, field) for field in command.constants]
            case Copy(source, target):
                kernel, constants = self.pool.symbols["copy"], []
                count, shift, bindings = target.length, TRANSFER_SHIFT, (source, target)
            case Fill(target, pattern):
                kernel, constants = self.pool.symbols["fill"], [(pattern, None)]
                count, shift, bindings = target.length, TRANSFER_SHIFT, (target,)
        waits = position > 0 and isinstance(self.commands[position - 1], Barrier)
        size = COMMAND_WORDS + 2 * len(bindings) + len(constants)
        self._words += [(size, None), (waits, None), (kernel, None), (0, count), (shift, None)]
        self._words += [(len(bindings), None), (len(constants), None), (position, None)]
        for binding in bindings:
            self._words += _binding_words(binding)
        self._words += constants
        self._counts.append((count, shift))
        self._widest = max(self._widest, len(bindings), len(constants))

    def record(self, values: Sequence[int]) -> "CpuRecording":
        try:
            table = np.array([*values, 0], np.int64)[self._fields]
        except OverflowError:
            raise InputError(OVERFLOW) from None
        table += self._fixed
        scratch_bytes = max((values[field] for field in self._scratch_fields), default=0)
        splits = any(values[count] > 1 << shift for count, shift in self._distinct_counts)
        return CpuRecording(self, table, scratch_bytes, splits and self.pool.threads > 1)


def _binding_words(binding: Binding) -> list[_Word]:
    if isinstance(binding.buffer, int):
        return [(binding.buffer + 1, None), (0, binding.offset)]
    return [(0, None), (cast(HostBuffer, binding.buffer).address, binding.offset)]


@cache
def _call_packer(slots: int) -> Callable[..., bytes]:
    return struct.Struct(f"{SUBMISSION_WORDS + 1 + slots}Q").pack


_address = attrgetter("address")


class CpuRecording:
    __slots__ = ("_address", "_parallel", "_scratch_bytes", "_table", "_template")

    def __init__(self, template: CpuTemplate, table: Array, scratch: int, parallel: bool) -> None:
        self._template = template
        self._table = table
        self._address = address_of(table)
        self._scratch_bytes = scratch + -scratch % _CACHE_LINE
        self._parallel = parallel

    def execute(
        self, table: Sequence[Buffer], seconds: list[float] | None, spans: list[Span] | None = None
    ) -> Fault | None:
        template, stride = self._template, self._scratch_bytes
        pool = template.pool
        if self._parallel and not pool.address:
            pool.start()
        scratch = template.scratch.take(stride * pool.threads) if stride else None
        times = None if seconds is None else _Times(len(template.commands), pool.threads)
        call = _call_packer(len(table))(
            self._address,
            pool.address.value,
            0 if scratch is None else scratch.address,
            stride,
            0 if times is None else times.address,
            0,
            *map(_address, table),
        )
        fault = pool.execute(call)
        if scratch is not None:
            scratch.release()
        if fault:
            return Fault(fault >> 32, fault & 0xFFFF_FFFF)
        if times is not None and seconds is not None:
            seconds += times.seconds(template.ids)
            if spans is not None:
                spans += times.spans()
        return None


class _Times:
    """Where the executor notes nanoseconds: see its functions `stamp` and `extend_span`."""

    def __init__(self, commands: int, threads: int) -> None:
        length = 2 * (commands + 1)
        words = np.zeros(1 + (1 + threads) * length, np.int64)
        words[0] = length
        self._starts = words[1 : commands + 2]
        self._spans = words[1 + length :].reshape(threads, commands + 1, 2)
        self.address = address_of(self._starts)

    def seconds(self, ids: Sequence[int]) -> list[float]:
        """The caller notes the starts, and may have been off its core while workers went on."""
        began = self._spans[..., 0]
        first_work = began.min(axis=0, where=began > 0, initial=self._starts[-1])
        starts = np.minimum(self._starts, first_work)[[*ids, -1]]
        starts = np.minimum.accumulate(starts[::-1])[::-1]
        seconds = np.zeros(len(self._starts) - 1)
        seconds[ids] = np.diff(starts) * 1e-9
        return list(seconds.tolist())

    def spans(self) -> list[Span]:
        return [
            Span(command, thread, *(self._spans[thread, command] * 1e-9).tolist())
            for thread, command in np.argwhere(self._spans[..., 1]).tolist()
        ]
