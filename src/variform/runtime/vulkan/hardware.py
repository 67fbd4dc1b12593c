"""What a physical device can do, in the terms that variants' conditions use."""

from collections.abc import Mapping
from typing import NamedTuple

from variform.runtime.vulkan import abi
from variform.runtime.vulkan import api as vk
from variform.runtime.vulkan.loader import NEWEST_VERSION, Instance, listed
from variform.runtime.vulkan.structures import Struct, chain


class _FeatureGroup(NamedTuple):
    """A feature structure, which is valid from a Vulkan version on or with an extension.

    `features` maps each member that the driver enables to the SPIR-V capability that it gives.
    """

    structure: type[Struct]
    version: tuple[int, int] | None
    extension: str | None
    spirv_extension: str | None
    features: Mapping[str, str | None]


_CORE_FEATURES = {"shaderInt16": "Int16", "shaderInt64": "Int64", "shaderFloat64": "Float64"}
_FEATURE_GROUPS = (
    _FeatureGroup(
        vk.PhysicalDevice16BitStorageFeatures,
        (1, 1),
        None,
        None,
        {"storageBuffer16BitAccess": "StorageBuffer16BitAccess"},
    ),
    _FeatureGroup(
        vk.PhysicalDevice8BitStorageFeatures,
        (1, 2),
        "VK_KHR_8bit_storage",
        "SPV_KHR_8bit_storage",
        {"storageBuffer8BitAccess": "StorageBuffer8BitAccess"},
    ),
    _FeatureGroup(
        vk.PhysicalDeviceShaderFloat16Int8Features,
        (1, 2),
        "VK_KHR_shader_float16_int8",
        None,
        {"shaderFloat16": "Float16", "shaderInt8": "Int8"},
    ),
    _FeatureGroup(
        vk.PhysicalDeviceBufferDeviceAddressFeatures,
        (1, 2),
        "VK_KHR_buffer_device_address",
        "SPV_KHR_physical_storage_buffer",
        {"bufferDeviceAddress": "PhysicalStorageBufferAddresses"},
    ),
    _FeatureGroup(
        vk.PhysicalDeviceVulkanMemoryModelFeatures,
        (1, 2),
        "VK_KHR_vulkan_memory_model",
        "SPV_KHR_vulkan_memory_model",
        {
            "vulkanMemoryModel": "VulkanMemoryModel",
            "vulkanMemoryModelDeviceScope": "VulkanMemoryModelDeviceScope",
        },
    ),
    _FeatureGroup(
        vk.PhysicalDeviceSubgroupSizeControlFeatures,
        (1, 3),
        "VK_EXT_subgroup_size_control",
        None,
        {"computeFullSubgroups": None, "subgroupSizeControl": None},
    ),
    _FeatureGroup(
        vk.PhysicalDeviceShaderIntegerDotProductFeatures,
        (1, 3),
        "VK_KHR_shader_integer_dot_product",
        "SPV_KHR_integer_dot_product",
        {"shaderIntegerDotProduct": "DotProduct"},
    ),
    _FeatureGroup(
        vk.PhysicalDeviceCooperativeMatrixFeaturesKHR,
        None,
        "VK_KHR_cooperative_matrix",
        "SPV_KHR_cooperative_matrix",
        {"cooperativeMatrix": "CooperativeMatrixKHR"},
    ),
)
_SUBGROUP_CAPABILITIES = {
    vk.SUBGROUP_FEATURE_BASIC_BIT: "GroupNonUniform",
    vk.SUBGROUP_FEATURE_ARITHMETIC_BIT: "GroupNonUniformArithmetic",
}
_GPU_TYPES = (
    vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
    vk.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU,
    vk.PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU,
)
# Drivers that don't wholly conform must be told that their user knows it.
_PORTABILITY = "VK_KHR_portability_subset"
_FLOAT_CONTROLS = "VK_KHR_shader_float_controls"
_WIDTHS_WITH_F16: Mapping[int, tuple[int, ...]] = {
    vk.SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL: (16,),
    vk.SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY: (16, 64),
    vk.SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE: (16, 32, 64),
}
# Whether each is a product of bytes.
_MATRIX_TYPES = {
    (vk.COMPONENT_TYPE_FLOAT16_KHR,) * 2 + (vk.COMPONENT_TYPE_FLOAT32_KHR,) * 2: False,
    (vk.COMPONENT_TYPE_SINT8_KHR,) * 2 + (vk.COMPONENT_TYPE_SINT32_KHR,) * 2: True,
}


def _widths_with(controls: Struct, mode: str, independence: int) -> tuple[int, ...]:
    """Asking for a mode in f16 may take asking for it in other widths too."""
    together = _WIDTHS_WITH_F16[independence]
    return together if all(getattr(controls, f"{mode}Float{n}") for n in together) else ()


class Limits(NamedTuple):
    workgroup_count: int
    buffer_range: int
    buffer_alignment: int
    buffers_per_kernel: int
    allocation_size: int


class Hardware:
    """A physical device. `features` and `extensions` are what to enable when it is opened."""

    def __init__(self, instance: Instance, handle: int) -> None:
        self.instance = instance
        self.handle = handle
        properties = vk.PhysicalDeviceProperties()
        instance.vkGetPhysicalDeviceProperties(handle, properties)
        self.name: str = properties.deviceName.decode(errors="replace")
        driver = properties.vendorID, properties.deviceID, properties.driverVersion
        self.identity = "-".join(
            [*map("{:x}".format, driver), bytes(properties.pipelineCacheUUID).hex()]
        )
        self.is_gpu = properties.deviceType in _GPU_TYPES
        # Discrete GPUs come first, and software last.
        self.rank = _GPU_TYPES.index(properties.deviceType) if self.is_gpu else len(_GPU_TYPES)
        version = properties.apiVersion >> 22 & 0x7F, properties.apiVersion >> 12 & 0x3FF
        self.version = min(version, NEWEST_VERSION)
        self.features = vk.PhysicalDeviceFeatures2()
        self.extensions: list[str] = []
        # The sizes of subgroup that a pipeline may ask for.
        self.requirable_subgroups: list[int] = []
        self.answers: dict[tuple[str, str], int] = {}
        self._find_queue_family(properties.limits.timestampPeriod)
        self.is_usable = self.version >= (1, 1) and self.queue_family is not None
        if self.is_usable:
            self._read_limits(properties.limits)
            self._read_features()

    def has(self, capability: str) -> bool:
        return bool(self.answers.get((abi.CAPABILITY, capability)))

    def _find_queue_family(self, nanoseconds_per_tick: float) -> None:
        command = self.instance.vkGetPhysicalDeviceQueueFamilyProperties
        self.queue_family: int | None = None
        for index, family in enumerate(listed(vk.QueueFamilyProperties, command, self.handle)):
            if family.queueFlags & vk.QUEUE_COMPUTE_BIT:
                self.queue_family = index
                self.timestamp_bits: int = family.timestampValidBits
                self.seconds_per_tick = nanoseconds_per_tick * 1e-9
                return

    def _read_limits(self, limits: Struct) -> None:
        subgroup = vk.PhysicalDeviceSubgroupProperties()
        maintenance = vk.PhysicalDeviceMaintenance3Properties()
        properties = vk.PhysicalDeviceProperties2(pNext=chain([subgroup, maintenance]))
        self.instance.vkGetPhysicalDeviceProperties2(self.handle, properties)
        self.subgroup_size: int = subgroup.subgroupSize
        self.limits = Limits(
            workgroup_count=limits.maxComputeWorkGroupCount[0],
            buffer_range=limits.maxStorageBufferRange,
            buffer_alignment=limits.minStorageBufferOffsetAlignment,
            buffers_per_kernel=min(
                limits.maxPerStageDescriptorStorageBuffers, limits.maxDescriptorSetStorageBuffers
            ),
            allocation_size=maintenance.maxMemoryAllocationSize,
        )
        properties_by_key = {
            "workgroup_size": min(
                limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0]
            ),
            "shared_memory_bytes": limits.maxComputeSharedMemorySize,
            "buffers_per_kernel": self.limits.buffers_per_kernel,
            "subgroup_size": self.subgroup_size,
            "is_gpu": self.is_gpu,
        }
        self.answers["hal.executable.format", abi.FORMAT] = True
        self.answers |= {(abi.PROPERTY, key): value for key, value in properties_by_key.items()}
        in_compute = subgroup.supportedStages & vk.SHADER_STAGE_COMPUTE_BIT
        for bit, capability in _SUBGROUP_CAPABILITIES.items():
            supported = bool(in_compute and subgroup.supportedOperations & bit)
            self.answers[abi.CAPABILITY, capability] = supported

    def _read_features(self) -> None:
        command = self.instance.vkEnumerateDeviceExtensionProperties
        extensions = listed(vk.ExtensionProperties, command, self.handle, None)
        offered = {extension.extensionName.decode() for extension in extensions}
        self.extensions += offered & {_PORTABILITY}
        self._read_float_controls(offered)
        if self.version >= (1, 3) or "VK_KHR_maintenance4" in offered:
            most = self._properties(vk.PhysicalDeviceMaintenance4Properties()).maxBufferSize
            self.limits = self.limits._replace(
                allocation_size=min(most, self.limits.allocation_size)
            )
        supported = vk.PhysicalDeviceFeatures2()
        self.instance.vkGetPhysicalDeviceFeatures2(self.handle, supported)
        self._enable(_CORE_FEATURES, supported.features, self.features.features)
        enabled = []
        for group in _FEATURE_GROUPS:
            is_core = group.version is not None and self.version >= group.version
            is_present = is_core or group.extension in offered
            found, wanted = group.structure(), group.structure()
            if is_present:
                supported = vk.PhysicalDeviceFeatures2(pNext=found)
                self.instance.vkGetPhysicalDeviceFeatures2(self.handle, supported)
                enabled.append(wanted)
                if group.extension and not is_core:
                    self.extensions.append(group.extension)
            # With the model but not that scope, no other kernel could use the device's scope.
            if getattr(found, "vulkanMemoryModelDeviceScope", True):
                self._enable(group.features, found, wanted)
            if group.spirv_extension:
                self.answers[abi.EXTENSION, group.spirv_extension] = is_present
        self.answers[abi.CAPABILITY, "DotProductInput4x8BitPacked"] = self.has("DotProduct")
        self.features.set("pNext", chain(enabled))
        if any(getattr(group, "subgroupSizeControl", 0) for group in enabled):
            self._read_subgroup_sizes()
        has_full_subgroups = any(getattr(group, "computeFullSubgroups", 0) for group in enabled)
        if self.has("CooperativeMatrixKHR") and has_full_subgroups:
            self._read_matrix_shapes()

    def _properties(self, structure: Struct) -> Struct:
        properties = vk.PhysicalDeviceProperties2(pNext=structure)
        self.instance.vkGetPhysicalDeviceProperties2(self.handle, properties)
        return structure

    def _read_subgroup_sizes(self) -> None:
        control = self._properties(vk.PhysicalDeviceSubgroupSizeControlProperties())
        if control.requiredSubgroupSizeStages & vk.SHADER_STAGE_COMPUTE_BIT:
            sizes = range(control.minSubgroupSize, control.maxSubgroupSize + 1)
            self.requirable_subgroups = [size for size in sizes if size.bit_count() == 1]

    def _read_float_controls(self, offered: set[str]) -> None:
        controls = vk.PhysicalDeviceFloatControlsProperties()
        if self.version < (1, 2):
            self.extensions += offered & {_FLOAT_CONTROLS}
        if self.version >= (1, 2) or _FLOAT_CONTROLS in offered:
            self._properties(controls)
        # The widths of the floats whose NaN, infinity and signed zero a kernel can ask to keep.
        self.preserving_widths = [
            width
            for width in (32, 64)
            if getattr(controls, f"shaderSignedZeroInfNanPreserveFloat{width}")
        ]
        self.subnormal_widths = _widths_with(
            controls, "shaderDenormPreserve", controls.denormBehaviorIndependence
        )
        self.rounding_widths = _widths_with(
            controls, "shaderRoundingModeRTE", controls.roundingModeIndependence
        )

    def _enable(self, features: Mapping[str, str | None], found: Struct, wanted: Struct) -> None:
        for feature, capability in features.items():
            setattr(wanted, feature, getattr(found, feature))
            if capability:
                self.answers[abi.CAPABILITY, capability] = bool(getattr(found, feature))

    def _read_matrix_shapes(self) -> None:
        command = self.instance.vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR
        for shape in listed(vk.CooperativeMatrixPropertiesKHR, command, self.handle):
            of_bytes = _MATRIX_TYPES.get((shape.AType, shape.BType, shape.CType, shape.ResultType))
            is_plain = shape.scope == vk.SCOPE_SUBGROUP_KHR and not shape.saturatingAccumulation
            if of_bytes is not None and is_plain and self.rounding_widths:
                for size in self.requirable_subgroups or [self.subgroup_size]:
                    key = abi.matrix_key(shape.MSize, shape.NSize, shape.KSize, size, of_bytes)
                    self.answers[abi.PROPERTY, key] = True
