"""From a kernel on tensors to LLVM IR, by way of its schedule."""

from dataclasses import dataclass

from variform.codegen.backend import Plan, or_plain
from variform.codegen.llvm import cost_model
from variform.codegen.llvm.emit import emit_llvm
from variform.codegen.llvm.targets import CpuTarget
from variform.codegen.llvm.workgroups import assign_workgroups
from variform.dialects.func import FuncOp
from variform.ir.builtin import ModuleOp
from variform.transforms.kernel.byte_products import group_byte_products
from variform.transforms.kernel.families import Classification
from variform.transforms.kernel.lowering import lower_kernel
from variform.transforms.kernel.preparing import prepare_kernel
from variform.transforms.kernel.summing import sum_in_blocks
from variform.transforms.math import expand_math
from variform.transforms.schedule.choices import Choices, fill_choices
from variform.transforms.schedule.interpreter import apply_script


@dataclass(frozen=True)
class GeneratedKernel:
    """`lowered` is what `llvm_ir` was translated from. `launch` gives workgroups and scratch."""

    llvm_ir: str
    lowered: FuncOp
    launch: FuncOp
    family: str
    choices: Choices


def plan_kernel(kernel: FuncOp, target: CpuTarget, plain: bool = False) -> Plan:
    return _plan(_prepared(kernel), target, plain)


def generate_kernel(
    kernel: FuncOp,
    target: CpuTarget,
    script: ModuleOp | None = None,
    choices: Choices | None = None,
) -> GeneratedKernel:
    """What `script` already selects wins over `choices`, and they over the cost model.

    With neither, a kernel that its family's schedule can't take gets the plain one.
    """

    def build(plain: bool) -> GeneratedKernel:
        prepared = _prepared(kernel)
        plan = _plan(prepared, target, plain)
        own = plan.script if script is None else script.clone()
        return _apply(prepared, target, Plan(plan.family, own, {**plan.choices, **(choices or {})}))

    return or_plain(build) if script is None and not choices else build(False)


def _apply(kernel: FuncOp, target: CpuTarget, plan: Plan) -> GeneratedKernel:
    selected = fill_choices(plan.script, plan.choices)
    apply_script(plan.script, kernel)
    lowered = lower_kernel(kernel, cost_model.native_width(target))
    sum_in_blocks(lowered)
    launch = assign_workgroups(lowered)
    llvm_ir = emit_llvm(lowered, target.features)
    return GeneratedKernel(llvm_ir, lowered, launch, plan.family, selected)


def _prepared(kernel: FuncOp) -> FuncOp:
    kernel = kernel.clone()
    prepare_kernel(kernel)
    group_byte_products(kernel)
    expand_math(kernel)
    return kernel


def _plan(kernel: FuncOp, target: CpuTarget, plain: bool) -> Plan:
    found = Classification.of(kernel)
    found = found._replace(family="plain" if plain else found.family)
    return Plan.shipped("cpu", found.family, cost_model.choose(found, target))
