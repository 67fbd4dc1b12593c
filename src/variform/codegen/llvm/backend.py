"""From a kernel on tensors to LLVM IR, by way of its schedule."""

from dataclasses import dataclass
from functools import partial

from variform.codegen.backend import Plan, follow_plan
from variform.codegen.llvm import cost_model, product_model
from variform.codegen.llvm.emit import emit_llvm
from variform.codegen.llvm.emit_wasm import emit_wasm
from variform.codegen.llvm.machine import steps_own_addresses
from variform.codegen.llvm.targets import CpuTarget
from variform.codegen.llvm.workgroups import assign_workgroups
from variform.dialects.flow import Role
from variform.dialects.func import FuncOp
from variform.dialects.transform.kernel import (
    DistributeOp,
    MatchRootOp,
    OrderWordsOp,
    PrefetchOp,
    VectorizeOp,
    WidenFactorOp,
    WidenPanelsOp,
)
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.transforms.kernel.families import Classification
from variform.transforms.kernel.halving import shorten_chains
from variform.transforms.kernel.in_place import finish_in_place
from variform.transforms.kernel.interleaving import interleave_in_words
from variform.transforms.kernel.lowering import lower_kernel
from variform.transforms.kernel.preparing import prepare_kernel
from variform.transforms.kernel.structure import kind_of
from variform.transforms.kernel.summing import sum_in_blocks
from variform.transforms.kernel.word_products import group_into_words, sum_codes_in_halves
from variform.transforms.math import expand_math
from variform.transforms.schedule.choices import Choices
from variform.transforms.schedule.interpreter import apply_script


@dataclass(frozen=True)
class GeneratedKernel:
    """`launch` gives the workgroups and the scratch bytes."""

    llvm_ir: str
    launch: FuncOp
    family: str
    is_tidy: bool


def plan_kernel(kernel: FuncOp, target: CpuTarget, plain: bool = False) -> Plan:
    kernel = kernel.clone()
    prepare_kernel(kernel)
    group_into_words(kernel)
    if target.multiplies_pairs and not target.multiplies_bytes:
        sum_codes_in_halves(kernel)
    if "avx512bw" in target.features:  # Borders need masked loads of bytes.
        interleave_in_words(kernel)
    expand_math(kernel, can_scale="avx512f" in target.features)
    finish_in_place(kernel)
    found = Classification.of(kernel)
    found = found._replace(family="plain") if plain else found
    plan = Plan.shipped(kernel, "cpu", found.family, cost_model.choose(found, target))
    if found.family in ("contraction", "convolution"):
        _add_word_steps(plan.script, found.roles, target)
    return plan


def _add_word_steps(script: ModuleOp, roles: tuple[Role, ...], target: CpuTarget) -> None:
    """Only the kernels that need these steps get them, so that others keep their digests."""
    (root,) = script.find_all(MatchRootOp)
    for is_needed, step, before in (
        (product_model.takes_halves, WidenFactorOp, DistributeOp),
        (product_model.widens_panels, WidenPanelsOp, PrefetchOp),
        (product_model.orders_words, OrderWordsOp, PrefetchOp),
    ):
        if is_needed(roles, target):
            Builder.after(script.find_all(before)[0]).insert(step(root.kernel))


def generate_kernel(
    kernel: FuncOp,
    target: CpuTarget,
    script: ModuleOp | None = None,
    choices: Choices | None = None,
) -> GeneratedKernel:
    def generate(plan: Plan) -> GeneratedKernel:
        width = cost_model.kernel_width(Classification.of(plan.kernel), target)
        apply_script(plan.script, plan.kernel)
        lowered = lower_kernel(plan.kernel, width, hoists=True)
        if "bf16" in kind_of(plan.kernel).roles:
            shorten_chains(lowered)
        sum_in_blocks(lowered)
        launch = assign_workgroups(lowered)
        # Scalar code with loops and branches of its own needs all of LLVM's passes.
        is_tidy = bool(plan.script.find_all(VectorizeOp))
        if target.is_wasm:
            text = emit_wasm(lowered, target.features)
        else:
            text = emit_llvm(lowered, target.features, steps_own_addresses(target, is_tidy))
        return GeneratedKernel(text, launch, plan.family, is_tidy)

    return follow_plan(partial(plan_kernel, kernel, target), generate, script, choices)
