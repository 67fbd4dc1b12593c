"""The kinds of Vulkan device that kernels are built for."""

from dataclasses import dataclass, field, replace
from typing import Any

from variform.dialects.spirv.attributes import ResourceLimitsAttr, TargetEnvAttr, VceAttr
from variform.transforms.gpu.matrices import MatrixUnit

# Subgroups of at least this many threads mark a GPU on which shared memory pays.
WIDE_SUBGROUP = 32
SUBGROUP_ARITHMETIC = "GroupNonUniformArithmetic"
DOT_CAPABILITIES = ("DotProduct", "DotProductInput4x8BitPacked")
MATRIX_CAPABILITIES = ("CooperativeMatrixKHR", "VulkanMemoryModel", "GroupNonUniform")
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
    # For a GPU that has few registers, and no shared memory but its cache.
    is_small: bool = False
    matrix_units: tuple[MatrixUnit, ...] = ()
    precision: str = "f32"
    emulate: bool = True
    index_bits: int = 32

    @property
    def matrix_unit(self) -> MatrixUnit | None:
        """Once the target is narrowed to a kernel: the unit that takes its product."""
        return self.matrix_units[0] if self.matrix_units else None

    @property
    def limits(self) -> ResourceLimitsAttr:
        is_large = self.is_wide or self.matrix_unit is not None
        return ResourceLimitsAttr(32768, 256) if is_large else ResourceLimitsAttr()

    def environment(self, *more_capabilities: str) -> TargetEnvAttr:
        matrices = ["Int8" if unit.of_bytes else "Float16" for unit in self.matrix_units]
        matrices += MATRIX_CAPABILITIES if matrices else ()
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
_DOT = replace(_NATIVE, name="vulkan-dot", capabilities=(*_NATIVE.capabilities, *DOT_CAPABILITIES))
_WIDE64 = replace(_DOT, name="vulkan-wide64", is_wide=True)


def _without_int64(name: str, plain: VulkanTarget, **changes: Any) -> VulkanTarget:
    """Many phones lack it, and token ids alone shouldn't cost a model their schedules."""
    capabilities = tuple(each for each in plain.capabilities if each != "Int64")
    return replace(plain, name=name, capabilities=capabilities, **changes)


def _with_units(
    name: str, plain: VulkanTarget, shape: tuple[int, int, int], byte_depth: int, subgroup: int
) -> VulkanTarget:
    """A pipeline asks for its subgroup size."""
    halves = MatrixUnit(*shape, subgroup)
    units = halves, halves._replace(depth=byte_depth, of_bytes=True)
    return replace(plain, name=name, matrix_units=units)


# Best first.
VULKAN_TARGETS = {
    target.name: target
    for target in (
        _with_units("vulkan-matrix16x32", _WIDE64, (16, 16, 16), 32, 32),  # NVIDIA
        _with_units("vulkan-matrix16", _WIDE64, (16, 16, 16), 16, 32),  # AMD
        _with_units("vulkan-matrix8x16", _WIDE64, (8, 16, 16), 32, 16),  # Intel
        _WIDE64,
        _without_int64("vulkan-wide-dot", _DOT, is_wide=True),
        _without_int64("vulkan-wide", _NATIVE, is_wide=True),
        _without_int64("vulkan-small", _DOT, is_small=True),
        _with_units("vulkan-matrix8", _DOT, (8, 8, 8), 8, 8),  # lavapipe
        _DOT,
        _NATIVE,
        VulkanTarget("vulkan-base"),
    )
}
