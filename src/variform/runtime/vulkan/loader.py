"""Finding the Vulkan loader, and calling through it."""

import ctypes
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from variform.errors import DeviceError
from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.structures import Struct, array_of, strings

_S = TypeVar("_S", bound=Struct)

# The loader's names, and where it comes from. macOS searches neither of the folders that installers
# use, and its one driver, MoltenVK, also works without a loader.
LIBRARIES, _SOURCE = {
    "win32": (["vulkan-1.dll"], "it comes with your GPU's driver"),
    "darwin": (
        [
            folder + name
            for name in ("libvulkan.1.dylib", "libMoltenVK.dylib")
            for folder in ("", "/usr/local/lib/", "/opt/homebrew/lib/")
        ],
        "install the Vulkan SDK, or Homebrew's molten-vk",
    ),
}.get(sys.platform, (["libvulkan.so.1"], "on Debian, it is in libvulkan1"))
# The newest version that the driver knows. It works with devices from 1.1 on.
NEWEST_VERSION = (1, 3)

# Converting arguments takes most of these commands' time, and each dispatch needs them. So their
# callers give every handle as a ctypes object, and no integer of more than 32 bits.
_UNCHECKED = (
    "vkCmdBindDescriptorSets",
    "vkCmdBindPipeline",
    "vkCmdDispatch",
    "vkCmdPipelineBarrier",
    "vkCmdPushConstants",
)

_NO_DEVICE = "no Vulkan device was found: install the Vulkan driver for your GPU"


class OutOfMemoryError(DeviceError):
    """May go away once cached memory has been freed."""


class _MissingExtensionError(DeviceError):
    pass


def error_of(result: int, command: str) -> DeviceError:
    if result in (vk.ERROR_OUT_OF_DEVICE_MEMORY, vk.ERROR_TOO_MANY_OBJECTS):
        return OutOfMemoryError("the Vulkan device is out of memory")
    if result in (vk.ERROR_OUT_OF_HOST_MEMORY, vk.ERROR_MEMORY_MAP_FAILED):
        return OutOfMemoryError("the Vulkan driver is out of memory on the host")
    if result == vk.ERROR_DEVICE_LOST:
        return DeviceError(
            "the Vulkan device was lost: it was reset or removed, or a kernel ran longer than the"
            " system allows; restart the program to use it again"
        )
    if result == vk.ERROR_INCOMPATIBLE_DRIVER:
        return DeviceError(_NO_DEVICE)
    kind = _MissingExtensionError if result == vk.ERROR_EXTENSION_NOT_PRESENT else DeviceError
    return kind(f"the Vulkan driver failed in {command}: {vk.RESULTS.get(result, result)}")


def _library() -> ctypes.CDLL:
    for name in LIBRARIES:
        with suppress(OSError):
            return ctypes.CDLL(name)
    raise DeviceError(f"Vulkan is not installed: {LIBRARIES[0]} was not found ({_SOURCE})")


class Instance:
    """A VkInstance. Its attributes are Vulkan's commands, which raise `DeviceError` on failure."""

    def __init__(self) -> None:
        self._find = _library().vkGetInstanceProcAddr
        self._find.restype = ctypes.c_void_p
        self._find.argtypes = (ctypes.c_void_p, ctypes.c_char_p)
        self.process = os.getpid()
        self.handle = ctypes.c_void_p()
        major, minor = NEWEST_VERSION
        application = vk.ApplicationInfo(apiVersion=major << 22 | minor << 12)
        # Loaders that have this extension hide drivers such as MoltenVK unless it is asked for.
        info = vk.InstanceCreateInfo(
            flags=vk.INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR,
            pApplicationInfo=application,
            enabledExtensionCount=1,
            ppEnabledExtensionNames=strings(["VK_KHR_portability_enumeration"]),
        )
        try:
            self.vkCreateInstance(info, None, ctypes.byref(self.handle))
        except _MissingExtensionError:
            info = vk.InstanceCreateInfo(pApplicationInfo=application)
            self.vkCreateInstance(info, None, ctypes.byref(self.handle))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in vk.COMMANDS:
            raise AttributeError(name)
        address = self._find(self.handle, name.encode())
        if not address:
            raise DeviceError(f"the Vulkan loader lacks {name}: Vulkan 1.1 or later is needed")
        result, *parameters = vk.COMMANDS[name]
        can_fail, parameters = result is vk.RESULTS, [] if name in _UNCHECKED else parameters
        command = ctypes.CFUNCTYPE(ctypes.c_int32 if can_fail else result, *parameters)(address)

        def checked(*arguments: Any) -> int:
            if (status := int(command(*arguments))) < 0:
                raise error_of(status, name)
            return status

        setattr(self, name, checked if can_fail else command)
        return checked if can_fail else command

    def check_process(self) -> None:
        if os.getpid() != self.process:
            raise DeviceError(
                "a Vulkan device can't be used after a fork: start workers with the 'spawn' method"
            )

    def physical_devices(self) -> list[int]:
        count = ctypes.c_uint32()
        try:
            self.vkEnumeratePhysicalDevices(self.handle, ctypes.byref(count), None)
        except DeviceError:
            # The loader reports drivers that have no device as a failure to initialize.
            raise DeviceError(_NO_DEVICE) from None
        found = (ctypes.c_void_p * count.value)()
        self.vkEnumeratePhysicalDevices(self.handle, ctypes.byref(count), found)
        if not count.value:
            raise DeviceError(_NO_DEVICE)
        return [handle for handle in found[: count.value] if handle]


def listed(kind: type[_S], command: Callable[..., Any], *arguments: Any) -> list[_S]:
    """Calls a command that fills an array: once for the count, once for the contents."""
    count = ctypes.c_uint32()
    command(*arguments, ctypes.byref(count), None)
    if not count.value:
        return []
    found = array_of([kind()] * count.value)
    command(*arguments, ctypes.byref(count), found)
    return list(found[: count.value])
