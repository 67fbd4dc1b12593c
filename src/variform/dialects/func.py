"""Functions."""

from collections.abc import Sequence

from variform.dialects.cf import BranchOp
from variform.ir.context import Dialect
from variform.ir.core import Block, Operation
from variform.ir.fields import Flag, Operands, Results
from variform.ir.functions import CallLike, FunctionLike
from variform.ir.inlining import InlineAnywhere
from variform.ir.interning import Type
from variform.ir.symbols import SymbolCache
from variform.ir.traits import Pure, Terminator
from variform.ir.types import FunctionType


class FuncOp(FunctionLike):
    name = "func.func"
    no_inline = Flag()

    default_dialect = "func"

    @staticmethod
    def from_block(name: str, block: Block, private: bool = False) -> "FuncOp":
        """A function whose signature follows from a block that ends in a return."""
        results: Sequence[Type] = [value.type for value in block.terminator.operands]
        signature = FunctionType(tuple(a.type for a in block.arguments), tuple(results))
        return FuncOp(name, signature, block, "private" if private else None)


class ReturnOp(Terminator, Pure):
    name = "func.return"
    values = Operands()

    syntax = "attr-dict typed($values)"

    def check(self) -> None:
        function = self.parent
        if not isinstance(function, FuncOp):
            self.fail("expects parent op 'func.func'")
        results = function.function_type.results
        if len(results) != len(self.values):
            enclosing = f"enclosing function (@{function.sym_name}) returns {len(results)}"
            self.fail(f"has {len(self.values)} operands, but {enclosing}")
        for position, (value, type) in enumerate(zip(self.values, results, strict=True)):
            if value.type is not type:
                self.fail(
                    f"type of return operand {position} ('{value.type}') doesn't match"
                    f" function result type ('{type}') in function @{function.sym_name}"
                )


class CallOp(CallLike):
    name = "func.call"
    no_inline = Flag()
    outputs = Results()

    syntax = "$callee `(` $arguments `)` attr-dict `:` functional-type($arguments, $outputs)"

    def check_references(self, symbols: SymbolCache) -> None:
        function = symbols.lookup(self, self.callee)
        if not isinstance(function, FuncOp):
            self.fail(f"'{self.callee}' does not reference a valid function")
        signature = function.function_type
        sides = (
            ("operand", self.operands, signature.inputs),
            ("result", self.results, signature.results),
        )
        for kind, values, types in sides:
            if len(values) != len(types):
                self.fail(f"incorrect number of {kind}s for callee")
            for position, (value, type) in enumerate(zip(values, types, strict=True)):
                if value.type is not type:
                    self.fail(
                        f"{kind} type mismatch: expected {kind} type '{type}',"
                        f" but provided '{value.type}' for {kind} number {position}"
                    )


class _Inliner(InlineAnywhere):
    def can_inline_call(self, call: CallLike, callee: FunctionLike, cloned: bool) -> bool:
        return "no_inline" not in call.attributes and "no_inline" not in callee.attributes

    def branch_to(self, terminator: Operation, continuation: Block) -> Operation | None:
        return BranchOp(continuation, terminator.operands)


FUNC = Dialect.of_module("func", globals(), _Inliner())
