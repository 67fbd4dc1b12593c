"""An op's custom form, from its `syntax` string or its hooks.

A `syntax` string is in the style of MLIR's `assemblyFormat`, over the op's field names:

    `word`                     a literal; `` forbids a space, and ` ` forces one
    $field                     operands, an attribute, regions or a successor
    type($field)               also type(operands) and type(results)
    functional-type($a, $b)    (types) -> types
    attr-dict                  the other attributes; or attr-dict-with-keyword
    (`word` $field^)?          present if the field with the ^ is
    typed($field)              %a, %b : i32, f32
    mixed($values, $integers)  [%a, 4]
    arguments($region)         (%a: i32), ahead of the region
    stripped($attribute)       a dialect attribute's <...> without its name
    custom<x>($a, type($b))    calls the op's `print_x` and `parse_x`

Result types that aren't written come from `infer_types`.
"""

import re
from functools import cache
from typing import NoReturn, Protocol, cast

from variform.ir import syntax_elements as elements
from variform.ir.attributes import DenseArrayAttr
from variform.ir.core import Block, Operation, Region, Value
from variform.ir.declaration import SEGMENT_SIZES, Field
from variform.ir.interning import Type
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.syntax_elements import Element, Parsed
from variform.ir.traits import SameOperandsAndResultType
from variform.ir.types import I32
from variform.ir.verifier import check_inputs

_TOKEN = re.compile(r"`[^`]*`|\$?[\w-]+|\S")


def print_custom(op: Operation, printer: Printer) -> str | None:
    """What follows an op's name, or None if only the generic form can say all that it holds."""
    syntax = _syntax_of(op.__class__)
    return None if syntax is None else syntax.print_syntax(op, printer)


def parse_custom(op_class: type[Operation], parser: Parser) -> Operation | None:
    syntax = _syntax_of(op_class)
    return None if syntax is None else syntax.parse_syntax(parser)


class _Syntax(Protocol):
    """A `syntax` string that has been read, or an op class that defines these two itself."""

    def print_syntax(self, op: Operation, printer: Printer) -> str | None: ...

    def parse_syntax(self, parser: Parser) -> Operation: ...


@cache
def _syntax_of(op_class: type[Operation]) -> _Syntax | None:
    for base in op_class.__mro__:
        if "syntax" in vars(base):
            return None if op_class.syntax is None else _Format(op_class, op_class.syntax)
        if "parse_syntax" in vars(base):
            return cast(_Syntax, op_class)
    return None


class _Format:
    def __init__(self, op_class: type[Operation], text: str) -> None:
        self.op_class = op_class
        reader = _FormatReader(op_class, text)
        self._elements = reader.read()
        self._shown = None if reader.has_attr_dict else reader.shown_keys
        self._fields = op_class.declaration.by_kind
        self._result_names = [field.name for field in self._fields["result"]]
        self._infers = not {"results", *self._result_names} & reader.typed
        self._has_one_type = issubclass(op_class, SameOperandsAndResultType)

    def print_syntax(self, op: Operation, printer: Printer) -> str | None:
        if self._shown is not None and not self._shown.issuperset(op.attributes):
            return None
        return elements.print_all(self._elements, op, printer, "")

    def parse_syntax(self, parser: Parser) -> Operation:
        parsed = Parsed()
        for element in self._elements:
            element.parse(parser, parsed)
        parts, types, fields = parsed.parts, parsed.types, self._fields
        operands: list[Value] = []
        for field in fields["operand"]:
            values = parts.get(field.name, ())
            operands += values
            if field.name in types:
                parser.annotate(values, types[field.name])
        if "operands" in types:
            parser.annotate(operands, types["operands"])
        if self.op_class.declaration.has_segments:
            sizes = tuple(len(parts.get(field.name, ())) for field in fields["operand"])
            parsed.attributes[SEGMENT_SIZES] = DenseArrayAttr(I32, sizes)
        regions: list[Region] = []
        for field in fields["region"]:
            regions += parts.get(field.name, [] if field.arity == "many" else [Region()])
        successors: list[Block] = []
        for field in fields["successor"]:
            successors += parts[field.name]
        results = types.get("results") or self._result_types(types)
        for operand in operands if self._has_one_type and results else ():
            if operand.type is not results[0]:
                parser.annotate([operand], results[:1])
        op = self.op_class.create(operands, results, parsed.attributes, regions, successors)
        if self._infers and self._result_names:
            check_inputs(op)
            op.define_results(op.infer_types())
        return op

    def _result_types(self, written: dict[str, list[Type]]) -> list[Type]:
        types: list[Type] = []
        for field in () if self._infers else self._fields["result"]:
            if field.name in written:
                types += written[field.name]
            elif field.arity == "one" and isinstance(field.constraint, Type):
                types.append(field.constraint)
        return types


class _FormatReader:
    """Turns a `syntax` string into elements."""

    def __init__(self, op_class: type[Operation], text: str) -> None:
        self.op_class = op_class
        self.tokens: list[str] = _TOKEN.findall(text)[::-1]
        self.shown_keys = {SEGMENT_SIZES}
        self.typed: set[str] = set()
        self.has_attr_dict = False
        self._shown_fields: set[str] = set()
        self._declared_arguments: set[str] = set()

    def read(self) -> list[Element]:
        found = []
        while self.tokens:
            found.append(self._element())
        for name, field in self.op_class.declaration.fields.items():
            if field.kind not in ("attribute", "result") and name not in self._shown_fields:
                self._fail(f"leaves out ${name}")
        return found

    def _fail(self, message: str) -> NoReturn:
        raise TypeError(f"the syntax of {self.op_class.name} {message}")

    def _next(self) -> str:
        return self.tokens.pop() if self.tokens else self._fail("ends too soon")

    def _accept(self, token: str) -> bool:
        return self.tokens[-1:] == [token] and bool(self.tokens.pop())

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            self._fail(f"lacks a '{token}'")

    def _field(self, shown: bool = True) -> Field:
        token = self._next()
        field = self.op_class.declaration.fields.get(token.removeprefix("$"))
        if field is None:
            self._fail(f"names no field with '{token}'")
        if shown:
            self._shown_fields.add(field.name)
            if field.kind == "attribute":
                self.shown_keys.add(field.key)
        return field

    def _types(self) -> elements.Types:
        whole = next((name for name in ("operands", "results") if self._accept(name)), "")
        types = elements.Types(whole or self._field(shown=False))
        self.typed.add(types.name)
        return types

    def _element(self) -> Element:
        if self.tokens and self.tokens[-1].startswith("$"):
            field = self._field()
            if field.kind == "region":
                return elements.Regions(field, field.name not in self._declared_arguments)
            return elements.of_field(field)
        token = self._next()
        if token.startswith("`"):
            return elements.Literal(token[1:-1])
        if token in ("attr-dict", "attr-dict-with-keyword"):
            self.has_attr_dict = True
            return elements.AttrDict(self.shown_keys, keyword=token != "attr-dict")
        if token == "(":
            return self._group()
        name = ""
        if token == "custom":
            self._expect("<")
            name = self._next()
            self._expect(">")
        self._expect("(")
        directive = self._custom(name) if name else self._directive(token)
        self._expect(")")
        return directive

    def _directive(self, name: str) -> Element:
        if name == "type":
            return self._types()
        if name == "functional-type":
            inputs = self._types()
            self._expect(",")
            return elements.FunctionalType(inputs, self._types())
        field = self._field()
        if name == "mixed":
            self._expect(",")
            return elements.MixedList(field, self._field())
        if name == "arguments":
            self._declared_arguments.add(field.name)
            return elements.Arguments(field)
        if name not in ("typed", "stripped"):
            self._fail(f"has the unknown directive '{name}'")
        return elements.TypedOperands(field) if name == "typed" else elements.Stripped(field)

    def _custom(self, name: str) -> Element:
        targets = []
        while self.tokens[-1:] != [")"]:
            targets.append(self._element())
            self._accept(",")
        return elements.Custom(self.op_class, name, targets)

    def _group(self) -> Element:
        members, anchor = [], None
        while not self._accept(")"):
            members.append(self._element())
            if self._accept("^"):
                anchor = members[-1]
        self._expect("?")
        return elements.Group(members, anchor or self._fail("has a group with no ^"))
