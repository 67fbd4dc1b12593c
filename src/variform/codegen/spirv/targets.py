"""The kinds of Vulkan device that kernels are built for."""

from dataclasses import dataclass, field, replace

from variform.dialects.spirv.attributes import ResourceLimitsAttr, TargetEnvAttr, VceAttr
from variform.transforms.gpu.matrices import MatrixUnit

# Subgroups of at least this many threads mark a GPU on which shared memory pays.
WIDE_SUBGROUP = 32
SUBGROUP_ARITHMETIC = "GroupNonUniformArithmetic"
DOT_CAPABILITIES = ("DotProduct", "DotProductInput4x8BitPacked")
MATRIX_CAPABILITIES = ("CooperativeMatrixKHR", "VulkanMemoryModel", "GroupNonUniform", "Float16")
# Vulkan 1.1 takes SPIR-V 1.3, and everything newer that is used here has an extension.
_VERSION = (1, 3)
_EXTENSIONS = (
    "SPV_KHR_8bit_storage",
    "SPV_KHR_cooperative_matrix",
    "SPV_KHR_integer_dot_product",
    "SPV_KHR_physical_storage_buffer",
    "SPV_KHR_vulkan_memory_model",
)


@dataclass(frozen=True)
class VulkanTarget:
    """What kernels may use. A variant's condition asks only for what its kernels do use.

    With the precision "f16", matrix units may round the operands of any product to it.
    With `emulate`, types that the capabilities don't cover are built from 32-bit words.
    """

    name: str = field(compare=False, repr=False)
    capabilities: tuple[str, ...] = ()
    is_wide: bool = False
    matrix_unit: MatrixUnit | None = None
    precision: str = "f32"
    emulate: bool = True
    index_bits: int = 32

    @property
    def limits(self) -> ResourceLimitsAttr:
        is_large = self.is_wide or self.matrix_unit is not None
        return ResourceLimitsAttr(32768, 256) if is_large else ResourceLimitsAttr()

    def environment(self, *more_capabilities: str) -> TargetEnvAttr:
        matrices = MATRIX_CAPABILITIES if self.matrix_unit else ()
        capabilities = ("Shader", *self.capabilities, *matrices, *more_capabilities)
        return TargetEnvAttr(VceAttr(_VERSION, capabilities, _EXTENSIONS), self.limits)


# Arithmetic on narrow types is as fast in 32 bits, so only their storage is asked for.
_NATIVE = VulkanTarget(
    "vulkan-native",
    (
        "Int64",
        "Float64",
        "StorageBuffer8BitAccess",
        "StorageBuffer16BitAccess",
        SUBGROUP_ARITHMETIC,
    ),
)
_WIDE = replace(_NATIVE, name="vulkan-wide", is_wide=True)
_WITH_DOTS = (*_NATIVE.capabilities, *DOT_CAPABILITIES)
# The first is NVIDIA's and AMD's, and the second Intel's. A pipeline asks for its subgroup size.
_WIDE_UNITS = {
    "vulkan-matrix16": MatrixUnit(16, 16, 16, 32),
    "vulkan-matrix8x16": MatrixUnit(8, 16, 16, 16),
}

# Best first.
VULKAN_TARGETS = {
    target.name: target
    for target in (
        *(replace(_WIDE, name=name, matrix_unit=unit) for name, unit in _WIDE_UNITS.items()),
        replace(_WIDE, name="vulkan-wide-dot", capabilities=_WITH_DOTS),
        _WIDE,
        replace(_NATIVE, name="vulkan-matrix8", matrix_unit=MatrixUnit(8, 8, 8, 8)),
        replace(_NATIVE, name="vulkan-dot", capabilities=_WITH_DOTS),
        _NATIVE,
        VulkanTarget("vulkan-base"),
    )
}
