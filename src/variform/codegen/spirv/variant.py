"""The Vulkan family, and each of its targets as a variant of an executable."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from variform.codegen.backend import CompiledKernel, DeviceFamily, LinkedCode, Plan, Requirement
from variform.codegen.spirv.backend import GeneratedKernel, generate_kernel, plan_kernel
from variform.codegen.spirv.features import narrowed
from variform.codegen.spirv.targets import VULKAN_TARGETS, VulkanTarget
from variform.dialects.func import FuncOp
from variform.ir.builtin import ModuleOp
from variform.ir.printer import print_op
from variform.runtime.vulkan import abi
from variform.transforms.graph.attention import FuseAttention
from variform.transforms.graph.families import FamilyPasses
from variform.transforms.graph.few_rows import AddFewRowKernels
from variform.transforms.graph.outlining import OutlineKernels
from variform.transforms.graph.widening import KeepOperandsNarrow


def compiled(kernel: GeneratedKernel) -> CompiledKernel:
    code = kernel.binary + (kernel.addressed_binary or b"")
    return CompiledKernel(code, kernel.launch, kernel.requirements, kernel.export._asdict())


@dataclass(frozen=True)
class VulkanVariant:
    target: VulkanTarget
    family: str = "vulkan"
    format: str = abi.FORMAT
    # All that a variant needs follows from its kernels.
    requirements: tuple[Requirement, ...] = ()

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def may_round(self) -> bool:
        return self.target.precision == "f16"

    @property
    def beyond_kernels(self) -> tuple[str, ...]:
        return ()

    def narrowed_to(self, kernel: FuncOp) -> "VulkanVariant":
        return VulkanVariant(narrowed(self.target, kernel))

    def plan_kernel(self, kernel: FuncOp, plain: bool = False) -> Plan:
        return plan_kernel(kernel, self.target, plain)

    def compile_kernel(self, kernel: FuncOp, script: ModuleOp | None = None) -> CompiledKernel:
        return compiled(generate_kernel(kernel, self.target, script))

    def assembly(self, kernel: FuncOp, script: ModuleOp | None = None) -> str:
        texts: list[str] = []
        generate_kernel(kernel, self.target, script, show=lambda op: texts.append(print_op(op)))
        return texts[-1]

    def link(self, kernels: Mapping[str, CompiledKernel]) -> LinkedCode:
        data, exports = b"", []
        for kernel in kernels.values():
            start, export = len(data), abi.Export(**kernel.details)
            middle, stop = start + export.code[1], start + len(kernel.code)
            addressed = (middle, stop) if stop > middle else None
            exports.append(
                export._replace(code=(start, middle), addressed_code=addressed)._asdict()
            )
            data += kernel.code
        return LinkedCode(data, {}, exports)


def _targets(precision: str) -> dict[str, list[VulkanVariant]]:
    rows = VULKAN_TARGETS.values()
    own = "f16" if precision == "f16" else "f32"
    return {"vulkan": [VulkanVariant(replace(row, precision=own)) for row in rows]}


_PASSES = FamilyPasses(
    before_grouping=(KeepOperandsNarrow(),),
    after_grouping=(FuseAttention(),),
    outlining=(OutlineKernels(for_gpu=True),),
    finishing=(AddFewRowKernels(),),
)
VULKAN = DeviceFamily(VulkanVariant.family, _PASSES, _targets, "vulkan", is_optional=True)
