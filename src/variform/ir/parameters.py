"""The default syntax of a dialect's types and attributes: their fields, as annotated, in `<>`."""

from __future__ import annotations

import dataclasses
from functools import cache
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Literal, Union, get_args, get_origin, get_type_hints

from variform.ir.interning import Attribute

if TYPE_CHECKING:
    from variform.ir.attribute_parser import AttributeParser
    from variform.ir.attribute_printer import AttributePrinter


@cache
def _fields(kind: type[Attribute]) -> list[tuple[Any, Any]]:
    """The annotation and the default of each field."""
    hints = get_type_hints(kind)
    return [(hints[field.name], field.default) for field in dataclasses.fields(kind)]


def _required(hint: Any) -> Any:
    """An annotation without its `| None`."""
    if get_origin(hint) in (Union, UnionType):
        others = tuple(option for option in get_args(hint) if option is not NoneType)
        return others[0] if len(others) == 1 else others
    return hint


def print_parameters(attribute: Attribute, printer: AttributePrinter) -> str:
    given = list(zip(attribute.parameters, _fields(type(attribute)), strict=True))
    while given and given[-1][0] == given[-1][1][1]:
        given.pop()
    texts = [_print(value, hint, printer) for value, (hint, _) in given]
    return f"<{', '.join(texts)}>" if texts else ""


def _print(value: Any, hint: Any, printer: AttributePrinter) -> str:
    hint = _required(hint)
    if value is None:
        return "?"
    if isinstance(value, Attribute):
        return printer.attribute(value)
    if isinstance(value, tuple):
        return f"[{', '.join(_print(element, get_args(hint)[0], printer) for element in value)}]"
    if isinstance(value, str):
        return printer.word(value) if get_origin(hint) is Literal else printer.string(value)
    return str(value).lower()


def parse_parameters(kind: type[Attribute], parser: AttributeParser) -> list[Any]:
    values: list[Any] = []
    for hint, default in _fields(kind):
        separator = "," if values else "<"
        if default is not dataclasses.MISSING and parser.token != separator:
            break
        parser.expect(separator)
        values.append(_parse(hint, parser))
    if values:
        parser.expect(">")
    return values


def _parse(hint: Any, parser: AttributeParser) -> Any:
    if NoneType in get_args(hint) and parser.accept("?"):
        return None
    hint, position = _required(hint), parser.start
    if hint is bool:
        return parser.keyword("true", "false") == "true"
    if hint is int:
        return parser.int64()
    if hint is str:
        return parser.word()
    if get_origin(hint) is tuple:
        return tuple(parser.listed("[", lambda: _parse(get_args(hint)[0], parser), "]"))
    if get_origin(hint) is Literal:
        value = parser.int64() if parser.at_number else parser.word()
        if value not in get_args(hint):
            parser.fail(f"expected one of {', '.join(map(str, get_args(hint)))}", position)
        return value
    attribute = parser.attribute()
    if not isinstance(attribute, hint):
        parser.fail("invalid kind of attribute specified", position)
    return attribute
