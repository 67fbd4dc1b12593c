"""Writing commands into Vulkan command buffers, for one set of sizes and buffers at a time."""

import ctypes
import itertools
import struct
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from variform.errors import DeviceError
from variform.runtime.driver import Barrier, Binding, Command, Copy, Dispatch, Fault, Fill
from variform.runtime.stopping import stop_check
from variform.runtime.vulkan import abi
from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.buffers import CallBuffer, VulkanBuffer
from variform.runtime.vulkan.connection import CommandBuffer
from variform.runtime.vulkan.descriptors import Descriptors
from variform.runtime.vulkan.memory import WORD, Allocation, Memory, Placement, round_up
from variform.runtime.vulkan.pacing import OPERATIONS_PER_BYTE
from variform.runtime.vulkan.pipelines import Pipeline, VulkanExecutable

# An allocation, and an offset and a length in it.
Range = tuple[Allocation, int, int]

_PUSHED = [
    struct.Struct(f"{count}i{WORD * (abi.PUSH_CONSTANT_WORDS - count)}x").pack
    for count in range(abi.PUSH_CONSTANT_WORDS + 1)
]


class _Launch(NamedTuple):
    pipeline: Pipeline
    sets: object
    sizes: Sequence[int]
    workgroups: int
    work: int


class Encoder:
    """Command buffers and all that they refer to, but for the buffers of the table.

    All of it serves again for the next sizes, which then cost a few calls for each dispatch.
    """

    def __init__(self, memory: Memory, commands: Sequence[Command]) -> None:
        self._connection = connection = memory.connection
        self._api, self._hardware, self._commands = connection.api, connection.hardware, commands
        self._descriptors = Descriptors(connection, commands)
        self._accesses = list(map(_accesses, commands))
        self._has_staging = not memory.is_unified
        self._buffers: list[CommandBuffer] = []
        # The work in each of the command buffers that are in use.
        self._work: list[float] = []
        self._timestamps: int | None = None
        # Each command has a parameter block, of which few are used.
        alignment = self._hardware.limits.buffer_alignment
        sizes = [round_up(_block_bytes(command), alignment) for command in commands]
        self._block_starts = [0, *itertools.accumulate(sizes)]
        self._blocks = memory.allocate(self._block_starts[-1], Placement.HOST)
        self._words = self._blocks.bytes.view(np.uint32)

    def encode(
        self, values: Sequence[int], table: Sequence[VulkanBuffer], timed: bool, budget: int
    ) -> None:
        """Starts another submission wherever one has `budget` operations."""
        self._values, self._is_timed, self._budget = values, timed, budget
        self._reporting: list[int] = []
        launches = [self._prepare(at, command, table) for at, command in enumerate(self._commands)]
        self._descriptors.update()
        self._statuses = np.array([self._block_starts[i] // WORD for i in self._reporting], np.intp)
        self._work.clear()
        self._start_submission()
        self._record(launches, table)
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
        return Fault(self._reporting[first], int(statuses[first]))

    def _start_submission(self) -> None:
        if self._work:
            self._buffer.finish()
        if len(self._work) == len(self._buffers):
            self._buffers.append(CommandBuffer(self._connection))
        self._buffer: CommandBuffer = self._buffers[len(self._work)]
        self._work.append(0)
        self._buffer.begin()

    def _record(self, launches: Sequence[_Launch | None], table: Sequence[VulkanBuffer]) -> None:
        staged = self._staged_extents(table) if self._has_staging else {}
        uploads = {buffer: extent for buffer, extent in staged.items() if buffer.is_input}
        for buffer, extent in uploads.items():
            self._buffer.copy(buffer.host.handle, 0, buffer.device.handle, 0, extent)
        if uploads:
            self._buffer.barrier()
        if timed := self._is_timed:
            self._reset_timestamps()
        for position, (command, launch) in enumerate(zip(self._commands, launches, strict=True)):
            if launch:
                self._dispatch(launch)
            elif isinstance(command, Copy):
                (source, start, _), (target, offset, length) = self._locate(command, table)
                self._buffer.copy(source.handle, start, target.handle, offset, length)
            elif isinstance(command, Fill):
                self._fill(command.pattern, position, *self._locate([command.target], table)[0])
            # Timed commands run one by one, so that no time is counted twice.
            if isinstance(command, Barrier) != timed:
                self._buffer.barrier()
            if timed:
                self._write_timestamp(position + 1)
        if len(staged) > len(uploads):
            self._buffer.barrier()
        for buffer, extent in staged.items():
            if not buffer.is_input:
                self._buffer.copy(buffer.device.handle, 0, buffer.host.handle, 0, extent)

    def _staged_extents(self, table: Sequence[VulkanBuffer]) -> dict[CallBuffer, int]:
        """How much of each staged input is read, and of each staged result written."""
        extents: dict[CallBuffer, int] = {}
        for binding, is_written in itertools.chain.from_iterable(self._accesses):
            buffer = table[binding.buffer] if isinstance(binding.buffer, int) else None
            if (
                isinstance(buffer, CallBuffer)
                and buffer.is_staged
                and buffer.is_input != is_written
            ):
                end = self._values[binding.offset] + self._values[binding.length]
                extents[buffer] = max(end, extents.get(buffer, 0))
        return extents

    def _locate(self, bindings: Sequence[Binding], table: Sequence[VulkanBuffer]) -> list[Range]:
        values, ranges = self._values, []
        for given, offset, field in bindings:
            buffer: VulkanBuffer = table[given] if type(given) is int else given  # type: ignore[assignment]
            length = values[field]
            # An empty range may lie at the very end of its buffer, where no descriptor can start.
            ranges.append(buffer.locate(values[offset] if length else 0, length))
        return ranges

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
            self._api.vkCmdFillBuffer(self._buffer.handle, buffer, start, middle, rotated)
        self._buffer.copy(self._blocks.handle, block + head, buffer, start + middle, tail)

    def _prepare(
        self, position: int, command: Command, table: Sequence[VulkanBuffer]
    ) -> _Launch | None:
        """For a dispatch that has work: writes its parameter block and its descriptors."""
        if type(command) is not Dispatch:
            return None
        values, (x, y, z) = self._values, command.workgroups
        if not (values[x] and values[y] and values[z]):
            return None
        assert values[y] == values[z] == 1, "kernels number their workgroups along one axis"
        assert isinstance(command.executable, VulkanExecutable)
        export = command.executable.exports[command.ordinal]
        sizes = [values[constant] for constant in command.constants]
        ranges = self._locate(command.bindings, table)
        lengths = [length for _, _, length in ranges]
        addressed = self._needs_addresses(export, lengths)
        if addressed or export.has_parameter_block:
            block = [0, *sizes[abi.PUSHED_SIZES :]]
            if addressed:
                block += [0] * (2 * abi.first_address(len(sizes)) - len(block))
                for allocation, offset, _ in ranges:
                    block += reversed(divmod(allocation.address + offset, 2**32))
                ranges = []
            start = self._block_starts[position]
            self._words[start // WORD :][: len(block)] = block
            ranges.append((self._blocks, start, WORD * len(block)))
            self._reporting.append(position)
        words: list[int] = []
        for allocation, offset, length in ranges:
            words += allocation.handle, offset, -(-length // WORD) * WORD or WORD
        pipeline = command.executable.pipeline(command.ordinal, addressed)
        operations = 0 if command.operations is None else values[command.operations]
        work = 1 + operations + OPERATIONS_PER_BYTE * sum(lengths)
        sets = self._descriptors.point(position, pipeline, words)
        return _Launch(pipeline, sets, sizes[: abi.PUSHED_SIZES], values[x], work)

    def _dispatch(self, launch: _Launch) -> None:
        """One that exceeds the device's count of workgroups, or the budget, goes in parts."""
        (pipeline, sets, sizes, count, work), api = launch, self._api
        step = min(self._hardware.limits.workgroup_count, count * self._budget // work or 1)
        compute, stage = vk.PIPELINE_BIND_POINT_COMPUTE, vk.SHADER_STAGE_COMPUTE_BIT
        for first in range(0, count, step):
            part = min(step, count - first)
            if self._work[-1] and self._work[-1] + work * part / count > self._budget:
                self._start_submission()
            self._work[-1] += work * part / count
            handle, pushed = self._buffer.handle, _PUSHED[1 + len(sizes)](first, *sizes)
            api.vkCmdBindPipeline(handle, compute, pipeline.handle)
            api.vkCmdBindDescriptorSets(handle, compute, pipeline.layout, 0, 1, sets, 0, None)
            api.vkCmdPushConstants(handle, pipeline.layout, stage, 0, len(pushed), pushed)
            api.vkCmdDispatch(handle, part, 1, 1)

    def _needs_addresses(self, export: abi.Export, lengths: Sequence[int]) -> bool:
        """Whether descriptors can't reach a dispatch's buffers."""
        limits, name = self._hardware.limits, self._hardware.name
        for length, capacity in zip(lengths, export.capacities, strict=True):
            if length > capacity:
                raise DeviceError(
                    f"a tensor of {length:,} bytes has more elements than a Vulkan kernel can index"
                )
        longest = round_up(max(lengths, default=0), WORD)
        descriptors = len(lengths) + export.has_parameter_block
        if longest > limits.buffer_range:
            obstacle = f"binds at most {limits.buffer_range:,} bytes, and a tensor has {longest:,}"
        elif descriptors > limits.buffers_per_kernel:
            obstacle = f"binds at most {limits.buffers_per_kernel} buffers, not {descriptors}"
        else:
            return False
        if export.addressed_code and self._hardware.has("PhysicalStorageBufferAddresses"):
            return True
        raise DeviceError(f"{name} {obstacle}; it has no buffer device addresses to use instead")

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


def _accesses(command: Command) -> list[tuple[Binding, bool]]:
    """A command's bindings, and whether it writes each."""
    if isinstance(command, Dispatch):
        assert isinstance(command.executable, VulkanExecutable)
        writes = command.executable.exports[command.ordinal].writes
        return list(zip(command.bindings, writes, strict=True))
    if isinstance(command, Copy):
        return [(command.source, False), (command.target, True)]
    return [(command.target, True)] if isinstance(command, Fill) else []


def _block_bytes(command: Command) -> int:
    if isinstance(command, Dispatch):
        return WORD * (2 + len(command.constants) + 2 * len(command.bindings))
    return 2 * WORD if isinstance(command, Fill) else 0
