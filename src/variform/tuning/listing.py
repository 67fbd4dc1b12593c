"""A model's schedules as text that a user can read, edit and pass back."""

import textwrap
from typing import Any

from variform import compiler
from variform.compiler.codegen import kernels_of
from variform.compiler.schedules import FAMILY, KERNEL, TARGET, Blueprint, Schedules
from variform.compiler.targets import resolve_targets
from variform.dialects.func import FuncOp
from variform.dialects.hal.executables import VariantOp
from variform.ir.attributes import StringAttr
from variform.ir.builtin import ModuleOp
from variform.ir.printer import print_op
from variform.runtime.samples import Shapes

_COMMENT_WIDTH = 160


def list_schedules(model: Any, shapes: Shapes | None, options: compiler.Options) -> str:
    """A script for each kernel of each variant, with every choice filled in."""
    schedules = Schedules(options.schedule, options.tuning)
    root = compiler.compile_to(model, "hal", shapes, options)
    ops = {op.sym_name: op for op in root.find_all(VariantOp)}
    sections: dict[tuple[str, str], str] = {}
    for target in resolve_targets(options.targets, options.precision):
        for variant in target.variants:
            for kernel in kernels_of(ops[variant.name]):
                blueprint = schedules.blueprint(target, variant, kernel)
                key = blueprint.target, blueprint.kernel_digest
                sections[key] = _section(kernel, blueprint, schedules.filled(blueprint))
    schedules.report()
    return "\n".join(sections.values())


def _section(kernel: FuncOp, blueprint: Blueprint, script: ModuleOp) -> str:
    script.sym_name = None
    script.attributes[KERNEL] = StringAttr(blueprint.kernel_digest)
    script.attributes[FAMILY] = StringAttr(blueprint.family)
    script.attributes[TARGET] = StringAttr(blueprint.target)
    # This also puts a node's name on one line, so that it can't leave the comment.
    title = textwrap.shorten(f"{kernel.sym_name}: {kernel.location}", _COMMENT_WIDTH)
    return f"// {title}\n{print_op(script)}"
