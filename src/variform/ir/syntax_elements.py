"""The pieces of a `syntax` string. Each prints a part of an op, and parses it back."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from variform.ir.attributes import UNIT
from variform.ir.core import Block, Operation, Region, Value
from variform.ir.declaration import Field
from variform.ir.fields import Bodies, Body, Flag
from variform.ir.interning import Attribute, Type
from variform.ir.op_parser import Argument, Parser
from variform.ir.op_printer import Printer
from variform.ir.symbols import VISIBILITIES

# MLIR's mark, in a list of integers, for an entry that is an operand.
DYNAMIC_ENTRY = -(2**63)


class Parsed:
    """What has been read of an op, by field name."""

    __slots__ = ("arguments", "attributes", "parts", "types")

    def __init__(self) -> None:
        self.parts: dict[str, Sequence[Any]] = {}
        self.types: dict[str, list[Type]] = {}
        self.attributes: dict[str, Attribute] = {}
        self.arguments: dict[str, list[Argument]] = {}


class Element:
    def text(self, op: Operation, printer: Printer) -> str:
        raise NotImplementedError

    def print(self, op: Operation, printer: Printer, before: str) -> str:
        """`before`, followed by this element."""
        text = self.text(op, printer)
        if text and before[-1:] not in _TIGHT_AFTER:
            return f"{before} {text}"
        return before.removesuffix(_GLUE) + text

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        raise NotImplementedError

    def is_present(self, op: Operation) -> bool:
        """As the anchor of a group: whether the group is printed."""
        raise NotImplementedError

    def comes_next(self, parser: Parser) -> bool:
        """As the first of a group: whether the group is in the text."""
        raise NotImplementedError

    def store(self, value: Any, parsed: Parsed) -> None:
        """As an argument of a custom directive: takes what the hook read."""
        raise NotImplementedError


# Left by `` at the end of the text so far, for the next element to remove.
_GLUE = "\0"
_TIGHT_AFTER = frozenset(("(", "[", "<", " ", _GLUE))


def print_all(elements: Sequence[Element], op: Operation, printer: Printer, text: str) -> str:
    for element in elements:
        text = element.print(op, printer, text)
    return text


class Literal(Element):
    def __init__(self, literal: str) -> None:
        self.literal = literal.replace("\\n", "\n")
        self.is_spacing = not self.literal.strip()

    def print(self, op: Operation, printer: Printer, before: str) -> str:
        literal = self.literal
        if self.is_spacing:
            return before + (f"\n{printer.indent}  " if literal == "\n" else literal or _GLUE)
        if literal in (",", ")", "]", ">") or before[-1:] in _TIGHT_AFTER:
            return before.removesuffix(_GLUE) + literal
        if literal in ("(", "[", "<") and not before.endswith((",", ":", "=", "->")):
            return before + literal
        return f"{before} {literal}"

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        if not self.is_spacing:
            if parser.token != self.literal:
                parser.expected(f"'{self.literal}'")
            parser.advance()


class _FieldElement(Element):
    def __init__(self, field: Field) -> None:
        self.field = field
        self.name = field.name

    def is_present(self, op: Operation) -> bool:
        return bool(op.declaration.parts(op, self.field))

    def store(self, value: Any, parsed: Parsed) -> None:
        parsed.parts[self.name] = self.field.bind(value)


class Operands(_FieldElement):
    def text(self, op: Operation, printer: Printer) -> str:
        if self.field.arity == "one":
            return printer.value(getattr(op, self.name))
        return printer.values(op.declaration.parts(op, self.field))

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        if self.field.arity == "many":
            parsed.parts[self.name] = parser.operands()
        elif self.field.arity == "one" or parser.at_operand:
            parsed.parts[self.name] = (parser.operand(),)

    def comes_next(self, parser: Parser) -> bool:
        return parser.at_operand


class TypedOperands(Operands):
    def text(self, op: Operation, printer: Printer) -> str:
        return printer.typed(op.declaration.parts(op, self.field))

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        position, values = parser.start, parser.typed()
        if len(values) not in {"one": [1], "optional": [0, 1]}.get(self.field.arity, [len(values)]):
            parser.fail("expected one operand", position)
        parsed.parts[self.name] = values


class Successor(_FieldElement):
    def text(self, op: Operation, printer: Printer) -> str:
        return printer.successor(getattr(op, self.name))

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        parsed.parts[self.name] = (parser.successor(),)


class Regions(_FieldElement):
    def __init__(self, field: Field, header: bool) -> None:
        super().__init__(field)
        self.header = header

    def text(self, op: Operation, printer: Printer) -> str:
        regions = op.declaration.parts(op, self.field)
        return ", ".join([printer.region(region, self.header) for region in regions])

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        if self.field.arity == "one":
            regions = [parser.region(parsed.arguments.get(self.name, ()))]
        else:
            regions = parser.separated(parser.region) if parser.token == "{" else []
        for region in regions:
            if not region.blocks and isinstance(self.field, Body | Bodies):
                region.add_block(Block())
        parsed.parts[self.name] = regions

    def is_present(self, op: Operation) -> bool:
        return any(region.blocks for region in op.declaration.parts(op, self.field))

    def comes_next(self, parser: Parser) -> bool:
        return parser.token == "{"

    def store(self, value: Any, parsed: Parsed) -> None:
        parsed.parts[self.name] = [region or Region() for region in self.field.bind(value)]


class Arguments(Regions):
    def __init__(self, field: Field) -> None:
        super().__init__(field, header=False)

    def print(self, op: Operation, printer: Printer, before: str) -> str:
        (region,) = op.declaration.parts(op, self.field)
        arguments = region.blocks[0].arguments if region.blocks else ()
        return Literal("(").print(op, printer, before) + printer.arguments(arguments)[1:]

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        self.store(parser.arguments(), parsed)

    def comes_next(self, parser: Parser) -> bool:
        return parser.token == "("

    def store(self, value: Any, parsed: Parsed) -> None:
        parsed.arguments[self.name] = value


class AttributeValue(_FieldElement):
    """An attribute in the shortest form that its field allows."""

    def __init__(self, field: Field) -> None:
        super().__init__(field)
        self.key = field.key
        self.is_required = field.arity == "one"
        self.codec = field.codec
        self.keywords = VISIBILITIES if self.key == "sym_visibility" else self.codec.keywords
        self.form = "symbol" if self.key == "sym_name" else self.codec.form

    def text(self, op: Operation, printer: Printer) -> str:
        attribute = op.attributes.get(self.key)
        if attribute is None:
            return ""
        if not self.keywords and self.form == "attribute":
            return printer.attribute(attribute)
        value = self.codec.unwrap(attribute)
        if self.keywords:
            return printer.word(value)
        if self.form == "symbol":
            return printer.symbol(value)
        return str(list(value) if self.form == "integers" else value)

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        if self.is_required or self.comes_next(parser):
            position, attribute = parser.start, self.read(parser)
            if not self.codec.accepts(attribute):
                parser.fail(f"expected {self.codec.description} for '{self.key}'", position)
            parsed.attributes[self.key] = attribute

    def read(self, parser: Parser) -> Attribute:
        position = parser.start
        if self.keywords:
            if (word := parser.word()) not in self.keywords:
                parser.fail(f"expected one of {', '.join(self.keywords)}", position)
            return self.codec.wrap(word)
        if self.form == "symbol":
            return self.codec.wrap(parser.symbol())
        if self.form == "integer":
            return self.codec.wrap(parser.int64())
        if self.form == "integers":
            return self.codec.wrap(parser.listed("[", parser.int64, "]"))
        return parser.attribute()

    def is_present(self, op: Operation) -> bool:
        return self.key in op.attributes

    def comes_next(self, parser: Parser) -> bool:
        if self.keywords:
            return parser.token.strip('"') in self.keywords
        if self.form == "attribute":
            return parser.at_attribute and parser.token not in ("{", "loc")
        if self.form == "integer":
            return parser.at_number
        return parser.token.startswith("@" if self.form == "symbol" else "[")

    def store(self, value: Any, parsed: Parsed) -> None:
        if (attribute := self.field.bind(value)) is not None:
            parsed.attributes[self.key] = attribute


class Stripped(AttributeValue):
    def text(self, op: Operation, printer: Printer) -> str:
        attribute = op.attributes.get(self.key)
        return "" if attribute is None else printer.parameters(attribute)

    def read(self, parser: Parser) -> Attribute:
        if parser.token.startswith("#"):
            return parser.attribute()
        return parser.parameters(self.codec.kind)

    def comes_next(self, parser: Parser) -> bool:
        return parser.token[:1] in ("<", "#")


class FlagValue(AttributeValue):
    """Prints nothing: the group around it says that the flag is set."""

    def text(self, op: Operation, printer: Printer) -> str:
        return ""

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        parsed.attributes[self.key] = UNIT


def of_field(field: Field) -> Element:
    if field.kind == "attribute":
        return FlagValue(field) if isinstance(field, Flag) else AttributeValue(field)
    return Successor(field) if field.kind == "successor" else Operands(field)


class AttrDict(Element):
    def __init__(self, elided: Collection[str], keyword: bool) -> None:
        self.elided = elided
        self.keyword = keyword

    def print(self, op: Operation, printer: Printer, before: str) -> str:
        if not op.attributes:
            return before
        return before + printer.attr_dict(op, self.elided, self.keyword)

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        if parser.token == ("attributes" if self.keyword else "{"):
            parsed.attributes = parser.attr_dict(self.keyword) | parsed.attributes

    def store(self, value: Any, parsed: Parsed) -> None:
        parsed.attributes = value | parsed.attributes


class Types(Element):
    """The types of a field, or of all "operands" or "results"."""

    def __init__(self, field: Field | str) -> None:
        self.field = field
        self.name = field if isinstance(field, str) else field.name
        self.is_single = not isinstance(field, str) and field.arity == "one"

    def values(self, op: Operation) -> Sequence[Value]:
        if isinstance(self.field, str):
            return op.operands if self.field == "operands" else op.results
        return op.declaration.parts(op, self.field)

    def text(self, op: Operation, printer: Printer) -> str:
        if self.is_single:
            return printer.type(getattr(op, self.name).type)
        return printer.types_of(self.values(op))

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        if self.is_single:
            parsed.types[self.name] = [parser.type()]
            return
        types = parsed.types[self.name] = [parser.type()] if parser.at_type else []
        # A comma after the last operand's type belongs to the next element.
        operands = parsed.parts.get(self.name)
        while types and (operands is None or len(types) < len(operands)) and parser.accept(","):
            types.append(parser.type())

    def is_present(self, op: Operation) -> bool:
        return bool(self.values(op))

    def comes_next(self, parser: Parser) -> bool:
        return parser.at_type

    def store(self, value: Any, parsed: Parsed) -> None:
        parsed.types[self.name] = [value] if isinstance(value, Type) else list(value or ())


class FunctionalType(Element):
    def __init__(self, inputs: Types, results: Types) -> None:
        self.inputs = inputs
        self.results = results

    def text(self, op: Operation, printer: Printer) -> str:
        inputs = [value.type for value in self.inputs.values(op)]
        return printer.function_type(inputs, [value.type for value in self.results.values(op)])

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        type = parser.function_type()
        self.inputs.store(type.inputs, parsed)
        self.results.store(type.results, parsed)


class MixedList(Element):
    def __init__(self, values: Field, integers: Field) -> None:
        self.values = Operands(values)
        self.integers = AttributeValue(integers)

    def text(self, op: Operation, printer: Printer) -> str:
        values = iter(getattr(op, self.values.name))
        entries = [
            printer.value(next(values)) if entry == DYNAMIC_ENTRY else str(entry)
            for entry in getattr(op, self.integers.name)
        ]
        return f"[{', '.join(entries)}]"

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        entries = parser.listed("[", parser.operand_or_integer, "]")
        self.values.store([entry for entry in entries if isinstance(entry, Value)], parsed)
        self.integers.store([e if isinstance(e, int) else DYNAMIC_ENTRY for e in entries], parsed)

    def is_present(self, op: Operation) -> bool:
        return bool(getattr(op, self.integers.name))

    def comes_next(self, parser: Parser) -> bool:
        return parser.token == "["


class Group(Element):
    def __init__(self, members: list[Element], anchor: Element) -> None:
        self.members = members
        self.anchor = anchor
        if isinstance(anchor, AttributeValue):
            anchor.is_required = True
        self.first = next(m for m in members if not (isinstance(m, Literal) and m.is_spacing))
        self.keyword = self.first.literal if isinstance(self.first, Literal) else ""

    def print(self, op: Operation, printer: Printer, before: str) -> str:
        present = self.anchor.is_present(op)
        return print_all(self.members, op, printer, before) if present else before

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        if parser.token == self.keyword if self.keyword else self.first.comes_next(parser):
            for member in self.members:
                member.parse(parser, parsed)


class Custom(Element):
    """Text that starts with a bracket follows a name closely, as a literal bracket does."""

    def __init__(self, op_class: type[Operation], name: str, targets: list[Element]) -> None:
        self.print_hook = getattr(op_class, f"print_{name}")
        self.parse_hook = getattr(op_class, f"parse_{name}")
        self.targets = targets

    def print(self, op: Operation, printer: Printer, before: str) -> str:
        text: str = self.print_hook(op, printer)
        if not text or text[0].isspace():
            return before + text
        return Literal(text[0]).print(op, printer, before) + text[1:]

    def parse(self, parser: Parser, parsed: Parsed) -> None:
        values = self.parse_hook(parser)
        if len(self.targets) == 1 and not (isinstance(values, tuple) and len(values) == 1):
            values = (values,)
        for target, value in zip(self.targets, values or (), strict=True):
            target.store(value, parsed)

    def is_present(self, op: Operation) -> bool:
        return self.targets[0].is_present(op)

    def comes_next(self, parser: Parser) -> bool:
        return self.targets[0].comes_next(parser)
