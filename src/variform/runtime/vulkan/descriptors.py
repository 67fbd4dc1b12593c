"""The descriptor sets of a list of commands, which are written again for each set of sizes."""

import ctypes
import struct
from collections.abc import Sequence
from itertools import accumulate

from variform.runtime.driver import Command, Dispatch
from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.connection import Connection
from variform.runtime.vulkan.pipelines import Pipeline
from variform.runtime.vulkan.structures import Struct, handles

_INFO_BYTES = ctypes.sizeof(vk.DescriptorBufferInfo)


class Descriptors:
    """A structure is slow to make in Python. So each is made once, and only numbers are stored."""

    def __init__(self, connection: Connection, commands: Sequence[Command]) -> None:
        self._connection, api = connection, connection.api
        counts = [len(each.bindings) + 1 if isinstance(each, Dispatch) else 0 for each in commands]
        self._starts = [_INFO_BYTES * start for start in accumulate(counts, initial=0)]
        self._infos = (ctypes.c_uint64 * (1 + self._starts[-1] // 8))()
        # A dispatch may have a second set, of one descriptor, for its addressed form.
        kind, total = vk.DESCRIPTOR_TYPE_STORAGE_BUFFER, 1 + sum(counts) + len(counts)
        size = vk.DescriptorPoolSize(type=kind, descriptorCount=total)
        info = vk.DescriptorPoolCreateInfo(
            maxSets=1 + 2 * len(counts), poolSizeCount=1, pPoolSizes=size
        )
        self._pool = connection.create(
            self, api.vkCreateDescriptorPool, api.vkDestroyDescriptorPool, info
        )
        self._sets: dict[tuple[int, Pipeline], tuple[object, bytes, struct.Struct]] = {}
        self._writes: list[bytes] = []

    def point(self, position: int, pipeline: Pipeline, words: Sequence[int]) -> object:
        """Gives a dispatch's set. `words` has a buffer, an offset and a length for each binding."""
        if (known := self._sets.get((position, pipeline))) is None:
            known = self._sets[position, pipeline] = self._allocate(position, pipeline, len(words))
        sets, write, layout = known
        layout.pack_into(self._infos, self._starts[position], *words)
        self._writes.append(write)
        return sets

    def update(self) -> None:
        """Must come before the sets are bound."""
        writes, self._writes = self._writes, []
        device, api = self._connection.handle, self._connection.api
        api.vkUpdateDescriptorSets(device, len(writes), b"".join(writes), 0, None)

    def _allocate(
        self, position: int, pipeline: Pipeline, words: int
    ) -> tuple[object, bytes, struct.Struct]:
        sets = handles(0)
        info = vk.DescriptorSetAllocateInfo(
            descriptorPool=self._pool,
            descriptorSetCount=1,
            pSetLayouts=handles(pipeline.set_layout),
        )
        self._connection.api.vkAllocateDescriptorSets(self._connection.handle, info, sets)
        # One write goes on through the bindings that follow.
        write: Struct = vk.WriteDescriptorSet(
            dstSet=sets[0],
            descriptorCount=words * 8 // _INFO_BYTES,
            descriptorType=vk.DESCRIPTOR_TYPE_STORAGE_BUFFER,
            pBufferInfo=ctypes.addressof(self._infos) + self._starts[position],
        )
        return sets, bytes(write), struct.Struct(f"{words}Q")
