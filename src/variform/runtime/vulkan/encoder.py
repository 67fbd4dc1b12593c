"""Writing commands into Vulkan command buffers, for one set of sizes and buffers at a time."""

import ctypes
import itertools
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from variform.errors import DeviceError
from variform.runtime.driver import Barrier, Command, Copy, Dispatch, Fault, Fill
from variform.runtime.stopping import stop_check
from variform.runtime.vulkan import abi
from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.buffers import CallBuffer, VulkanBuffer
from variform.runtime.vulkan.connection import CommandBuffer
from variform.runtime.vulkan.descriptors import Bound, Descriptors
from variform.runtime.vulkan.launches import Launcher, Launches, export_of, locate
from variform.runtime.vulkan.memory import WORD, Allocation, Memory, Placement, round_up

_PUSHED_BYTES = WORD * abi.PUSH_CONSTANT_WORDS


class Job(NamedTuple):
    """Another submission starts wherever one has `budget` operations."""

    values: Sequence[int]
    table: Sequence[VulkanBuffer]
    uploads: Sequence[CallBuffer]
    downloads: Sequence[CallBuffer]
    is_timed: bool
    budget: int


class Encoder:
    """Command buffers and all that they refer to, but for the buffers of the table.

    All of it serves again for the next sizes, which then cost a few calls for each dispatch.
    """

    def __init__(self, memory: Memory, commands: Sequence[Command], launcher: Launcher) -> None:
        self._connection = connection = memory.connection
        self._api, self._hardware = connection.api, connection.hardware
        self._commands, self._launcher = commands, launcher
        self._buffers: list[CommandBuffer] = []
        # The work in each of the command buffers that are in use.
        self._work: list[float] = []
        self._timestamps: int | None = None
        # Each command has a parameter block, of which few are used.
        alignment = self._hardware.limits.buffer_alignment
        sizes = [round_up(_block_bytes(command), alignment) for command in commands]
        self._block_starts = starts = [0, *itertools.accumulate(sizes)]
        self._blocks = memory.allocate(starts[-1], Placement.HOST)
        self._words = self._blocks.bytes.view(np.uint32)
        self._positions = [at for at, each in enumerate(commands) if type(each) is Dispatch]
        self._status_words = np.array([starts[at] // WORD for at in self._positions], np.intp)
        self._reporting = np.array(self._positions)[launcher.has_block]
        self._statuses = self._status_words[launcher.has_block]
        blocks = [(self._blocks.handle, starts[at], sizes[at]) for at in self._positions]
        self._descriptors = Descriptors(connection, launcher, blocks)

    def encode(self, job: Job) -> None:
        launches = self._launcher.launches(job.values, job.table)
        for number, words in launches.parameters.items():
            self._words[self._status_words[number] + 1 :][: len(words)] = words
        bound = self._descriptors.update(launches)
        self._work.clear()
        self._start_submission()
        for buffer in job.uploads:
            self._buffer.copy(buffer.host.handle, 0, buffer.device.handle, 0, buffer.size)
        self._buffer.barrier()
        self._record(job, launches, bound)
        if job.downloads:
            self._buffer.barrier()
        for buffer in job.downloads:
            self._buffer.copy(buffer.device.handle, 0, buffer.host.handle, 0, buffer.size)
        self._buffer.finish()

    def run(self, seconds: list[float] | None) -> Fault | None:
        check = stop_check.get()
        self._words[self._statuses] = 0
        for buffer, work in zip(self._buffers, self._work, strict=False):
            if check:
                check()
            start = time.perf_counter()
            buffer.run()
            self._connection.pace.observe(work, time.perf_counter() - start)
        if seconds is not None:
            seconds += self._read_times()
        statuses = self._words[self._statuses]
        if not statuses.any():
            return None
        first = int(statuses.nonzero()[0][0])
        if statuses[first] == abi.LOOP_CUT_SHORT:
            raise DeviceError(
                f"{self._hardware.name} stops a kernel's loops after about 65,535 iterations, and"
                " this call needs more: use another Vulkan driver, or the CPU"
            )
        return Fault(int(self._reporting[first]), int(statuses[first]))

    def _start_submission(self) -> None:
        if self._work:
            self._buffer.finish()
        if len(self._work) == len(self._buffers):
            self._buffers.append(CommandBuffer(self._connection))
        self._buffer: CommandBuffer = self._buffers[len(self._work)]
        self._work.append(0)
        self._buffer.begin()

    def _record(self, job: Job, launches: Launches, bound: Sequence[Bound | None]) -> None:
        values, table, timed, numbers = job.values, job.table, job.is_timed, itertools.count()
        most = self._hardware.limits.workgroup_count
        if timed:
            self._reset_timestamps()
        for position, command in enumerate(self._commands):
            if type(command) is Dispatch:
                if own := bound[number := next(numbers)]:
                    count, work = launches.workgroups[number], launches.work[number]
                    pushed = launches.pushed[number * _PUSHED_BYTES : (number + 1) * _PUSHED_BYTES]
                    scratch = values[command.scratch_bytes]
                    if scratch or count > most or self._work[-1] + work > job.budget:
                        self._dispatch_in_parts(job, own, pushed, count, work, scratch)
                    else:
                        self._work[-1] += work
                        self._buffer.dispatch(own.pipeline, own.layout, own.sets, pushed, count)
            elif type(command) is Barrier:
                self._buffer.barrier()
            elif type(command) is Copy:
                (source, start, _), (target, at, length) = (
                    locate(n, values, table) for n in command
                )
                self._buffer.copy(source.handle, start, target.handle, at, length)
            elif type(command) is Fill:
                self._fill(command.pattern, position, *locate(command.target, values, table))
            if timed:
                # They run one by one, so that no time is counted twice.
                self._buffer.barrier()
                self._write_timestamp(position + 1)

    def _fill(
        self, pattern: int, position: int, target: Allocation, offset: int, length: int
    ) -> None:
        """Vulkan fills whole words; the bytes at either end are copied from the block."""
        block = self._block_starts[position]
        self._words[block // WORD : block // WORD + 2] = pattern & 0xFFFF_FFFF
        head = min(-offset % WORD, length)
        middle = (length - head) // WORD * WORD
        tail = length - head - middle
        buffer, start = target.handle, offset + head
        self._buffer.copy(self._blocks.handle, block, buffer, offset, head)
        if middle:
            rotated = int(self._blocks.bytes[block + head :][:WORD].view(np.uint32)[0])
            self._buffer.fill(buffer, start, middle, rotated)
        self._buffer.copy(self._blocks.handle, block + head, buffer, start + middle, tail)

    def _dispatch_in_parts(
        self, job: Job, bound: Bound, pushed: bytes, count: int, work: int, scratch_bytes: int
    ) -> None:
        """Each part fits the device's count of workgroups, the budget and the scratch memory."""
        step = min(self._hardware.limits.workgroup_count, count * job.budget // work or 1)
        if scratch_bytes:
            step = min(step, job.values[-1] // scratch_bytes)
        for first in range(0, count, step):
            part = min(step, count - first)
            if self._work[-1] and self._work[-1] + work * part / count > job.budget:
                self._start_submission()
            self._work[-1] += work * part / count
            if scratch_bytes:
                self._buffer.barrier()
            pushed = first.to_bytes(WORD, "little") + pushed[WORD:]
            self._buffer.dispatch(bound.pipeline, bound.layout, bound.sets, pushed, part)

    def _reset_timestamps(self) -> None:
        if not self._hardware.timestamp_bits:
            raise DeviceError(f"{self._hardware.name} has no timestamps to time kernels with")
        api, count = self._api, len(self._commands) + 1
        if self._timestamps is None:
            info = vk.QueryPoolCreateInfo(queryType=vk.QUERY_TYPE_TIMESTAMP, queryCount=count)
            create = self._connection.create
            self._timestamps = create(self, api.vkCreateQueryPool, api.vkDestroyQueryPool, info)
        api.vkCmdResetQueryPool(self._buffer.handle, self._timestamps, 0, count)
        self._write_timestamp(0)

    def _write_timestamp(self, index: int) -> None:
        stage = vk.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        self._api.vkCmdWriteTimestamp(self._buffer.handle, stage, self._timestamps, index)

    def _read_times(self) -> list[float]:
        ticks = (ctypes.c_uint64 * (len(self._commands) + 1))()
        flags = vk.QUERY_RESULT_64_BIT | vk.QUERY_RESULT_WAIT_BIT
        device, size = self._connection.handle, ctypes.sizeof(ticks)
        self._api.vkGetQueryPoolResults(
            device, self._timestamps, 0, len(ticks), size, ticks, size // len(ticks), flags
        )
        period = 1 << self._hardware.timestamp_bits
        return [
            (stop - start) % period * self._hardware.seconds_per_tick
            for start, stop in itertools.pairwise(ticks)
        ]


def _block_bytes(command: Command) -> int:
    if isinstance(command, Dispatch):
        return WORD * (2 + len(command.constants) + 2 * len(export_of(command).writes))
    return 2 * WORD if isinstance(command, Fill) else 0
