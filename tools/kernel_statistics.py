"""Prints what a Vulkan driver's compiler makes of each kernel of a module. Nothing is run.

    python -m tools.kernel_statistics model.vfm [--variant NAME] [--json] [--assembly KERNEL]

The driver must have VK_KHR_pipeline_executable_properties. With RADV_FORCE_FAMILY=navi31, Mesa's
RADV compiles for that AMD GPU without having one.
"""

import argparse
import ctypes
import json
import sys
from collections.abc import Iterator
from ctypes import c_char, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from variform.errors import DeviceError, Error
from variform.format import Archive
from variform.runtime import upgrading
from variform.runtime.devices import NamedDevice, find_device
from variform.runtime.driver import Code
from variform.runtime.variants import Choice
from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.device import VulkanDevice
from variform.runtime.vulkan.loader import listed
from variform.runtime.vulkan.structures import Struct

_EXTENSION = "VK_KHR_pipeline_executable_properties"
_CAPTURE_STATISTICS_AND_ASSEMBLY = 0x40 | 0x80
_HEADER = (("sType", c_int32), ("pNext", c_void_p))
_LABELS = (("name", c_char * 256), ("description", c_char * 256))
_QUERY = (vk.RESULTS, c_void_p, c_void_p, c_void_p, c_void_p)
# By VkPipelineExecutableStatisticFormatKHR.
_FORMATS = (c_uint32, ctypes.c_int64, c_uint64, ctypes.c_double)


class _Features(Struct):
    structure_type = 1000269000
    _fields_ = (*_HEADER, ("pipelineExecutableInfo", c_uint32))


class _Executable(Struct):
    structure_type = 1000269003
    _fields_ = (*_HEADER, ("pipeline", c_uint64), ("executableIndex", c_uint32))


class _Statistic(Struct):
    structure_type = 1000269004
    _fields_ = (*_HEADER, *_LABELS, ("format", c_int32), ("value", c_uint64 * 1))


class _Listing(Struct):
    structure_type = 1000269005
    _fields_ = (*_HEADER, *_LABELS, ("isText", c_uint32), ("size", c_size_t), ("data", c_void_p))


class Inspector:
    """Opens a device so that its pipelines keep their statistics."""

    def __init__(self, device: VulkanDevice) -> None:
        self.device, hardware, self._api = device, device.hardware, device.hardware.instance
        command = self._api.vkEnumerateDeviceExtensionProperties
        offered = listed(vk.ExtensionProperties, command, hardware.handle, None)
        if _EXTENSION.encode() not in [extension.extensionName for extension in offered]:
            raise DeviceError(f"{hardware.name} lacks {_EXTENSION}")
        hardware.extensions.append(_EXTENSION)
        wanted = _Features(pNext=hardware.features.pNext, pipelineExecutableInfo=True)
        hardware.features.set("pNext", wanted)
        for name in "Statistics", "InternalRepresentations":
            vk.COMMANDS[f"vkGetPipelineExecutable{name}KHR"] = _QUERY
        create = self._api.vkCreateComputePipelines

        def capturing(device: Any, cache: int, count: int, info: Struct, *rest: Any) -> None:
            self._handle = device
            info.flags |= _CAPTURE_STATISTICS_AND_ASSEMBLY
            create(device, 0, count, info, *rest)

        vars(self._api)["vkCreateComputePipelines"] = capturing

    def statistics(self, pipeline: int) -> dict[str, float]:
        command = self._api.vkGetPipelineExecutableStatisticsKHR
        found = listed(_Statistic, command, self._handle, _Executable(pipeline=pipeline))
        return {n.name.decode(): _FORMATS[n.format].from_buffer(n.value).value for n in found}

    def assembly(self, pipeline: int) -> str:
        """The last of the driver's listings, which is the nearest to machine code."""
        command = self._api.vkGetPipelineExecutableInternalRepresentationsKHR
        arguments = self._handle, _Executable(pipeline=pipeline)
        listings = listed(_Listing, command, *arguments)
        if not listings:
            return ""
        rooms = [ctypes.create_string_buffer(listing.size) for listing in listings]
        for listing, room in zip(listings, rooms, strict=True):
            listing.data = ctypes.addressof(room)
        filled = (_Listing * len(listings))(*listings)
        command(*arguments, ctypes.byref(c_uint32(len(listings))), filled)
        return rooms[-1].value.decode(errors="replace")


def kernels(
    archive: Archive, named: NamedDevice, inspector: Inspector, forced: str | None
) -> Iterator[dict[str, Any]]:
    choice, device = Choice(archive, named, forced), inspector.device
    fitting = (v for v in choice.variants.values() if forced in (None, v.name))
    if (variant := next((v for v in fitting if not v.lacks(device)), None)) is None:
        raise choice.no_match()
    table = upgrading.read_exports(archive, variant.exports)
    details = [export["details"] for export in table["exports"]]
    executable = device.load_executable(Code(archive.read(variant.code), table["layout"], details))
    for ordinal, export in enumerate(table["exports"]):
        pipeline = executable.pipeline(ordinal, addressed=False).handle
        yield {
            "name": export["name"],
            "variant": variant.name,
            "statistics": inspector.statistics(pipeline),
            "assembly": inspector.assembly(pipeline),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modules", nargs="+")
    parser.add_argument("--device", default="vulkan")
    parser.add_argument("--variant")
    parser.add_argument("--json", action="store_true", help="one line for each module")
    parser.add_argument("--assembly", metavar="KERNEL")
    options = parser.parse_args()
    named = find_device(options.device, None)
    if not isinstance(named.device, VulkanDevice):
        raise DeviceError(f"{named.name} is not a Vulkan device")
    inspector = Inspector(named.device)
    for module in options.modules:
        found = list(kernels(Archive(module), named, inspector, options.variant))
        if options.json:
            print(json.dumps(found))
            continue
        for kernel in found:
            if options.assembly is None:
                facts = ", ".join(f"{key} {n}" for key, n in kernel["statistics"].items() if n)
                print(f"{kernel['name']} ({kernel['variant']}): {facts}")
            elif options.assembly == kernel["name"]:
                print(kernel["assembly"])


if __name__ == "__main__":
    try:
        main()
    except Error as error:
        sys.exit(f"error: {error}")
