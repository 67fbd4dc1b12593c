"""From a kernel on tensors to SPIR-V, by way of its schedule."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from variform.codegen.backend import Plan, Requirement, follow_plan, launch_function
from variform.codegen.spirv import cost_model
from variform.codegen.spirv.addressing import use_addresses
from variform.codegen.spirv.conversion.interface import PARAMETER_BLOCK
from variform.codegen.spirv.conversion.kernel import bindings_of, convert_kernel
from variform.codegen.spirv.conversion.types import SpirvTypeConverter, size_in_bytes
from variform.codegen.spirv.features import narrowed
from variform.codegen.spirv.requirements import deduce_requirements
from variform.codegen.spirv.serializer import serialize
from variform.codegen.spirv.steps import finish_mapping, steps_for
from variform.codegen.spirv.targets import DOT_CAPABILITIES, WIDE_SUBGROUP, VulkanTarget
from variform.dialects import gpu, memref
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import size_of
from variform.dialects.spirv import ops
from variform.dialects.spirv.attributes import TargetEnvAttr, VceAttr
from variform.errors import CompileError
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.types import INDEX, MemRefType, ShapedType, byte_width
from variform.runtime.vulkan import abi
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.gpu.emitter import SHARED
from variform.transforms.gpu.mapping import workgroup_loop
from variform.transforms.gpu.scratch import move_to_buffers
from variform.transforms.kernel.families import Classification
from variform.transforms.kernel.plain_dots import expand_bf16_dots, expand_byte_dots
from variform.transforms.kernel.preparing import prepare_kernel
from variform.transforms.kernel.summing import sum_in_blocks
from variform.transforms.kernel.word_products import group_into_words
from variform.transforms.math import expand_math
from variform.transforms.math.quotient import correct_rounded_quotients
from variform.transforms.schedule.choices import Choices
from variform.transforms.schedule.interpreter import apply_script

# What every device has, or nearly: a kernel that may need more also gets an addressed form.
_LEAST_BUFFER_RANGE = 1 << 27
_USUAL_DESCRIPTORS = 8
# These go without saying on a device that takes the format at all.
_GIVEN = ("Shader", "Matrix", "SPV_KHR_storage_buffer_storage_class", "SPV_KHR_16bit_storage")
_PRIVATE_BYTES = 1 << 16


@dataclass(frozen=True)
class GeneratedKernel:
    """`export` is what the driver is told about the kernel, but for where its code lies."""

    binary: bytes
    addressed_binary: bytes | None
    launch: FuncOp
    requirements: tuple[Requirement, ...]
    export: abi.Export


def plan_kernel(kernel: FuncOp, target: VulkanTarget, plain: bool = False) -> Plan:
    target, kernel = narrowed(target, kernel), kernel.clone()
    prepare_kernel(kernel)
    correct_rounded_quotients(kernel)
    group_into_words(kernel)
    expand_bf16_dots(kernel)
    expand_math(kernel)
    found = Classification.of(kernel)
    found = found._replace(family="plain") if plain else found
    return Plan.shipped(kernel, "vulkan", *cost_model.choose(found, target))


def generate_kernel(
    kernel: FuncOp,
    target: VulkanTarget,
    script: ModuleOp | None = None,
    choices: Choices | None = None,
    show: Callable[[ops.ModuleOp], None] = lambda module: None,
) -> GeneratedKernel:
    """`show` sees the module that `binary` is made from."""
    generate = partial(_generate, narrowed(target, kernel), show)
    return follow_plan(partial(plan_kernel, kernel, target), generate, script, choices)


def _generate(
    target: VulkanTarget, show: Callable[[ops.ModuleOp], None], plan: Plan
) -> GeneratedKernel:
    kernel = plan.kernel
    apply_script(plan.script, kernel, steps_for(target))
    finish_mapping(kernel, target)
    if DOT_CAPABILITIES[0] not in target.capabilities:
        expand_byte_dots(kernel)
    sum_in_blocks(kernel)
    launch = _take_workgroup_loop(kernel)
    eliminate_dead_code(kernel)

    bindings = bindings_of(kernel)
    types = [shaped_type(buffer) for buffer in bindings]
    size_count = len(kernel.entry.arguments) - len(bindings)
    converter = SpirvTypeConverter(target.environment(), target.emulate, target.index_bits)
    limits = _limits(kernel, target)
    interface = convert_kernel(kernel, converter)
    module = interface.module
    binary, needs = _binary(module, converter.target)
    show(module)
    export = abi.Export(
        code=(0, len(binary)),
        addressed_code=None,
        writes=[binding.is_written for binding in bindings.values()],
        capacities=[byte_width(type.element) << target.index_bits - 1 for type in types],
        has_parameter_block=PARAMETER_BLOCK in interface.variables,
        needs_full_subgroups="CooperativeMatrixKHR" in needs.capabilities,
    )
    if export.needs_full_subgroups and target.matrix_unit:
        export = export._replace(subgroup_size=target.matrix_unit.subgroup_size)
    descriptors = len(bindings) + export.has_parameter_block
    addressed = None
    if descriptors > _USUAL_DESCRIPTORS or not all(map(_fits_any_descriptor, types)):
        use_addresses(interface, size_count)
        addressed, _ = _binary(module, target.environment("PhysicalStorageBufferAddresses"))
    limits.append(
        Requirement(abi.PROPERTY, "buffers_per_kernel", min(descriptors, _USUAL_DESCRIPTORS))
    )
    requirements = (*_features(needs), *limits)
    return GeneratedKernel(binary, addressed, launch, requirements, export)


def _take_workgroup_loop(kernel: FuncOp) -> FuncOp:
    """Leaves the code of one workgroup, and gives the function that counts them."""
    loop = workgroup_loop(kernel)
    sizes = [argument for argument in kernel.entry.arguments if argument.type is INDEX]
    scratch = move_to_buffers(kernel)
    launch = launch_function(kernel, sizes, [size_of(loop.upper_bounds[0]), 1, 1, scratch])

    loop.induction_variables[0].replace_uses(Builder.before(loop).emit(gpu.BlockIdOp()))
    for op in loop.body.without_terminator():
        op.move_before(loop)
    loop.erase()
    return launch


def _fits_any_descriptor(type: ShapedType) -> bool:
    return type.is_static and type.element_count * byte_width(type.element) <= _LEAST_BUFFER_RANGE


def _limits(kernel: FuncOp, target: VulkanTarget) -> list[Requirement]:
    """The code must be within the target's limits. A kernel asks for those, and not for what it
    uses, so that the tuner may try larger workgroups than the default's."""
    shared = private = 0
    for op in kernel.find_all(memref.AllocaOp):
        type = op.result.type
        assert isinstance(type, MemRefType)
        size = type.element_count * size_in_bytes(type.element) if type.is_static else 0
        if type.memory_space is SHARED:
            shared += -(-size // 16) * 16
        else:
            private += size
    threads = math.prod(gpu.block_size(kernel))
    most_threads = target.limits.max_compute_workgroup_invocations
    most_shared = target.limits.max_compute_shared_memory_size
    for used, most, what in (
        (threads, most_threads, "threads in a workgroup"),
        (shared, most_shared, "bytes of shared memory"),
        (private, _PRIVATE_BYTES, "bytes of scratch memory in a thread"),
    ):
        if used > most:
            raise CompileError(f"it needs {used:,} {what}, and the target has {most:,}")
    limits = [
        Requirement(abi.PROPERTY, "workgroup_size", most_threads),
        Requirement(abi.PROPERTY, "shared_memory_bytes", most_shared),
    ]
    if target.is_wide:
        limits.append(Requirement(abi.PROPERTY, "subgroup_size", WIDE_SUBGROUP))
    if target.is_small:
        limits.append(Requirement(abi.PROPERTY, "is_gpu"))
    if target.matrix_unit and kernel.find_all(gpu.MatrixProductOp):
        limits.append(Requirement(abi.PROPERTY, abi.matrix_key(*target.matrix_unit)))
    return limits


def _binary(module: ops.ModuleOp, environment: TargetEnvAttr) -> tuple[bytes, VceAttr]:
    module.vce_triple = needs = deduce_requirements(module, environment)
    return serialize(module), needs


def _features(needs: VceAttr) -> list[Requirement]:
    return [
        *(Requirement(abi.CAPABILITY, name) for name in needs.capabilities if name not in _GIVEN),
        *(Requirement(abi.EXTENSION, name) for name in needs.extensions if name not in _GIVEN),
    ]
