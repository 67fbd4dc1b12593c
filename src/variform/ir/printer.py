"""Writing a module, or any one op, as MLIR text."""

from collections.abc import MutableMapping
from typing import Any

from numpy.typing import NDArray

from variform.ir.builtin import ModuleOp
from variform.ir.core import Operation
from variform.ir.op_printer import Printer
from variform.ir.syntax import print_custom


def print_op(
    op: Operation,
    *,
    generic: bool = False,
    locations: bool = False,
    aliases: bool = True,
    resources: MutableMapping[str, NDArray[Any]] | None = None,
    embed_resources: bool = False,
) -> str:
    """An op as text. Only the generic form is safe for IR that doesn't verify.

    With `aliases`, a top-level module names its affine maps ahead of itself.
    Large constants are only named. Their arrays are put in `resources`, which the parser takes
    back, and with `embed_resources` in a section at the end of the text.
    """
    is_top = isinstance(op, ModuleOp) and not op.block
    printer = Printer(None if generic else print_custom, locations, aliases and is_top)
    text = printer.operation(op)
    text = f"{printer.alias_section()}{text}\n"
    if resources is not None:
        resources.update(printer.resources)
    if embed_resources and printer.resources:
        text += "\n" + printer.resource_section()
    return text


# Set here, because `Operation` can't import its own printer.
Operation.__str__ = lambda self: print_op(self).rstrip()  # type: ignore[method-assign, arg-type]
