"""Reading a module from MLIR text."""

from variform.ir.attribute_parser import Resources
from variform.ir.builtin import ModuleOp
from variform.ir.context import Context
from variform.ir.op_parser import Parser
from variform.ir.syntax import parse_custom
from variform.ir.verifier import verify


def parse_module(
    text: str,
    context: Context,
    filename: str = "-",
    *,
    resources: Resources | None = None,
    first_line: int = 1,
    verified: bool = True,
) -> ModuleOp:
    """The module in a text; ops at the top level are wrapped in one. Raises `IRError`.

    `resources` holds the arrays that `dense_resource<name>` may refer to.
    """
    module = Parser(text, context, parse_custom, filename, first_line, resources).module()
    if verified:
        verify(module)
    return module
