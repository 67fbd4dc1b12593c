"""Functions."""

from collections.abc import Sequence

from variform.ir.attributes import DictionaryAttr
from variform.ir.context import Dialect
from variform.ir.core import Block, Operation
from variform.ir.fields import (
    STRING,
    SYMBOL,
    AnyRegion,
    Attr,
    Operands,
    OptionalAttr,
    Results,
    array_of,
    instance_of,
)
from variform.ir.interning import Type
from variform.ir.symbols import Symbol
from variform.ir.traits import IsolatedFromAbove, Pure, Terminator
from variform.ir.types import FunctionType


class FuncOp(Symbol, IsolatedFromAbove):
    name = "func.func"
    sym_name = Attr(STRING)
    function_type = Attr(instance_of(FunctionType))
    body = AnyRegion()
    sym_visibility = OptionalAttr(STRING)
    arg_attrs = OptionalAttr(array_of(instance_of(DictionaryAttr)))
    res_attrs = OptionalAttr(array_of(instance_of(DictionaryAttr)))

    @staticmethod
    def from_block(name: str, block: Block, private: bool = False) -> "FuncOp":
        """A function whose signature follows from a block that ends in a return."""
        results: Sequence[Type] = [value.type for value in block.terminator.operands]
        signature = FunctionType(tuple(a.type for a in block.arguments), tuple(results))
        return FuncOp(name, signature, block, "private" if private else None)

    @property
    def entry(self) -> Block:
        return self.body.blocks[0]


class ReturnOp(Terminator, Pure):
    name = "func.return"
    values = Operands()


class CallOp(Operation):
    name = "func.call"
    callee = Attr(SYMBOL)
    arguments = Operands()
    outputs = Results()


FUNC = Dialect.of_module("func", globals())
