"""A CPU target as a variant of an executable."""

from collections.abc import Mapping
from dataclasses import dataclass

from variform.codegen.backend import CompiledKernel, LinkedCode, Plan, Requirement
from variform.codegen.llvm.backend import generate_kernel, plan_kernel
from variform.codegen.llvm.executor import executor_image, link_for
from variform.codegen.llvm.machine import compile_object
from variform.codegen.llvm.targets import CpuTarget
from variform.dialects.func import FuncOp
from variform.ir.builtin import ModuleOp
from variform.runtime.cpu.device import FEATURE_CATEGORY, executable_format


@dataclass(frozen=True)
class CpuVariant:
    target: CpuTarget
    family: str = "cpu"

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
        return self

    def plan_kernel(self, kernel: FuncOp) -> Plan:
        return plan_kernel(kernel, self.target)

    def compile_kernel(self, kernel: FuncOp, script: ModuleOp | None = None) -> CompiledKernel:
        generated = generate_kernel(kernel, self.target, script)
        return CompiledKernel(compile_object(generated.llvm_ir, self.target), generated.launch)

    def link(self, kernels: Mapping[str, CompiledKernel]) -> LinkedCode:
        image = link_for(self.target, [kernel.code for kernel in kernels.values()])
        executor = executor_image(self.target)
        where = {"start": len(image.data), "imports": executor.imports, "symbols": executor.symbols}
        return LinkedCode(
            image.data + executor.data,
            {"imports": image.imports, "executor": where},
            [{"entry": image.symbols[name]} for name in kernels],
        )
