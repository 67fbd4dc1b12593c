"""The codegen phase: each variant's kernels become linked code."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from variform.codegen.backend import CompiledKernel, Variant
from variform.compiler.cache import KernelCache
from variform.compiler.jobs import Job, Outcome
from variform.compiler.kernels import compile_kernels
from variform.compiler.recipes import Recipe, pack
from variform.compiler.schedules import Schedules
from variform.compiler.targets import Target
from variform.dialects.func import FuncOp
from variform.dialects.hal import executables
from variform.dialects.hal.types import DEVICE
from variform.errors import CompileError
from variform.format import encode_json
from variform.ir.attributes import ElementsAttr, IntegerAttr
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation
from variform.ir.diagnostics import IRError
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.ir.types import I8, INDEX, TensorType
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.hal.conditions import tighten_condition
from variform.transforms.hal.conversion import family_modules


@dataclass(frozen=True)
class GenerateCode(Pass):
    """Compile and link every variant. A target needs only one of its variants to build."""

    name = "generate-code"
    targets: Sequence[Target]
    cache: KernelCache
    progress: Callable[[int, int], None]
    schedules: Schedules

    def run(self, root: Operation) -> None:
        ops = {op.sym_name: op for op in root.find_all(executables.VariantOp)}
        jobs = {
            variant.name: {
                kernel: self.schedules.job(target, variant, kernel)
                for kernel in kernels_of(ops[variant.name])
            }
            for target in self.targets
            for variant in target.variants
        }
        self.schedules.report()
        # The longest go first, so that no core is left waiting for one at the end.
        queue = [job for kernels in jobs.values() for job in kernels.values()]
        queue.sort(key=lambda job: -len(job.kernel))
        outcomes = compile_kernels(queue, self.cache, self.progress)
        for target in self.targets:
            _install_target(target, ops, jobs, outcomes)
        for module in family_modules(root).values():
            if not module.find_all(executables.VariantOp):
                module.erase()


def kernels_of(variant: executables.VariantOp) -> list[FuncOp]:
    return [op for op in variant.kernels.body if isinstance(op, FuncOp)]


def _install_target(
    target: Target,
    ops: Mapping[str, executables.VariantOp],
    jobs: Mapping[str, Mapping[FuncOp, Job]],
    outcomes: Mapping[Job, Outcome],
) -> None:
    """Gives each variant its code, or erases it."""
    errors: list[CompileError] = []
    builds = [[outcomes[job] for job in jobs[v.name].values()] for v in target.variants]
    codes = [(build, v.beyond_kernels) for build, v in zip(builds, target.variants, strict=True)]
    is_served = False
    for position, variant in enumerate(target.variants):
        if codes[position] in codes[position + 1 :] and _all_built(builds[position]):
            # A later variant has the same code, and needs fewer features.
            ops[variant.name].erase()
            continue
        try:
            results = dict(zip(jobs[variant.name], builds[position], strict=True))
            _install(ops[variant.name], variant, results, jobs[variant.name])
        except CompileError as error:
            errors.append(error)
            ops[variant.name].erase()
            continue
        # Warn only of failures before a variant that built: later ones may just lack a type.
        while errors:
            warnings.warn(f"leaving out a faster variant: {errors.pop(0)}", stacklevel=1)
        is_served = True
    if not is_served:
        if not target.optional:
            raise errors[0]
        warnings.warn(f"leaving out the target {target.name}: {errors[0]}", stacklevel=1)


def _all_built(outcomes: Sequence[Outcome]) -> bool:
    return not any(isinstance(outcome, CompileError) for outcome in outcomes)


def _install(
    op: executables.VariantOp,
    variant: Variant,
    results: Mapping[FuncOp, Outcome],
    jobs: Mapping[FuncOp, Job],
) -> None:
    kernels: dict[str, CompiledKernel] = {}
    for kernel, outcome in results.items():
        if isinstance(outcome, CompileError):
            message = f"can't compile the kernel {kernel.sym_name} for {variant.name}: {outcome}"
            raise IRError(kernel.location, message)
        kernels[kernel.sym_name] = outcome.kernel()
    linked = variant.link(kernels)
    recipes = {f.sym_name: Recipe.of(job, kernels[f.sym_name].code) for f, job in jobs.items()}
    op.kernels.erase()
    for export in op.exports:
        _set_launch(export, kernels[export.sym_name].launch)
    data = ElementsAttr.of(TensorType((len(linked.data),), I8), np.frombuffer(linked.data, np.int8))
    facts = {"layout": linked.layout, "exports": linked.exports, "recipes": pack(recipes)}
    details = encode_json(facts).decode()
    Builder(op.body, op.location).insert(executables.CodeOp(data, details))
    deduced = [item for kernel in kernels.values() for item in kernel.requirements]
    tighten_condition(op, variant.requirements, deduced)


def _set_launch(export: executables.ExportOp, launch: FuncOp) -> None:
    for op in launch.walk():
        op.location = export.location
    workload = [INDEX] * export.layout.constants
    count = Builder(Block([DEVICE, *workload]), export.location)
    *workgroups, scratch_bytes = count.inline(launch.entry, count.block.arguments[1:])
    count.insert(executables.ReturnOp(workgroups))
    export.regions[0].add_block(count.block)
    if constant_of(scratch_bytes) is not IntegerAttr(0, INDEX):
        scratch = Builder(Block(workload), export.location)
        scratch.insert(
            executables.ReturnOp(scratch.inline(launch.entry, scratch.block.arguments)[3:])
        )
        op = Builder.after(export).insert(executables.ScratchOp(export.sym_name, scratch.block))
        eliminate_dead_code(op)
    eliminate_dead_code(export)
