"""The builtin ops."""

from variform.ir.core import Block, Operation
from variform.ir.fields import STRING, Body, Operands, OptionalAttr, Results
from variform.ir.symbols import Symbol, SymbolTable
from variform.ir.traits import IsolatedFromAbove, NoTerminator, Pure

# The attribute in which an unregistered op keeps its `<{...}>`.
PROPERTIES = "<properties>"


class UnregisteredOp(Operation):
    """An op of a dialect that isn't loaded. It may do anything."""


class ModuleOp(Symbol, SymbolTable, IsolatedFromAbove, NoTerminator):
    name = "builtin.module"
    body = Body()
    sym_name = OptionalAttr(STRING)
    sym_visibility = OptionalAttr(STRING)

    syntax = "$sym_name attr-dict-with-keyword $body"
    default_dialect = "builtin"

    def check(self) -> None:
        if self.body.arguments:
            self.fail("region should have no arguments")

    @staticmethod
    def empty(name: str | None = None) -> "ModuleOp":
        return ModuleOp(Block(), name)


class UnrealizedConversionCastOp(Pure):
    """Joins converted and unconverted code while a conversion is under way."""

    name = "builtin.unrealized_conversion_cast"
    inputs = Operands()
    outputs = Results()

    syntax = "typed($inputs) `to` type($outputs) attr-dict"
