"""Writing commands into a Vulkan command buffer, for one set of sizes and buffers."""

import ctypes
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from variform.errors import DeviceError
from variform.runtime.driver import Barrier, Binding, Command, Copy, Dispatch, Fault, Fill
from variform.runtime.vulkan import abi
from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.buffers import CallBuffer, ConstantBuffer, VulkanBuffer
from variform.runtime.vulkan.connection import CommandBuffer
from variform.runtime.vulkan.memory import WORD, Allocation, Memory, Placement, round_up
from variform.runtime.vulkan.pipelines import Pipeline, VulkanExecutable
from variform.runtime.vulkan.structures import array_of, handles


class Range(NamedTuple):
    allocation: Allocation
    offset: int
    length: int


class Encoded:
    """A command buffer and all that it refers to, but for the buffers of its table."""

    def __init__(
        self,
        memory: Memory,
        commands: Sequence[Command],
        values: Sequence[int],
        table: Sequence[VulkanBuffer],
        timed: bool,
    ) -> None:
        self._connection = connection = memory.connection
        self._api = connection.api
        self._hardware = connection.hardware
        self._values = values
        self._command_count = len(commands)
        self._buffer = CommandBuffer(connection)
        self._descriptor_pool = self._create_descriptor_pool(commands)
        self._timestamps = self._create_timestamps() if timed else None
        # Each command has a parameter block, of which few are used.
        sizes = [
            round_up(_block_bytes(c), self._hardware.limits.buffer_alignment) for c in commands
        ]
        self._block_starts = [0, *itertools.accumulate(sizes)]
        self._blocks = memory.allocate(self._block_starts[-1], Placement.HOST)
        self._words = self._blocks.bytes.view(np.uint32)
        self._words[:] = 0
        self._reporting: list[int] = []
        self._encode(commands, table)
        self._statuses = np.array([self._block_starts[i] // WORD for i in self._reporting], np.intp)

    def run(self, seconds: list[float] | None) -> Fault | None:
        self._buffer.run()
        if seconds is not None:
            seconds += self._read_times()
        statuses = self._words[self._statuses]
        if not statuses.any():
            return None
        self._words[self._statuses] = 0
        first = int(statuses.nonzero()[0][0])
        if statuses[first] == abi.LOOP_CUT_SHORT:
            raise DeviceError(
                f"{self._hardware.name} stops a kernel's loops after about 65,535 iterations, and"
                " this call needs more: use another Vulkan driver, or the CPU"
            )
        return Fault(self._reporting[first], int(statuses[first]))

    def _encode(self, commands: Sequence[Command], table: Sequence[VulkanBuffer]) -> None:
        staged = self._staged_extents(commands, table)
        uploads = {buffer: extent for buffer, extent in staged.items() if buffer.is_input}
        for buffer, extent in uploads.items():
            self._buffer.copy(buffer.host.handle, 0, buffer.device.handle, 0, extent)
        if uploads:
            self._buffer.barrier()
        self._write_timestamp(0)
        for position, command in enumerate(commands):
            ranges = [self._locate(binding, table) for binding, _ in _accesses(command)]
            if isinstance(command, Dispatch):
                self._dispatch(command, position, ranges)
            elif isinstance(command, Copy):
                self._copy(*ranges)
            elif isinstance(command, Fill):
                self._fill(command.pattern, position, ranges[0])
            # Timed commands run one by one, so that no time is counted twice.
            if isinstance(command, Barrier) == (self._timestamps is None):
                self._buffer.barrier()
            self._write_timestamp(position + 1)
        if len(staged) > len(uploads):
            self._buffer.barrier()
        for buffer, extent in staged.items():
            if not buffer.is_input:
                self._buffer.copy(buffer.device.handle, 0, buffer.host.handle, 0, extent)
        self._buffer.finish()

    def _staged_extents(
        self, commands: Sequence[Command], table: Sequence[VulkanBuffer]
    ) -> dict[CallBuffer, int]:
        """How much of each staged input is read, and of each staged result written."""
        extents: dict[CallBuffer, int] = {}
        for binding, is_written in itertools.chain.from_iterable(map(_accesses, commands)):
            buffer = table[binding.buffer] if isinstance(binding.buffer, int) else None
            if (
                isinstance(buffer, CallBuffer)
                and buffer.is_staged
                and buffer.is_input != is_written
            ):
                end = self._values[binding.offset] + self._values[binding.length]
                extents[buffer] = max(end, extents.get(buffer, 0))
        return extents

    def _locate(self, binding: Binding, table: Sequence[VulkanBuffer]) -> Range:
        buffer = table[binding.buffer] if isinstance(binding.buffer, int) else binding.buffer
        assert isinstance(buffer, CallBuffer | ConstantBuffer)
        length = self._values[binding.length]
        # An empty range may lie at the very end of its buffer, where no descriptor can start.
        return Range(*buffer.locate(self._values[binding.offset] if length else 0, length), length)

    def _copy(self, source: Range, target: Range) -> None:
        self._buffer.copy(
            source.allocation.handle,
            source.offset,
            target.allocation.handle,
            target.offset,
            target.length,
        )

    def _fill(self, pattern: int, position: int, target: Range) -> None:
        """Vulkan fills whole words; the bytes at either end are copied from the block."""
        block = self._block_starts[position]
        self._words[block // WORD : block // WORD + 2] = pattern & 0xFFFF_FFFF
        head = min(-target.offset % WORD, target.length)
        middle = (target.length - head) // WORD * WORD
        tail = target.length - head - middle
        buffer, start = target.allocation.handle, target.offset + head
        self._buffer.copy(self._blocks.handle, block, buffer, target.offset, head)
        if middle:
            rotated = int(self._blocks.bytes[block + head :][:WORD].view(np.uint32)[0])
            self._api.vkCmdFillBuffer(self._buffer.handle, buffer, start, middle, rotated)
        self._buffer.copy(self._blocks.handle, block + head, buffer, start + middle, tail)

    def _dispatch(self, command: Dispatch, position: int, ranges: list[Range]) -> None:
        count, *other_axes = (self._values[axis] for axis in command.workgroups)
        if not count or not all(other_axes):
            return
        assert other_axes == [1, 1], "kernels number their workgroups along one axis"
        assert isinstance(command.executable, VulkanExecutable)
        export = command.executable.exports[command.ordinal]
        sizes = [self._values[constant] for constant in command.constants]
        block = [0, *sizes[abi.PUSHED_SIZES :]]
        addressed = self._needs_addresses(export, ranges)
        if addressed:
            block += [0] * (2 * abi.first_address(len(sizes)) - len(block))
            for allocation, offset, _ in ranges:
                block += reversed(divmod(allocation.address + offset, 2**32))
            ranges = []
        if addressed or export.has_parameter_block:
            start = self._block_starts[position]
            self._words[start // WORD :][: len(block)] = block
            ranges = [*ranges, Range(self._blocks, start, WORD * len(block))]
            self._reporting.append(position)
        pipeline = command.executable.pipeline(command.ordinal, addressed)
        self._bind(pipeline, ranges)
        step = self._hardware.limits.workgroup_count
        for first in range(0, count, step):
            words = (ctypes.c_uint32 * abi.PUSH_CONSTANT_WORDS)(first, *sizes[: abi.PUSHED_SIZES])
            stage, size = vk.SHADER_STAGE_COMPUTE_BIT, ctypes.sizeof(words)
            self._api.vkCmdPushConstants(
                self._buffer.handle, pipeline.layout, stage, 0, size, words
            )
            self._api.vkCmdDispatch(self._buffer.handle, min(step, count - first), 1, 1)

    def _needs_addresses(self, export: abi.Export, ranges: Sequence[Range]) -> bool:
        """Whether descriptors can't reach a dispatch's buffers."""
        limits, name = self._hardware.limits, self._hardware.name
        for (_, _, length), capacity in zip(ranges, export.capacities, strict=True):
            if length > capacity:
                raise DeviceError(
                    f"a tensor of {length:,} bytes has more elements than a Vulkan kernel can index"
                )
        longest = max((round_up(length, WORD) for _, _, length in ranges), default=0)
        descriptors = len(ranges) + export.has_parameter_block
        if longest > limits.buffer_range:
            obstacle = f"binds at most {limits.buffer_range:,} bytes, and a tensor has {longest:,}"
        elif descriptors > limits.buffers_per_kernel:
            obstacle = f"binds at most {limits.buffers_per_kernel} buffers, not {descriptors}"
        else:
            return False
        if export.addressed_code and self._hardware.has("PhysicalStorageBufferAddresses"):
            return True
        raise DeviceError(f"{name} {obstacle}; it has no buffer device addresses to use instead")

    def _bind(self, pipeline: Pipeline, ranges: Sequence[Range]) -> None:
        device, sets = self._connection.handle, handles(0)
        info = vk.DescriptorSetAllocateInfo(
            descriptorPool=self._descriptor_pool,
            descriptorSetCount=1,
            pSetLayouts=handles(pipeline.set_layout),
        )
        self._api.vkAllocateDescriptorSets(device, info, sets)
        buffers = [
            vk.DescriptorBufferInfo(
                buffer=allocation.handle, offset=offset, range=round_up(max(length, 1), WORD)
            )
            for allocation, offset, length in ranges
        ]
        writes = [
            vk.WriteDescriptorSet(
                dstSet=sets[0],
                dstBinding=binding,
                descriptorCount=1,
                descriptorType=vk.DESCRIPTOR_TYPE_STORAGE_BUFFER,
                pBufferInfo=buffer,
            )
            for binding, buffer in enumerate(buffers)
        ]
        self._api.vkUpdateDescriptorSets(device, len(writes), array_of(writes), 0, None)
        handle, compute = self._buffer.handle, vk.PIPELINE_BIND_POINT_COMPUTE
        self._api.vkCmdBindPipeline(handle, compute, pipeline.handle)
        self._api.vkCmdBindDescriptorSets(handle, compute, pipeline.layout, 0, 1, sets, 0, None)

    def _create_descriptor_pool(self, commands: Sequence[Command]) -> int:
        counts = [len(c.bindings) + 1 for c in commands if isinstance(c, Dispatch)] or [1]
        size = vk.DescriptorPoolSize(
            type=vk.DESCRIPTOR_TYPE_STORAGE_BUFFER, descriptorCount=sum(counts)
        )
        info = vk.DescriptorPoolCreateInfo(maxSets=len(counts), poolSizeCount=1, pPoolSizes=size)
        api = self._api
        return self._connection.create(
            self, api.vkCreateDescriptorPool, api.vkDestroyDescriptorPool, info
        )

    def _create_timestamps(self) -> int:
        if not self._hardware.timestamp_bits:
            raise DeviceError(f"{self._hardware.name} has no timestamps to time kernels with")
        api, count = self._api, self._command_count + 1
        info = vk.QueryPoolCreateInfo(queryType=vk.QUERY_TYPE_TIMESTAMP, queryCount=count)
        pool = self._connection.create(self, api.vkCreateQueryPool, api.vkDestroyQueryPool, info)
        api.vkCmdResetQueryPool(self._buffer.handle, pool, 0, count)
        return pool

    def _write_timestamp(self, index: int) -> None:
        if self._timestamps is not None:
            stage = vk.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
            self._api.vkCmdWriteTimestamp(self._buffer.handle, stage, self._timestamps, index)

    def _read_times(self) -> list[float]:
        ticks = (ctypes.c_uint64 * (self._command_count + 1))()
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
