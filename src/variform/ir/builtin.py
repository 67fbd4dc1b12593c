"""The builtin ops."""

from variform.ir.core import Block
from variform.ir.fields import STRING, Body, Operands, OptionalAttr, Results
from variform.ir.symbols import Symbol, SymbolTable
from variform.ir.traits import IsolatedFromAbove, NoTerminator, Pure


class ModuleOp(Symbol, SymbolTable, IsolatedFromAbove, NoTerminator):
    name = "builtin.module"
    body = Body()
    sym_name = OptionalAttr(STRING)

    @staticmethod
    def empty(name: str | None = None) -> "ModuleOp":
        return ModuleOp(Block(), name)


class UnrealizedConversionCastOp(Pure):
    """Joins converted and unconverted code while a conversion is under way."""

    name = "builtin.unrealized_conversion_cast"
    inputs = Operands()
    outputs = Results()
