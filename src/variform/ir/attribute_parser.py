"""Reading attributes and locations."""

import builtins
import dataclasses
import math
from collections.abc import Callable, Mapping
from types import NoneType
from typing import Any, Literal, cast, get_args, get_origin

import numpy as np
from numpy.typing import NDArray

from variform.ir import literals
from variform.ir.affine_parser import parse_affine_map, parse_integer_set
from variform.ir.attributes import (
    FALSE,
    TRUE,
    UNIT,
    ArrayAttr,
    DenseArrayAttr,
    DictionaryAttr,
    ElementsAttr,
    StringAttr,
    SymbolRefAttr,
    scalar_attr,
)
from variform.ir.context import Context
from variform.ir.interning import Attribute
from variform.ir.locations import (
    UNKNOWN,
    CallSiteLocation,
    FileLocation,
    FusedLocation,
    Location,
    NameLocation,
)
from variform.ir.parameters import parameter_fields, without_none
from variform.ir.type_parser import TypeParser
from variform.ir.types import (
    F64,
    I1,
    I64,
    FloatType,
    ShapedType,
    StridedLayout,
    dtype_of,
    has_dtype,
)

Resources = Mapping[str, NDArray[Any]]

_CONSTANTS: dict[str, Attribute] = {"true": TRUE, "false": FALSE, "unit": UNIT}
_ALIGNMENT_BYTES = 4
# What NumPy can give a shape to.
_HIGHEST_RANK, _MOST_ELEMENTS = 32, 2**59


class AttributeParser(TypeParser):
    def __init__(
        self,
        text: str,
        context: Context,
        filename: str = "-",
        first_line: int = 1,
        resources: Resources | None = None,
    ) -> None:
        super().__init__(text, context, filename, first_line)
        self._given_resources = {} if resources is None else resources
        self._embedded_resources: dict[str, NDArray[Any]] = {}
        self._section_ends: dict[int, int] = {}
        self._has_looked_ahead = False
        self._maps: dict[str, Attribute] = {}
        self._readers: dict[str, Callable[[], Attribute]] = {
            "[": lambda: ArrayAttr(tuple(self.listed("[", self.attribute, "]"))),
            "{": lambda: DictionaryAttr.of(self.dictionary()),
            "affine_map": self._affine_map,
            "affine_set": self._affine_map,
            "array": self._dense_array,
            "dense": self._dense,
            "dense_resource": self._dense_resource,
            "loc": self.source_location,
            "strided": self._strided,
        }

    @property
    def at_attribute(self) -> bool:
        token = self.token
        named = token in self._readers or token in _CONSTANTS
        return named or token[:1] in ('"', "@", "#") or self.at_number or self.at_type

    def attribute(self) -> Attribute:
        token = self.token
        if self.at_number:
            return self._number()
        if token in _CONSTANTS:
            return _CONSTANTS[self.advance()]
        if token.startswith('"'):
            return StringAttr(self.string())
        if token.startswith("@"):
            path = [self.symbol()]
            while self.token == "::" and self.peek().startswith("@"):
                self.advance()
                path.append(self.symbol())
            return SymbolRefAttr(tuple(path))
        if reader := self.dialect_attribute if token[:1] == "#" else self._readers.get(token):
            self.descend()
            attribute = reader()
            self.depth -= 1
            return attribute
        if not self.at_type:
            self.expected("attribute value")
        return self.type()

    def dictionary(self) -> dict[str, Attribute]:
        entries: dict[str, Attribute] = {}

        def entry() -> None:
            position = self.start
            if not self.at_keyword and not self.at_string:
                self.expected("attribute name")
            if not (key := self.word()):
                self.fail("expected valid attribute name", position)
            if key in entries:
                self.fail(f"duplicate key '{key}' in dictionary attribute", position)
            entries[key] = self.attribute() if self.accept("=") else UNIT

        self.listed("{", entry, "}")
        return entries

    def dialect_attribute(self) -> Attribute:
        """An alias, or a type or attribute that a dialect defines."""
        position, has_body = self.start, self.text.startswith("<", self.end)
        name = self.advance()
        if "." not in name and not has_body:
            return self.use_alias(name, position)
        if kind := self.context.attribute(name[1:]):
            return self.parameters(kind)
        if has_body and (kind := self.context.attribute(f"{name[1:]}.{self.peek()}")):
            self.advance()
            self.advance()
            attribute = self.parameters(kind)
            self.expect(">")
            return attribute
        return self.opaque(name, position)

    def parameters(self, kind: builtins.type[Attribute]) -> Attribute:
        """What follows a dialect attribute's name. By default, its fields in `<>`."""
        if hasattr(kind, "parse_parameters"):
            return cast(Attribute, kind.parse_parameters(self))
        values: list[Any] = []
        for hint, default in parameter_fields(kind):
            separator = "," if values else "<"
            if default is not dataclasses.MISSING and self.token != separator:
                break
            self.expect(separator)
            values.append(self._parameter(hint))
        if values:
            self.expect(">")
        return kind(*values)

    def _parameter(self, hint: Any) -> Any:
        if NoneType in get_args(hint) and self.accept("?"):
            return None
        hint, position = without_none(hint), self.start
        if hint is bool:
            return self.keyword("true", "false") == "true"
        if hint is int:
            return self.int64()
        if hint is str:
            return self.word()
        if get_origin(hint) is tuple:
            return tuple(self.listed("[", lambda: self._parameter(get_args(hint)[0]), "]"))
        if get_origin(hint) is Literal:
            value = self.int64() if self.at_number else self.word()
            if value not in get_args(hint):
                self.fail(f"expected one of {', '.join(map(str, get_args(hint)))}", position)
            return value
        attribute = self.attribute()
        if not isinstance(attribute, hint):
            self.fail("invalid kind of attribute specified", position)
        return attribute

    def _number(self) -> Attribute:
        number = literals.parse_number(self)
        default = F64 if isinstance(number.value, float) else I64
        type = self.type() if self.accept(":") else default
        return scalar_attr(literals.number_as(self, number, type), type)

    def _affine_map(self) -> Attribute:
        text = self.flat_text() if self.token == "affine_map" else ""
        if text in self._maps:
            self.seek(self.start + len(text))
            return self._maps[text]
        parse = parse_affine_map if self.advance() == "affine_map" else parse_integer_set
        self.expect("<")
        map = parse(self)
        self.expect(">")
        if text:
            self._maps[text] = map
        return map

    def _strided(self) -> Attribute:
        def entry() -> int | None:
            return None if self.accept("?") else self.int64()

        self.advance()
        self.expect("<")
        strides = self.listed("[", entry, "]")
        offset: int | None = 0
        if self.accept(","):
            self.expect("offset")
            self.expect(":")
            offset = entry()
        self.expect(">")
        return StridedLayout(tuple(strides), offset)

    def _dense_array(self) -> Attribute:
        self.advance()
        self.expect("<")
        position, element = self.start, self.type()
        if not has_dtype(element):
            self.fail("expected integer or float type", position)
        numbers = self.separated(lambda: literals.parse_number(self)) if self.accept(":") else []
        self.expect(">")
        values = [literals.number_as(self, number, element) for number in numbers]
        if isinstance(element, FloatType):
            values = [literals.bits_of_float(value, element) for value in values]
        return DenseArrayAttr(element, tuple(int(v != 0 if element is I1 else v) for v in values))

    def _elements_type(self) -> ShapedType:
        self.expect(">")
        self.expect(":")
        position, type = self.start, self.type()
        if not isinstance(type, ShapedType) or not type.is_static:
            self.fail("elements literal must be a shaped type with static shape", position)
        if not has_dtype(type.element):
            self.fail("elements must be floats, or integers of at most 64 bits", position)
        if type.rank > _HIGHEST_RANK or math.prod(filter(None, type.shape)) > _MOST_ELEMENTS:
            self.fail("elements literal has too large a shape", position)
        return type

    def _dense(self) -> Attribute:
        position = self.start
        self.advance()
        self.expect("<")
        if self.at_string:
            data = literals.parse_hex(self)
            found = literals.elements_from_bytes(data, self._elements_type())
            return found or self.fail("elements hex data size is invalid for the type", position)
        numbers: list[literals.Number] = []
        shape = None if self.token == ">" else literals.parse_nested_numbers(self, numbers)
        type = self._elements_type()
        if shape is None and not type.element_count:
            shape = type.shape
        if shape not in ((), type.shape):
            self.fail("inferred shape of elements literal does not match type", position)
        values = [literals.number_as(self, number, type.element) for number in numbers]
        with np.errstate(all="ignore"):
            return ElementsAttr.of(type, np.array(values, dtype_of(type.element)).reshape(shape))

    def _dense_resource(self) -> Attribute:
        self.advance()
        self.expect("<")
        position, name = self.start, self.word()
        type = self._elements_type()
        if not self._has_looked_ahead:
            # The section that defines resources follows their uses.
            self._has_looked_ahead, resume = True, self.start
            if (section := self.text.rfind("{-#", resume)) >= 0:
                self.seek(section)
                self.metadata()
                self.seek(resume)
        data = self._embedded_resources.get(name)
        data = self._given_resources.get(name) if data is None else data
        if data is None:
            self.fail(f"there is no resource named '{name}'", position)
        found = literals.elements_from_bytes(data.reshape(-1).view(np.uint8), type)
        return found or self.fail(f"resource '{name}' has the wrong size for {type}", position)

    def metadata(self) -> None:
        """`{-# dialect_resources: {builtin: {name: "0x..."}} #-}`. Other entries are skipped."""

        def entry(*path: str) -> None:
            key = self.word()
            self.expect(":")
            if len(path) < 2:
                self.listed("{", lambda: entry(*path, key), "}")
            elif path == ("dialect_resources", "builtin"):
                self._embedded_resources[key] = literals.parse_hex(self)[_ALIGNMENT_BYTES:]
            else:
                self.word()

        start = self.start
        if start not in self._section_ends:
            self.listed("{-#", entry, "#-}")
            self._section_ends[start] = self.start
        self.seek(self._section_ends[start])

    def source_location(self) -> Location:
        """`loc(...)`."""
        self.expect("loc")
        return self.parenthesized_location()

    def parenthesized_location(self) -> Location:
        self.expect("(")
        location = self._location()
        self.expect(")")
        return location

    def _location(self) -> Location:
        self.descend()
        position = self.start
        location: Attribute = UNKNOWN
        if self.token.startswith("#"):
            location = self.attribute()
        elif self.at_string:
            location = self._named_location(self.string())
        elif self.accept("callsite"):
            self.expect("(")
            callee = self._location()
            self.expect("at")
            location = CallSiteLocation(callee, self._location())
            self.expect(")")
        elif self.accept("fused"):
            if self.accept("<"):
                self.attribute()
                self.expect(">")
            location = FusedLocation(tuple(self.listed("[", self._location, "]")))
        elif not self.accept("unknown"):
            self.expected("location instance")
        if not isinstance(location, Location):
            self.fail("expected location attribute", position)
        self.depth -= 1
        return location

    def _named_location(self, name: str) -> Location:
        if self.token == "(":
            return NameLocation(name, self.parenthesized_location())
        if not self.accept(":"):
            return NameLocation(name)
        line = self.integer()
        column = self.integer() if self.accept(":") else 0
        # Of a range, only the start is kept.
        if self.accept("to"):
            if self.token != ":":
                self.integer()
            self.expect(":")
            self.integer()
        return FileLocation(name, line, column)
