"""A model's schedules as text that a user can read, edit and pass back."""

import textwrap
from collections.abc import Iterator
from typing import Any

from variform import compiler
from variform.codegen.backend import Variant
from variform.compiler.cache import KernelCache
from variform.compiler.codegen import kernels_of
from variform.compiler.jobs import Job
from variform.compiler.kernels import compile_kernels
from variform.compiler.schedules import FAMILY, KERNEL, TARGET, Blueprint, Schedules
from variform.compiler.structure import structure_script
from variform.compiler.targets import Target, resolve_targets
from variform.dialects import flow
from variform.dialects.func import FuncOp
from variform.dialects.hal.executables import VariantOp
from variform.dialects.transform.model import BuildOp
from variform.errors import CompileError
from variform.ir.attributes import ElementsAttr, StringAttr
from variform.ir.builtin import ModuleOp
from variform.ir.printer import print_op
from variform.ir.types import F32, TensorType
from variform.runtime.samples import Shapes
from variform.transforms.graph.decisions import decided, observed
from variform.transforms.graph.precisions import FIXED
from variform.transforms.schedule.choices import fill_choices

_COMMENT_WIDTH = 160


def list_schedules(model: Any, shapes: Shapes | None, options: compiler.Options) -> str:
    """The model's script, and one for each kernel of each variant, with every choice filled in."""
    schedules = Schedules(options.schedule, options.tuning)
    root = compiler.compile_to(model, "hal", shapes, options)
    ops = {op.sym_name: op for op in root.find_all(VariantOp)}
    sections: dict[tuple[str, str], str] = {}
    defaults: dict[Job, tuple[Target, Variant, FuncOp]] = {}
    for target in resolve_targets(options.targets, options.precision):
        for variant in target.variants:
            for kernel in kernels_of(ops[variant.name]):
                blueprint = schedules.blueprint(target, variant, kernel)
                key = blueprint.target, blueprint.kernel_digest
                if (script := schedules.chosen(blueprint)) is None:
                    defaults[blueprint.job({})] = target, variant, kernel
                    script = blueprint.filled({})
                sections[key] = _section(kernel, blueprint, script)
    schedules.report()
    # A script that is passed back has no fallback, so list the plain one where a compile takes it.
    for job, outcome in compile_kernels(list(defaults), KernelCache(), lambda *_: None).items():
        if isinstance(outcome, CompileError):
            target, variant, kernel = defaults[job]
            plain = Schedules().blueprint(target, variant, kernel, plain=True)
            section = _section(kernel, plain, plain.filled({}), is_fallback=True)
            sections[plain.target, plain.kernel_digest] = section
    return "\n".join([*_structure_section(root), *sections.values()])


def _structure_section(root: ModuleOp) -> Iterator[str]:
    if ways := decided(root):
        fill_choices(script := structure_script(ways), ways)
        ranges = observed(root, flow.RANGES)
        for step in script.find_all(BuildOp):
            if step.way == FIXED and step.label in ranges:
                step.range = ElementsAttr.of(
                    TensorType(ranges[step.label].shape, F32), ranges[step.label]
                )
        yield f"// which kernels the model has\n{print_op(script)}"


def _section(
    kernel: FuncOp, blueprint: Blueprint, script: ModuleOp, is_fallback: bool = False
) -> str:
    script.sym_name = None
    script.attributes[KERNEL] = StringAttr(blueprint.kernel_digest)
    script.attributes[FAMILY] = StringAttr(blueprint.family)
    script.attributes[TARGET] = StringAttr(blueprint.target)
    if is_fallback:
        del script.attributes[FAMILY]  # The kernel is of another, so the script wouldn't fit.
    # This also puts a node's name on one line, so that it can't leave the comment.
    title = textwrap.shorten(f"{kernel.sym_name}: {kernel.location}", _COMMENT_WIDTH)
    return f"// {title}\n{print_op(script)}"
