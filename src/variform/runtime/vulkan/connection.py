"""An open device: its queue, and the objects that are made on it."""

import ctypes
import os
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from variform.errors import DeviceError
from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.hardware import Hardware
from variform.runtime.vulkan.pacing import Pace
from variform.runtime.vulkan.structures import Struct, handles, strings

# A wait comes back this often, so that Ctrl-C is heard.
_WAIT_NANOSECONDS = 100_000_000
# A GPU's watchdog has long since spoken by then. A device in software may just be slow.
_PATIENCE_SECONDS = {True: 60, False: 3600}

_STAGES = vk.PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.PIPELINE_STAGE_TRANSFER_BIT
_WRITES = vk.ACCESS_SHADER_WRITE_BIT | vk.ACCESS_TRANSFER_WRITE_BIT
_BEGIN = vk.CommandBufferBeginInfo()
_COMPUTE = vk.PIPELINE_BIND_POINT_COMPUTE


def _after_writes(stages: int, accesses: int) -> tuple[object, ...]:
    """The arguments of a pipeline barrier."""
    barrier = bytes(vk.MemoryBarrier(srcAccessMask=_WRITES, dstAccessMask=accesses))
    return _STAGES, stages, 0, 1, barrier, 0, None, 0, None


_BEFORE_DEVICE = _after_writes(
    _STAGES, _WRITES | vk.ACCESS_SHADER_READ_BIT | vk.ACCESS_TRANSFER_READ_BIT
)
_BEFORE_HOST = _after_writes(vk.PIPELINE_STAGE_HOST_BIT, vk.ACCESS_HOST_READ_BIT)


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
        self.pace = Pace()
        self._is_hung = False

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
        self._check_answers()
        fences = handles(fence)
        self.api.vkResetFences(self.handle, 1, fences)
        try:
            with self._queue_lock:
                self.api.vkQueueSubmit(self._queue, 1, info, fence)
            self._wait(fences)
        except KeyboardInterrupt:
            # The commands may be under way, and their buffers are about to be reused.
            with self._queue_lock:
                self.api.vkQueueWaitIdle(self._queue)
            raise

    def _wait(self, fences: object) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS[self.hardware.is_gpu]
        while self.api.vkWaitForFences(self.handle, 1, fences, True, _WAIT_NANOSECONDS):
            self._is_hung |= time.monotonic() > deadline
            self._check_answers()

    def _check_answers(self) -> None:
        if self._is_hung:
            raise DeviceError(
                f"{self.hardware.name} has stopped answering; restart the program to use it again"
            )

    def _destroy(self, destroy: Callable[..., Any], handle: int) -> None:
        # A device that hangs may still be using the object.
        if os.getpid() == self.api.process and not self._is_hung:
            destroy(self.handle, handle, None)


class CommandBuffer:
    """`begin`, record into `handle`, `finish`, then `run` any number of times, one at a time."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._api = api = connection.api
        # A pool of its own lets each thread record without a lock.
        pool_info = vk.CommandPoolCreateInfo(queueFamilyIndex=connection.hardware.queue_family)
        self._pool = connection.create(
            self, api.vkCreateCommandPool, api.vkDestroyCommandPool, pool_info
        )
        self._fence = connection.create(
            self, api.vkCreateFence, api.vkDestroyFence, vk.FenceCreateInfo()
        )
        buffers = (ctypes.c_void_p * 1)()
        info = vk.CommandBufferAllocateInfo(commandPool=self._pool, commandBufferCount=1)
        api.vkAllocateCommandBuffers(connection.handle, info, buffers)
        self.handle = ctypes.c_void_p(buffers[0])
        self._submission = vk.SubmitInfo(commandBufferCount=1, pCommandBuffers=buffers)

    def begin(self) -> None:
        self._api.vkResetCommandPool(self._connection.handle, self._pool, 0)
        self._api.vkBeginCommandBuffer(self.handle, _BEGIN)
        # Earlier submissions may have written what this one reads.
        self._needs_barrier, self._pushed = True, b""
        self.barrier()

    def barrier(self) -> None:
        """Orders what the device has done so far before later accesses."""
        if self._needs_barrier:
            self._needs_barrier = False
            self._api.vkCmdPipelineBarrier(self.handle, *_BEFORE_DEVICE)

    def dispatch(
        self, pipeline: object, layout: object, sets: object, pushed: bytes, count: int
    ) -> None:
        api, handle, self._needs_barrier = self._api, self.handle, True
        api.vkCmdBindPipeline(handle, _COMPUTE, pipeline)
        api.vkCmdBindDescriptorSets(handle, _COMPUTE, layout, 0, 1, sets, 0, None)
        # All layouts have the same range of push constants, so those outlast a pipeline.
        if pushed != self._pushed:
            self._pushed, stage = pushed, vk.SHADER_STAGE_COMPUTE_BIT
            api.vkCmdPushConstants(handle, layout, stage, 0, len(pushed), pushed)
        api.vkCmdDispatch(handle, count, 1, 1)

    def copy(self, source: int, source_offset: int, target: int, offset: int, length: int) -> None:
        if length:
            self._needs_barrier = True
            region = vk.BufferCopy(srcOffset=source_offset, dstOffset=offset, size=length)
            self._api.vkCmdCopyBuffer(self.handle, source, target, 1, region)

    def fill(self, target: int, offset: int, length: int, word: int) -> None:
        self._needs_barrier = True
        self._api.vkCmdFillBuffer(self.handle, target, offset, length, word)

    def finish(self) -> None:
        self._api.vkCmdPipelineBarrier(self.handle, *_BEFORE_HOST)
        self._api.vkEndCommandBuffer(self.handle)

    def run(self) -> None:
        self._connection.submit(self._submission, self._fence)
