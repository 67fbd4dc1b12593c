"""From a kernel on tensors to LLVM IR, by way of its schedule."""

from dataclasses import dataclass

from variform.codegen.backend import Plan
from variform.codegen.llvm import cost_model
from variform.codegen.llvm.emit import emit_llvm
from variform.codegen.llvm.targets import CpuTarget
from variform.codegen.llvm.workgroups import assign_workgroups
from variform.codegen.schedules import default_schedule
from variform.dialects.func import FuncOp
from variform.ir.builtin import ModuleOp
from variform.transforms.kernel.byte_products import group_byte_products
from variform.transforms.kernel.families import classify
from variform.transforms.kernel.lowering import lower_kernel
from variform.transforms.kernel.preparing import prepare_kernel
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


def plan_kernel(kernel: FuncOp, target: CpuTarget) -> Plan:
    return _plan(_prepared(kernel), target)


def generate_kernel(
    kernel: FuncOp,
    target: CpuTarget,
    script: ModuleOp | None = None,
    choices: Choices | None = None,
) -> GeneratedKernel:
    """What `script` already selects wins over `choices`, and they over the cost model."""
    kernel = _prepared(kernel)
    plan = _plan(kernel, target)
    script = plan.script if script is None else script.clone()
    selected = fill_choices(script, {**plan.choices, **(choices or {})})
    apply_script(script, kernel)
    lowered = lower_kernel(kernel, cost_model.native_width(target))
    launch = assign_workgroups(lowered)
    return GeneratedKernel(
        emit_llvm(lowered, target.features), lowered, launch, plan.family, selected
    )


def _prepared(kernel: FuncOp) -> FuncOp:
    kernel = kernel.clone()
    prepare_kernel(kernel)
    group_byte_products(kernel)
    expand_math(kernel)
    return kernel


def _plan(kernel: FuncOp, target: CpuTarget) -> Plan:
    found = classify(kernel)
    script = default_schedule("cpu", found.family)
    return Plan(found.family, script, cost_model.choose(found, target))
