"""What all function-like ops share: a signature, and attributes on its arguments and results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from variform.ir.attributes import ArrayAttr, DictionaryAttr
from variform.ir.core import Block
from variform.ir.fields import (
    STRING,
    SYMBOL,
    AnyRegion,
    Attr,
    Operands,
    OptionalAttr,
    array_of,
    instance_of,
)
from variform.ir.interning import Attribute, Type
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.symbols import Symbol, SymbolCache, SymbolUser
from variform.ir.traits import IsolatedFromAbove
from variform.ir.types import FunctionType

SIGNATURE = (
    "$sym_visibility $sym_name"
    " custom<signature>($function_type, $arg_attrs, $res_attrs, arguments($body))"
)
_EMPTY = DictionaryAttr()


class FunctionLike(Symbol, IsolatedFromAbove):
    """A symbol with a signature. With an empty body it is only a declaration."""

    sym_name = Attr(STRING)
    function_type = Attr(instance_of(FunctionType))
    body = AnyRegion()
    sym_visibility = OptionalAttr(STRING)
    arg_attrs = OptionalAttr(array_of(instance_of(DictionaryAttr)))
    res_attrs = OptionalAttr(array_of(instance_of(DictionaryAttr)))

    syntax = f"{SIGNATURE} attr-dict-with-keyword ($body^)?"

    @property
    def entry(self) -> Block:
        return self.body.blocks[0]

    @property
    def is_declaration(self) -> bool:
        return not self.body.blocks

    def argument_attributes(self, index: int) -> DictionaryAttr:
        return _dictionary_at(self.attributes.get("arg_attrs"), index)

    def result_attributes(self, index: int) -> DictionaryAttr:
        return _dictionary_at(self.attributes.get("res_attrs"), index)

    def check(self) -> None:
        signature = self.function_type
        self._check_attributes("argument", self.arg_attrs, len(signature.inputs))
        self._check_attributes("result", self.res_attrs, len(signature.results))
        if self.is_declaration:
            if self.is_public:
                self.fail("symbol declaration cannot have public visibility")
            return
        if len(self.entry.arguments) != (count := len(signature.inputs)):
            self.fail(f"entry block must have {count} arguments to match function signature")
        for argument, type in zip(self.entry.arguments, signature.inputs, strict=True):
            if argument.type is not type:
                self.fail(
                    f"type of entry block argument #{argument.index}('{argument.type}') must match"
                    f" the type of the corresponding argument in function signature('{type}')"
                )

    def _check_attributes(
        self, kind: str, dictionaries: Sequence[DictionaryAttr] | None, count: int
    ) -> None:
        if dictionaries is not None and len(dictionaries) != count:
            self.fail(
                f"expects {kind} attribute array to have the same number of elements as the"
                f" number of function {kind}s, got {len(dictionaries)}, but expected {count}"
            )
        if any("." not in key for found in dictionaries or () for key, _ in found.entries):
            self.fail(f"{kind}s may only have dialect attributes")

    def print_signature(self, printer: Printer) -> str:
        def described(type: Type, attributes: DictionaryAttr) -> str:
            extra = f" {printer.attribute(attributes)}" if attributes.entries else ""
            return printer.type(type) + extra

        signature = self.function_type
        attributes = self.arg_attrs or [_EMPTY] * len(signature.inputs)
        if self.is_declaration:
            arguments = map(described, signature.inputs, attributes)
        else:
            arguments = map(printer.argument, self.entry.arguments, attributes)
        text = f"({', '.join(arguments)})"
        if _unless_empty(self.res_attrs or ()):
            results = map(described, signature.results, self.res_attrs or ())
            return f"{text} -> ({', '.join(results)})"
        return f"{text} -> {printer.result_types(signature.results)}" if signature.results else text

    @classmethod
    def parse_signature(cls, parser: Parser) -> tuple[Any, ...]:
        def described() -> tuple[Type, DictionaryAttr]:
            type, attributes = parser.type(), DictionaryAttr.of(parser.attr_dict())
            parser.trailing_location()
            return type, attributes

        arguments = []
        if parser.peek().startswith("%"):
            arguments = parser.listed("(", lambda: parser.argument(with_attributes=True), ")")
            inputs = [(argument.type, argument.attributes) for argument in arguments]
        else:
            inputs = parser.listed("(", described, ")")
        results = []
        if parser.accept("->"):
            is_list = parser.token == "("
            results = parser.listed("(", described, ")") if is_list else [(parser.type(), _EMPTY)]
        return (
            FunctionType(tuple(type for type, _ in inputs), tuple(type for type, _ in results)),
            _unless_empty([attributes for _, attributes in inputs]),
            _unless_empty([attributes for _, attributes in results]),
            arguments,
        )


class CallLike(SymbolUser):
    """Calls a function in the nearest symbol table."""

    callee = Attr(SYMBOL)
    arguments = Operands()

    def check_references(self, symbols: SymbolCache) -> None:
        if not isinstance(symbols.lookup(self, self.callee), FunctionLike):
            self.fail(f"'{self.callee}' does not reference a valid function")


def _dictionary_at(array: Attribute | None, index: int) -> DictionaryAttr:
    found = array.elements[index] if isinstance(array, ArrayAttr) else _EMPTY
    assert isinstance(found, DictionaryAttr)
    return found


def _unless_empty(dictionaries: Sequence[DictionaryAttr]) -> Sequence[DictionaryAttr] | None:
    return dictionaries if any(dictionary.entries for dictionary in dictionaries) else None
