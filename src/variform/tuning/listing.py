"""A model's schedules as text that a user can read, edit and pass back."""

import textwrap
from typing import Any

from variform import compiler
from variform.compiler.codegen import kernels_of
from variform.compiler.schedules import FAMILY, KERNEL, TARGET, Schedules
from variform.compiler.sources import Shapes
from variform.compiler.targets import resolve_targets
from variform.dialects.hal.executables import VariantOp
from variform.ir.attributes import StringAttr
from variform.ir.printer import print_op

_COMMENT_WIDTH = 160


def list_schedules(model: Any, shapes: Shapes | None, options: compiler.Options) -> str:
    """A script for each kernel of each variant, with every choice filled in."""
    schedules = Schedules(options.schedule, options.tuning)
    root = compiler.compile_to(model, "hal", shapes, options)
    variants = {v.name: v for target in resolve_targets(options.targets) for v in target.variants}
    sections = []
    for op in root.find_all(VariantOp):
        for kernel in kernels_of(op):
            blueprint = schedules.blueprint(variants[op.sym_name], kernel)
            script = schedules.filled(blueprint)
            script.sym_name = None
            script.attributes[KERNEL] = StringAttr(blueprint.kernel_digest)
            script.attributes[FAMILY] = StringAttr(blueprint.family)
            script.attributes[TARGET] = StringAttr(op.sym_name)
            # This also puts a node's name on one line, so that it can't leave the comment.
            title = textwrap.shorten(f"{kernel.sym_name}: {kernel.location}", _COMMENT_WIDTH)
            sections.append(f"// {title}\n{print_op(script)}")
    schedules.report()
    return "\n".join(sections)
