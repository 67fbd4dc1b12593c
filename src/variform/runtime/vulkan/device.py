"""A Vulkan device, as the runtime sees it."""

import functools
import threading
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from variform.errors import DeviceError
from variform.runtime.driver import Array, Code, Command, Device
from variform.runtime.vulkan.buffers import CallBuffer, ConstantBuffer
from variform.runtime.vulkan.connection import Connection
from variform.runtime.vulkan.hardware import Hardware
from variform.runtime.vulkan.loader import Instance
from variform.runtime.vulkan.memory import Memory
from variform.runtime.vulkan.pipelines import PipelineCache, VulkanExecutable
from variform.runtime.vulkan.template import VulkanTemplate


class VulkanDevice:
    """Opened on first use. `always_stage` treats its memory as a discrete GPU's."""

    def __init__(self, hardware: Hardware, always_stage: bool = False) -> None:
        self.hardware = hardware
        self._always_stage = always_stage
        self._opened: tuple[Memory, PipelineCache] | None = None
        self._lock = threading.Lock()

    @property
    def description(self) -> str:
        return self.hardware.name + ("" if self.hardware.is_gpu else ", in software")

    @property
    def is_accelerator(self) -> bool:
        return self.hardware.is_gpu

    @property
    def properties(self) -> Mapping[tuple[str, str], int]:
        return self.hardware.answers

    def _open(self) -> tuple[Memory, PipelineCache]:
        with self._lock:
            if self._opened is None:
                connection = Connection(self.hardware)
                self._opened = Memory(connection, self._always_stage), PipelineCache(connection)
            return self._opened

    @property
    def _memory(self) -> Memory:
        return (self._opened or self._open())[0]

    def load_executable(self, code: Code) -> VulkanExecutable:
        return VulkanExecutable(code, self._open()[1])

    def import_constant(self, data: NDArray[np.uint8]) -> ConstantBuffer:
        return ConstantBuffer(self._memory, data)

    def import_array(self, array: Array) -> CallBuffer:
        return CallBuffer.holding(self._memory, array)

    def allocate_mappable(self, size: int) -> CallBuffer:
        return CallBuffer(self._memory, size, is_mappable=True)

    def allocate_transient(self, size: int) -> CallBuffer:
        return CallBuffer(self._memory, size, is_mappable=False)

    def prepare(self, commands: Sequence[Command]) -> VulkanTemplate:
        return VulkanTemplate(self._memory, self._open()[1].store, commands)


@functools.cache
def _devices() -> tuple[VulkanDevice, ...]:
    instance = Instance()
    found = [Hardware(instance, handle) for handle in instance.physical_devices()]
    usable = sorted((h for h in found if h.is_usable), key=lambda h: (h.rank, h.name))
    if not usable:
        names = ", ".join(hardware.name for hardware in found)
        raise DeviceError(f"no Vulkan device has Vulkan 1.1 and a compute queue; found: {names}")
    return tuple(map(VulkanDevice, usable))


def open_devices(threads: int | None) -> Sequence[Device]:
    """The machine's devices, GPUs first. They are shared by every module in the process."""
    devices = _devices()
    devices[0].hardware.instance.check_process()
    return devices
