"""The CPU family, and each of its targets as variants of an executable."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress, product

from variform.codegen.backend import CompiledKernel, DeviceFamily, LinkedCode, Plan, Requirement
from variform.codegen.llvm.backend import generate_kernel, plan_kernel
from variform.codegen.llvm.executor import link_variant
from variform.codegen.llvm.machine import compile_assembly, compile_object
from variform.codegen.llvm.targets import (
    ALL_TARGETS,
    EXECUTOR_FEATURES,
    OPTIONAL_FEATURES,
    WEB,
    CpuTarget,
)
from variform.dialects.func import FuncOp
from variform.ir.builtin import ModuleOp
from variform.runtime.cpu.device import FEATURE_CATEGORY, executable_format
from variform.transforms.graph.attention import FuseAttention
from variform.transforms.graph.extents import PassSizes
from variform.transforms.graph.families import FamilyPasses
from variform.transforms.graph.joining import JoinReductions
from variform.transforms.graph.narrow_loops import MergeNarrowLoops
from variform.transforms.graph.operands import PackOperands
from variform.transforms.graph.outlining import OutlineKernels
from variform.transforms.graph.padding import FoldPadding
from variform.transforms.graph.short_axes import VersionShortAxes
from variform.transforms.graph.widening import WidenWeights
from variform.transforms.graph.winograd import UseWinograd


@dataclass(frozen=True)
class CpuVariant:
    base: CpuTarget
    optional_features: tuple[str, ...] = ()
    family: str = "cpu"
    may_round: bool = False

    @property
    def target(self) -> CpuTarget:
        return self.base.with_features(self.optional_features)

    @property
    def name(self) -> str:
        return self.target.name

    @property
    def format(self) -> str:
        return executable_format(self.target.architecture)

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        return tuple(Requirement(FEATURE_CATEGORY, feature) for feature in self.target.features)

    @property
    def beyond_kernels(self) -> tuple[str, ...]:
        return tuple(name for name in self.optional_features if name in EXECUTOR_FEATURES)

    def narrowed_to(self, kernel: FuncOp) -> "CpuVariant":
        rows = (row for row in OPTIONAL_FEATURES if row.target == self.base.name)
        kept = (r.name for r in rows if r.name in self.optional_features and r.helps(kernel))
        return replace(self, optional_features=tuple(kept))

    def plan_kernel(self, kernel: FuncOp, plain: bool = False) -> Plan:
        return plan_kernel(kernel, self.target, plain)

    def compile_kernel(self, kernel: FuncOp, script: ModuleOp | None = None) -> CompiledKernel:
        generated = generate_kernel(kernel, self.target, script)
        code = compile_object(generated.llvm_ir, self.target, generated.is_tidy)
        return CompiledKernel(code, generated.launch, details={"schedule": generated.family})

    def assembly(self, kernel: FuncOp, script: ModuleOp | None = None) -> str:
        generated = generate_kernel(kernel, self.target, script)
        return compile_assembly(generated.llvm_ir, self.target, generated.is_tidy)

    def link(self, kernels: Mapping[str, CompiledKernel]) -> LinkedCode:
        objects = [kernel.code for kernel in kernels.values()]
        linked = link_variant(self.target, objects, list(kernels))
        rows = zip(linked.exports, kernels.values(), strict=True)
        return replace(linked, exports=[{**row, **kernel.details} for row, kernel in rows])


def _variants(target: CpuTarget) -> list[CpuVariant]:
    """One for each combination of the target's optional features, from all of them to none."""
    needs = {row.name: row.needs for row in OPTIONAL_FEATURES if row.target == target.name}
    sets = (tuple(compress(needs, mask)) for mask in product((True, False), repeat=len(needs)))
    return [
        CpuVariant(target, names)
        for names in sets
        if all(needs[name] in (None, *names) for name in names)
    ]


def _targets(precision: str) -> dict[str, list[CpuVariant]]:
    return {name: _variants(row) for name, row in ALL_TARGETS.items()}


_PASSES = FamilyPasses(
    after_grouping=(FuseAttention(),),
    after_packing=(
        VersionShortAxes(),
        JoinReductions(),
        PackOperands(),
        WidenWeights(),
        UseWinograd(),
        FoldPadding(),
        MergeNarrowLoops(),
    ),
    outlining=(OutlineKernels(), PassSizes()),
    runs_procedures=True,
)
CPU = DeviceFamily(
    CpuVariant.family, _PASSES, _targets, local_target="host", on_request=(WEB.name,)
)
