"""An open device: its queue, and the objects that are made on it."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.hardware import Hardware
from variform.runtime.vulkan.structures import Struct, handles, strings

_FOREVER = 2**64 - 1

# A stage, and an access at that stage.
DEVICE_WRITES = (
    vk.PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.PIPELINE_STAGE_TRANSFER_BIT,
    vk.ACCESS_SHADER_WRITE_BIT | vk.ACCESS_TRANSFER_WRITE_BIT,
)
DEVICE_ACCESSES = (
    DEVICE_WRITES[0],
    DEVICE_WRITES[1] | vk.ACCESS_SHADER_READ_BIT | vk.ACCESS_TRANSFER_READ_BIT,
)
HOST_READS = (vk.PIPELINE_STAGE_HOST_BIT, vk.ACCESS_HOST_READ_BIT)


class Connection:
    """A VkDevice with one queue. It lasts as long as the process."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self.api = hardware.instance
        queue = vk.DeviceQueueCreateInfo(
            queueFamilyIndex=hardware.queue_family,
            queueCount=1,
            pQueuePriorities=(ctypes.c_float * 1)(1.0),
        )
        info = vk.DeviceCreateInfo(
            pNext=hardware.features,
            queueCreateInfoCount=1,
            pQueueCreateInfos=queue,
            enabledExtensionCount=len(hardware.extensions),
            ppEnabledExtensionNames=strings(hardware.extensions),
        )
        self.handle, self._queue = ctypes.c_void_p(), ctypes.c_void_p()
        self.api.vkCreateDevice(hardware.handle, info, None, ctypes.byref(self.handle))
        self.api.vkGetDeviceQueue(self.handle, hardware.queue_family, 0, ctypes.byref(self._queue))
        self._queue_lock = threading.Lock()

    def create(
        self, owner: object, make: Callable[..., Any], destroy: Callable[..., Any], info: Struct
    ) -> int:
        """Makes an object that is destroyed when `owner` goes, the newest first."""
        self.api.check_process()
        handle = ctypes.c_uint64()
        make(self.handle, info, None, ctypes.byref(handle))
        # At exit, another thread may still be running commands that use the object.
        weakref.finalize(owner, self._destroy, destroy, handle.value).atexit = False
        return handle.value

    def submit(self, info: Struct, fence: int) -> None:
        """Runs commands, and waits until they are done."""
        self.api.check_process()
        fences = handles(fence)
        self.api.vkResetFences(self.handle, 1, fences)
        try:
            with self._queue_lock:
                self.api.vkQueueSubmit(self._queue, 1, info, fence)
            self.api.vkWaitForFences(self.handle, 1, fences, True, _FOREVER)
        except KeyboardInterrupt:
            # The commands may be under way, and their buffers are about to be reused.
            with self._queue_lock:
                self.api.vkQueueWaitIdle(self._queue)
            raise

    def _destroy(self, destroy: Callable[..., Any], handle: int) -> None:
        if os.getpid() == self.api.process:
            destroy(self.handle, handle, None)


class CommandBuffer:
    """Record into `handle`, call `finish`, then `run` any number of times, one at a time."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._api = api = connection.api
        # A pool of its own lets each thread record without a lock.
        pool_info = vk.CommandPoolCreateInfo(queueFamilyIndex=connection.hardware.queue_family)
        pool = connection.create(self, api.vkCreateCommandPool, api.vkDestroyCommandPool, pool_info)
        self._fence = connection.create(
            self, api.vkCreateFence, api.vkDestroyFence, vk.FenceCreateInfo()
        )
        buffers = (ctypes.c_void_p * 1)()
        info = vk.CommandBufferAllocateInfo(commandPool=pool, commandBufferCount=1)
        api.vkAllocateCommandBuffers(connection.handle, info, buffers)
        self.handle = buffers[0]
        self._submission = vk.SubmitInfo(commandBufferCount=1, pCommandBuffers=buffers)
        api.vkBeginCommandBuffer(self.handle, vk.CommandBufferBeginInfo())
        # Earlier submissions may have written what this one reads.
        self.barrier()

    def barrier(self, before: tuple[int, int] = DEVICE_ACCESSES) -> None:
        """Orders what the device has written so far before later accesses."""
        memory = vk.MemoryBarrier(srcAccessMask=DEVICE_WRITES[1], dstAccessMask=before[1])
        self._api.vkCmdPipelineBarrier(
            self.handle, DEVICE_WRITES[0], before[0], 0, 1, memory, 0, None, 0, None
        )

    def copy(self, source: int, source_offset: int, target: int, offset: int, length: int) -> None:
        if length:
            region = vk.BufferCopy(srcOffset=source_offset, dstOffset=offset, size=length)
            self._api.vkCmdCopyBuffer(self.handle, source, target, 1, region)

    def finish(self) -> None:
        self.barrier(HOST_READS)
        self._api.vkEndCommandBuffer(self.handle)

    def run(self) -> None:
        self._connection.submit(self._submission, self._fence)
