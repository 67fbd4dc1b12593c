"""Reading types, and what they share with attributes: aliases and dialects' own syntax."""

import re
from typing import NamedTuple

from variform.ir.affine import AffineMap
from variform.ir.attributes import IntegerAttr, OpaqueAttr
from variform.ir.context import Context
from variform.ir.interning import Attribute, Type
from variform.ir.lexer import Lexer
from variform.ir.types import (
    DYNAMIC,
    FLOAT_TYPES,
    INDEX,
    NONE,
    ComplexType,
    FloatType,
    FunctionType,
    IndexType,
    IntegerType,
    MemRefType,
    OpaqueType,
    StridedLayout,
    TensorType,
    TupleType,
    UnrankedTensorType,
    VectorType,
)

_INTEGER_TYPE = re.compile(r"([su]?)i(\d{1,9})")
_WIDEST_INTEGER = 1024
_DIMENSION = re.compile(r"\s*(\?|\d{1,18})\s*x", re.ASCII)
# The `<...>` of a type or map that has no such brackets inside.
_FLAT_BODY = re.compile(r'<(?:[^<>"/#!-]++|->|-)*+>')
_COMPOUND = ("tensor", "vector", "memref", "complex", "tuple")
_CLOSING = {"<": ">", "(": ")", "[": "]", "{": "}"}
# Aliases of aliases can double in size at each step.
_EXPANSION_LIMIT = 1 << 24


class _Alias(NamedTuple):
    value: Attribute
    depth: int
    length: int


class TypeParser(Lexer):
    def __init__(self, text: str, context: Context, filename: str = "-", first_line: int = 1):
        super().__init__(text, filename, first_line)
        self.context = context
        self.aliases: dict[str, _Alias] = {}
        self._expanded = 0
        self._types: dict[str, Type] = {str(t): t for t in (*FLOAT_TYPES, INDEX, NONE)}

    def attribute(self) -> Attribute:
        raise NotImplementedError

    def dialect_attribute(self) -> Attribute:
        raise NotImplementedError

    @property
    def at_type(self) -> bool:
        token = self.token
        named = token in self._types or token in _COMPOUND
        return named or token[:1] in ("(", "!") or _INTEGER_TYPE.fullmatch(token) is not None

    def flat_text(self) -> str:
        """The text of the `name<...>` that comes next, if it is simple enough to remember."""
        body = _FLAT_BODY.match(self.text, self.end)
        return self.token + body[0] if body else ""

    def type(self) -> Type:
        if known := self._types.get(self.token):
            self.advance()
            return known
        if match := _INTEGER_TYPE.fullmatch(self.token):
            if not 0 < int(match[2]) <= _WIDEST_INTEGER:
                self.fail(f"integer bitwidth is limited to 1 to {_WIDEST_INTEGER} bits")
            integer = IntegerType(int(match[2]), match[1])  # type: ignore[arg-type]
            self._types[self.advance()] = integer
            return integer
        text = self.flat_text() if self.token in _COMPOUND else ""
        if known := self._types.get(text):
            self.seek(self.start + len(text))
            return known
        self.descend()
        type = self._nesting_type()
        self.depth -= 1
        if text:
            self._types[text] = type
        return type

    def types(self) -> list[Type]:
        return self.separated(self.type)

    def result_types(self) -> list[Type]:
        """One type, or any number in parentheses."""
        return self.listed("(", self.type, ")") if self.token == "(" else [self.type()]

    def function_type(self) -> FunctionType:
        inputs = self.listed("(", self.type, ")")
        self.expect("->")
        return FunctionType(tuple(inputs), tuple(self.result_types()))

    def _nesting_type(self) -> Type:
        position = self.start
        if self.token == "(":
            return self.function_type()
        if self.token.startswith("!"):
            found = self.dialect_attribute()
            if not isinstance(found, Type):
                self.fail("expected a type, not an attribute", position)
            return found
        if self.token not in _COMPOUND:
            self.expected("non-function type")
        kind = self.advance()
        if kind == "tuple":
            return TupleType(tuple(self.listed("<", self.type, ">")))
        self.expect("<")
        type: Type
        if kind == "complex":
            type = ComplexType(self._element(kind))
        elif kind == "tensor" and self.accept("*"):
            if not self.token.startswith("x"):
                self.expected("'x' in dimension list")
            self.seek(self.start + 1)
            type = UnrankedTensorType(self._element(kind))
        else:
            type = self._shaped(kind, position)
        self.expect(">")
        return type

    def dimensions(self) -> tuple[int, ...]:
        """The `4x?x` before an element type."""
        sizes, position = [], self.start
        while match := _DIMENSION.match(self.text, position):
            sizes.append(DYNAMIC if match[1] == "?" else int(match[1]))
            position = match.end()
        self.seek(position)
        return tuple(sizes)

    def _element(self, kind: str) -> Type:
        position, element = self.start, self.type()
        scalar = isinstance(element, IntegerType | IndexType | FloatType)
        other = isinstance(element, VectorType | ComplexType | OpaqueType) or element.name
        if not scalar and not (other and kind in ("tensor", "memref")):
            self.fail(f"invalid {kind} element type", position)
        return element

    def _shaped(self, kind: str, position: int) -> Type:
        shape = self.dimensions()
        element = self._element(kind)
        if kind == "vector":
            if any(size <= 0 for size in shape):
                self.fail("vector types must have positive constant sizes", position)
            return VectorType(shape, element)
        if kind == "tensor":
            if self.token == ",":
                self.fail("tensor encodings are not supported")
            return TensorType(shape, element)
        layout, space = None, self.attribute() if self.accept(",") else None
        if isinstance(space, AffineMap) and not space.is_identity:
            self.fail("only strided memref layouts are supported", position)
        if isinstance(space, StridedLayout) and len(space.strides) != len(shape):
            self.fail("expected the number of strides to match the rank", position)
        if isinstance(space, StridedLayout | AffineMap):
            layout = space if isinstance(space, StridedLayout) else None
            space = self.attribute() if self.accept(",") else None
        return MemRefType(shape, element, layout, None if space is IntegerAttr(0) else space)

    def define_alias(self) -> None:
        """`#name = attribute` or `!name = type`."""
        position, name = self.start, self.advance()
        if name in self.aliases:
            self.fail(f"redefinition of alias id '{name[1:]}'", position)
        if "." in name:
            self.fail("names with a '.' are reserved for dialect-defined names", position)
        self.expect("=")
        self.deepest = self._expanded = 0
        value = self.type() if name[0] == "!" else self.attribute()
        if self._expanded > _EXPANSION_LIMIT + len(self.text):
            self.fail(f"alias '{name}' expands to too much text", position)
        self.aliases[name] = _Alias(value, self.deepest, self._expanded + self.start - position)

    def use_alias(self, name: str, position: int) -> Attribute:
        if name not in self.aliases:
            self.fail(f"undefined symbol alias id '{name[1:]}'", position)
        value, depth, length = self.aliases[name]
        self.descend(depth - 1)
        self.depth -= depth - 1
        self._expanded += length
        return value

    def opaque(self, name: str, position: int) -> Attribute:
        """A type or attribute of a dialect that isn't loaded, kept as text."""
        dialect = name[1:].partition(".")[0]
        if self.context.dialect(dialect):
            kind = "type" if name[0] == "!" else "attribute"
            self.fail(f"unknown {kind} `{name[1:]}` in dialect `{dialect}`", position)
        if not self.context.allow_unregistered:
            self.fail(f"`{name}` is of the unregistered dialect `{dialect}`", position)
        end = position + len(name)
        waiting: list[str] = []
        while waiting or (self.token == "<" and self.start == end == position + len(name)):
            end, token = self.end, self.advance()
            if token in _CLOSING:
                waiting.append(_CLOSING[token])
            elif token == waiting[-1]:
                waiting.pop()
            elif token in ("", ")", "]", "}"):
                self.fail("unbalanced brackets in pretty dialect name", position)
        text = self.text[position:end]
        return OpaqueType(text) if name[0] == "!" else OpaqueAttr(text)
