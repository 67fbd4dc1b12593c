"""A CPU target as a variant of an executable."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from variform.codegen.backend import CompiledKernel, LinkedCode, Plan, Requirement
from variform.codegen.llvm.backend import generate_kernel, plan_kernel
from variform.codegen.llvm.executor import link_variant
from variform.codegen.llvm.machine import compile_assembly, compile_object
from variform.codegen.llvm.targets import CpuTarget
from variform.dialects.func import FuncOp
from variform.ir.builtin import ModuleOp
from variform.runtime.cpu.device import FEATURE_CATEGORY, executable_format
from variform.transforms.kernel.byte_products import has_byte_product


@dataclass(frozen=True)
class CpuVariant:
    target: CpuTarget
    family: str = "cpu"
    # The variant whose code will do for a kernel that multiplies no bytes.
    plain: "CpuVariant | None" = None

    @staticmethod
    def all_of(target: CpuTarget) -> list["CpuVariant"]:
        """A target's variants, best first."""
        plain = CpuVariant(target)
        if target.byte_dot_feature is None:
            return [plain]
        return [CpuVariant(target.with_byte_dot(), plain=plain), plain]

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def format(self) -> str:
        return executable_format(self.target.architecture)

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        return tuple(Requirement(FEATURE_CATEGORY, feature) for feature in self.target.features)

    def narrowed_to(self, kernel: FuncOp) -> "CpuVariant":
        return self if self.plain is None or has_byte_product(kernel) else self.plain

    def plan_kernel(self, kernel: FuncOp, plain: bool = False) -> Plan:
        return plan_kernel(kernel, self.target, plain)

    def compile_kernel(self, kernel: FuncOp, script: ModuleOp | None = None) -> CompiledKernel:
        generated = generate_kernel(kernel, self.target, script)
        code = compile_object(generated.llvm_ir, self.target)
        return CompiledKernel(code, generated.launch, details={"schedule": generated.family})

    def assembly(self, kernel: FuncOp, script: ModuleOp | None = None) -> str:
        return compile_assembly(generate_kernel(kernel, self.target, script).llvm_ir, self.target)

    def link(self, kernels: Mapping[str, CompiledKernel]) -> LinkedCode:
        linked = link_variant(self.target, [kernel.code for kernel in kernels.values()], kernels)
        rows = zip(linked.exports, kernels.values(), strict=True)
        return replace(linked, exports=[{**row, **kernel.details} for row, kernel in rows])
