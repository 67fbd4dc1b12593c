"""What six real GPUs say of themselves, and a stand-in driver that says it.

The rows are from reports to vulkan.gpuinfo.org: NVIDIA's, Intel's and Apple's as Khronos keeps them
in Vulkan-Profiles (profiles/LunarG), and Adreno's and Mali's as azhirnov/as-en does
(AE/engine/tools/device_info). Those list no matrix shapes. NVIDIA's are as ncnn prints them for an
RTX 5060, and Intel's are Mesa's for Xe2 (intel_device_info.c). AMD's row is RADV's, and a test
compares them. Only what Variform reads is kept.
"""

import ctypes
from dataclasses import dataclass

from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.device import VulkanDevice
from variform.runtime.vulkan.hardware import Hardware
from variform.runtime.vulkan.structures import Struct

_GIB = 1 << 30
_WIDTHS = 16, 32, 64
_ALL, _ONLY_32, _NONE = (
    getattr(vk, f"SHADER_FLOAT_CONTROLS_INDEPENDENCE_{name}")
    for name in ("ALL", "32_BIT_ONLY", "NONE")
)
_ON_ALL_SIX = """shaderInt8 shaderInt16 shaderFloat16 storageBuffer8BitAccess
    storageBuffer16BitAccess bufferDeviceAddress vulkanMemoryModel vulkanMemoryModelDeviceScope
    subgroupSizeControl computeFullSubgroups shaderIntegerDotProduct"""


@dataclass(frozen=True)
class Gpu:
    name: str
    has_int64: bool
    has_float64: bool
    subgroup: int
    # The least and the most that a pipeline may ask for.
    subgroups: tuple[int, int] | None
    shared_bytes: int
    workgroups: int
    descriptors: int
    buffer_range: int
    buffer_alignment: int
    allocation: int
    # Each is the widths that have the mode, and how independent they are.
    subnormals: tuple[tuple[int, ...], int]
    nearest: tuple[tuple[int, ...], int]
    halves: tuple[tuple[int, int, int], ...] = ()
    bytes: tuple[tuple[int, int, int], ...] = ()
    threads: int = 1024

    def device(self):
        return VulkanDevice(Hardware(_Driver(self), 1))


# fmt: off
GPUS = {
    "NVIDIA": Gpu(
        "GeForce RTX 4070, driver 551.61", has_int64=True, has_float64=True,
        subgroup=32, subgroups=None, shared_bytes=49152, workgroups=2**31 - 1, descriptors=1 << 20,
        buffer_range=4 * _GIB - 1, buffer_alignment=16, allocation=4292870144,
        subnormals=((16,), _ALL), nearest=(_WIDTHS, _ALL),
        halves=((16, 16, 16), (16, 8, 16), (16, 8, 8)), bytes=((16, 16, 32), (16, 8, 32)),
    ),
    "AMD": Gpu(
        "Navi 31, RADV of Mesa 25.0", has_int64=True, has_float64=True,
        subgroup=64, subgroups=(32, 64), shared_bytes=65536, workgroups=2**32 - 1,
        descriptors=8388606, buffer_range=4 * _GIB - 1, buffer_alignment=4, allocation=4 * _GIB - 4,
        subnormals=(_WIDTHS, _ONLY_32), nearest=(_WIDTHS, _ONLY_32),
        halves=((16, 16, 16),), bytes=((16, 16, 16),),
    ),
    "Intel": Gpu(
        "Arc B580, driver 101.8824", has_int64=True, has_float64=True,
        subgroup=32, subgroups=(16, 32), shared_bytes=49152, workgroups=65536, descriptors=1 << 25,
        buffer_range=_GIB - 4, buffer_alignment=64, allocation=4294901760,
        subnormals=(_WIDTHS, _ALL), nearest=(_WIDTHS, _NONE),
        halves=((8, 16, 16),), bytes=((8, 16, 32),),
    ),
    "Apple": Gpu(
        "M1, MoltenVK 1.4.1", has_int64=True, has_float64=False,
        subgroup=32, subgroups=None, shared_bytes=32768, workgroups=1 << 30, descriptors=31,
        buffer_range=4 * _GIB - 1, buffer_alignment=16, allocation=4 * _GIB,
        subnormals=((), _NONE), nearest=(_WIDTHS, _NONE),
    ),
    "Adreno": Gpu(
        "Adreno 740, driver 512.676", has_int64=False, has_float64=False,
        subgroup=64, subgroups=(64, 128), shared_bytes=32768, workgroups=65535, descriptors=1 << 24,
        buffer_range=1 << 27, buffer_alignment=64, allocation=_GIB,
        subnormals=((), _ALL), nearest=((16, 32), _ALL),
    ),
    "Mali": Gpu(
        "Mali-G720, driver r44p1", has_int64=True, has_float64=False,
        subgroup=16, subgroups=None, shared_bytes=32768, workgroups=2**32 - 1, descriptors=500_000,
        buffer_range=2 * _GIB, buffer_alignment=64, allocation=8 * _GIB,
        subnormals=((16, 32), _ALL), nearest=((16, 32), _ALL),
    ),
}
# fmt: on


def _fields(gpu):
    """By Vulkan's names. Any other is 0."""
    least, most = gpu.subgroups or (0, 0)
    return {
        **dict.fromkeys(_ON_ALL_SIX.split(), True),
        **{f"shaderDenormPreserveFloat{width}": True for width in gpu.subnormals[0]},
        **{f"shaderRoundingModeRTEFloat{width}": True for width in gpu.nearest[0]},
        "denormBehaviorIndependence": gpu.subnormals[1],
        "roundingModeIndependence": gpu.nearest[1],
        "deviceName": gpu.name.encode(),
        "deviceType": vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
        "apiVersion": 1 << 22 | 3 << 12,
        "shaderInt64": gpu.has_int64,
        "shaderFloat64": gpu.has_float64,
        "cooperativeMatrix": bool(gpu.halves),
        "subgroupSize": gpu.subgroup,
        "supportedStages": vk.SHADER_STAGE_COMPUTE_BIT,
        "supportedOperations": vk.SUBGROUP_FEATURE_BASIC_BIT | vk.SUBGROUP_FEATURE_ARITHMETIC_BIT,
        "requiredSubgroupSizeStages": vk.SHADER_STAGE_COMPUTE_BIT * bool(gpu.subgroups),
        "minSubgroupSize": least,
        "maxSubgroupSize": most,
        "maxComputeSharedMemorySize": gpu.shared_bytes,
        "maxComputeWorkGroupInvocations": gpu.threads,
        "maxComputeWorkGroupSize": (gpu.threads,),
        "maxComputeWorkGroupCount": (gpu.workgroups,),
        "maxPerStageDescriptorStorageBuffers": gpu.descriptors,
        "maxDescriptorSetStorageBuffers": gpu.descriptors,
        "maxStorageBufferRange": gpu.buffer_range,
        "minStorageBufferOffsetAlignment": gpu.buffer_alignment,
        "maxMemoryAllocationSize": gpu.allocation,
        "maxBufferSize": gpu.allocation,
    }


_STRUCTURES = {kind.structure_type: kind for kind in Struct.__subclasses__()}


def _fill(structure, fields):
    for name, kind in structure._fields_:
        if issubclass(kind, Struct):
            _fill(getattr(structure, name), fields)
        elif name in fields:
            setattr(structure, name, fields[name])
    if following := getattr(structure, "pNext", None):
        kind = _STRUCTURES[ctypes.c_int32.from_address(following).value]
        _fill(kind.from_address(following), fields)


def _lister(rows):
    def command(*arguments):
        count, found = arguments[-2:]
        count._obj.value = len(rows)
        for structure, fields in zip(found or (), rows, strict=False):
            _fill(structure, fields)

    return command


def _shapes(shapes, factor, total):
    types = [getattr(vk, f"COMPONENT_TYPE_{name}_KHR") for name in (factor, factor, total, total)]
    names = "MSize", "NSize", "KSize", "AType", "BType", "CType", "ResultType", "scope"
    return [dict(zip(names, (*n, *types, vk.SCOPE_SUBGROUP_KHR), strict=True)) for n in shapes]


class _Driver:
    """Answers the questions that are asked before a device is opened."""

    def __init__(self, gpu):
        fields = _fields(gpu)
        for query in "Properties", "Properties2", "Features2":
            setattr(self, f"vkGetPhysicalDevice{query}", lambda _, found: _fill(found, fields))
        queue = {"queueFlags": vk.QUEUE_COMPUTE_BIT}
        self.vkGetPhysicalDeviceQueueFamilyProperties = _lister([queue])
        extensions = [{"extensionName": b"VK_KHR_cooperative_matrix"}] * bool(gpu.halves)
        self.vkEnumerateDeviceExtensionProperties = _lister(extensions)
        shapes = _shapes(gpu.halves, "FLOAT16", "FLOAT32") + _shapes(gpu.bytes, "SINT8", "SINT32")
        self.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR = _lister(shapes)
