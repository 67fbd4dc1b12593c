"""The descriptor sets of a list of dispatches, which are written again for each set of sizes."""

import ctypes
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.connection import Connection
from variform.runtime.vulkan.launches import Launcher, Launches
from variform.runtime.vulkan.pipelines import VulkanExecutable
from variform.runtime.vulkan.structures import handles


class Bound(NamedTuple):
    """A pipeline with its set, as Vulkan's commands take them, and the write that fills the set."""

    pipeline: ctypes.c_uint64
    layout: ctypes.c_uint64
    sets: object
    write: bytes


class Descriptors:
    """A structure is slow to make in Python. So each is made once, and only numbers are stored."""

    def __init__(
        self, connection: Connection, launcher: Launcher, blocks: Sequence[tuple[int, int, int]]
    ) -> None:
        """`blocks` has the buffer, offset and length of each dispatch's parameter block."""
        self._connection, self._launcher, api = connection, launcher, connection.api
        # Each row is a VkDescriptorBufferInfo. A dispatch's bindings are followed by its block.
        self._infos = np.zeros((launcher.starts[-1] + len(blocks), 3), np.uint64)
        self._block_rows = [stop + n for n, stop in enumerate(launcher.starts[1:])]
        self._infos[self._block_rows] = np.array(blocks, np.uint64).reshape(-1, 3)
        self._binding_rows = np.delete(np.arange(len(self._infos)), self._block_rows)
        # A dispatch may have a second set, of one descriptor, for its addressed form.
        kind, total = vk.DESCRIPTOR_TYPE_STORAGE_BUFFER, 1 + len(self._infos) + len(blocks)
        size = vk.DescriptorPoolSize(type=kind, descriptorCount=total)
        info = vk.DescriptorPoolCreateInfo(
            maxSets=1 + 2 * len(blocks), poolSizeCount=1, pPoolSizes=size
        )
        self._pool = connection.create(
            self, api.vkCreateDescriptorPool, api.vkDestroyDescriptorPool, info
        )
        self._sets: list[list[Bound | None]] = [[None] * len(blocks) for _ in range(2)]

    def update(self, launches: Launches) -> list[Bound | None]:
        """Gives what each dispatch binds, if it has work. Must come before the sets are bound."""
        self._infos[self._binding_rows] = launches.ranges
        sets, addressed = self._sets, launches.addressed
        bound = [
            sets[n in addressed][n] or self._allocate(n, n in addressed) if count else None
            for n, count in enumerate(launches.workgroups)
        ]
        writes = [each.write for each in bound if each]
        device, api = self._connection.handle, self._connection.api
        api.vkUpdateDescriptorSets(device, len(writes), b"".join(writes), 0, None)
        return bound

    def _allocate(self, number: int, addressed: bool) -> Bound:
        dispatch, export = self._launcher.dispatches[number], self._launcher.exports[number]
        pipeline = cast(VulkanExecutable, dispatch.executable).pipeline(dispatch.ordinal, addressed)
        sets, bindings = handles(0), 0 if addressed else len(export.writes)
        info = vk.DescriptorSetAllocateInfo(
            descriptorPool=self._pool,
            descriptorSetCount=1,
            pSetLayouts=handles(pipeline.set_layout),
        )
        self._connection.api.vkAllocateDescriptorSets(self._connection.handle, info, sets)
        # One write goes on through the bindings that follow.
        write = vk.WriteDescriptorSet(
            dstSet=sets[0],
            descriptorCount=bindings + (addressed or export.has_parameter_block),
            descriptorType=vk.DESCRIPTOR_TYPE_STORAGE_BUFFER,
            pBufferInfo=self._infos[self._block_rows[number] - bindings].ctypes.data,
        )
        handle, layout = map(ctypes.c_uint64, (pipeline.handle, pipeline.layout))
        self._sets[addressed][number] = bound = Bound(handle, layout, sets, bytes(write))
        return bound
