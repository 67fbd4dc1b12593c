"""Module state that is set up once at load, and other small needs of host programs."""

from variform.ir.context import Dialect
from variform.ir.core import Operation, Region
from variform.ir.fields import (
    ANY,
    STRING,
    SYMBOL,
    Attr,
    Body,
    Operand,
    Operands,
    OptionalAttr,
    Result,
    instance_of,
)
from variform.ir.functions import FunctionLike
from variform.ir.inlining import INLINE_ANYWHERE
from variform.ir.interning import Attribute, Type
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.symbols import Symbol, SymbolCache, SymbolUser
from variform.ir.traits import (
    IsolatedFromAbove,
    Pure,
    ReadOnly,
    SameOperandsAndResultType,
    Terminator,
)
from variform.ir.types import I32, FunctionType, TensorType


class GlobalOp(Symbol):
    """Immutable: it has an initial value, or an initializer stores one."""

    name = "util.global"
    sym_name = Attr(STRING)
    value_type = Attr(instance_of(Type), "type")
    initial_value = OptionalAttr(ANY)
    sym_visibility = OptionalAttr(STRING)
    syntax = "$sym_visibility $sym_name custom<value>($initial_value, $value_type) attr-dict"

    def print_value(self, printer: Printer) -> str:
        type = f" : {printer.type(self.value_type)}"
        if self.initial_value is None:
            return type
        states_type = getattr(self.initial_value, "type", None) is self.value_type
        text = f" = {printer.attribute(self.initial_value)}"
        return text if states_type else text + type

    @classmethod
    def parse_value(cls, parser: Parser) -> tuple[Attribute | None, Type]:
        value = parser.attribute() if parser.accept("=") else None
        type = getattr(value, "type", None) or getattr(value, "default_type", None)
        if parser.token != ":" and isinstance(type, Type):
            return value, type
        parser.expect(":")
        return value, parser.type()


class GlobalAccessOp(SymbolUser):
    symbol: Attr[str]

    def check_references(self, symbols: SymbolCache) -> None:
        declared = symbols.lookup(self, self.symbol)
        if not isinstance(declared, GlobalOp):
            self.fail(f"refers to an undefined global @{self.symbol}")
        value = (self.operands or self.results)[0]
        if value.type is not declared.value_type:
            self.fail(f"has a type mismatch with the global @{self.symbol}")


class GlobalLoadOp(GlobalAccessOp, Pure):
    name = "util.global.load"
    symbol = Attr(SYMBOL, "global")
    result = Result()
    syntax = "$symbol attr-dict `:` type($result)"


class GlobalStoreOp(GlobalAccessOp):
    name = "util.global.store"
    value = Operand()
    symbol = Attr(SYMBOL, "global")
    syntax = "$value `,` $symbol attr-dict `:` type($value)"

    def check(self) -> None:
        if self.enclosing(InitializerOp) is None:
            self.fail("may only be in an initializer, since globals are immutable")


class InitializerOp(IsolatedFromAbove):
    """Runs once when the module is loaded, after those above it."""

    name = "util.initializer"
    body = Body()
    syntax = "attr-dict-with-keyword $body"

    def implied_parts(self) -> tuple[dict[str, Attribute], list[Region]]:
        return {"function_type": FunctionType((), ())}, []

    def drop_implied_parts(self) -> None:
        if self.attributes.pop("function_type", None) not in (None, FunctionType((), ())):
            self.fail("must take and return nothing")


class FuncOp(FunctionLike):
    """IREE's function, so that host programs written for it can be read."""

    name = "util.func"


class ReturnOp(Terminator, Pure):
    name = "util.return"
    values = Operands()
    syntax = "attr-dict typed($values)"

    def check(self) -> None:
        expected = self.parent.function_type.results if isinstance(self.parent, FuncOp) else ()
        if tuple(value.type for value in self.values) != expected:
            self.fail("doesn't return the types that the op around it states")


class NullOp(Pure):
    name = "util.null"
    result = Result()
    syntax = "attr-dict `:` type($result)"


class CloneOp(ReadOnly, SameOperandsAndResultType):
    """A tensor with the same contents, in memory of its own."""

    name = "util.clone"
    source = Operand(TensorType)
    result = Result(TensorType)
    syntax = "$source attr-dict `:` type($result)"


class CheckOkOp(Operation):
    """Fails unless the status is 0."""

    name = "util.status.check_ok"
    status = Operand(I32)
    message = OptionalAttr(STRING)
    syntax = "$status (`,` $message^)? attr-dict"


UTIL = Dialect.of_module("util", globals(), INLINE_ANYWHERE)
