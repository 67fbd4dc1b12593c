"""The fields that an op class declares. Each is also the accessor for that part of the op.

class ScaleOp(Pure):
    name = "demo.scale"
    source = Operand(TensorType)
    factor = Attr(INT64)
    result = Result(TensorType)

ScaleOp(tensor, 2, type=tensor.type).factor == 2
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Generic, TypeVar

from variform.ir.attributes import (
    UNIT,
    ArrayAttr,
    DenseArrayAttr,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
)
from variform.ir.core import Block, Operation, OpResult, Region, Value
from variform.ir.declaration import SEGMENT_SIZES, Codec, Constraint, Field
from variform.ir.interning import Attribute, Type
from variform.ir.types import I1, I32, I64, INDEX

_T = TypeVar("_T")
_A = TypeVar("_A", bound=Attribute)


class _Parts(Field):
    """A field among the operands, results, regions or successors."""

    def __init__(self, constraint: Constraint = None) -> None:
        self.constraint = constraint

    def select(self, op: Operation, parts: tuple[_T, ...]) -> tuple[_T, ...]:
        return parts[op.declaration.span(op, self.name)]

    def bind(self, argument: Any) -> Sequence[Any]:
        if argument is None:
            if self.arity == "one":
                raise TypeError(f"missing {self.kind} '{self.name}'")
            return ()
        return tuple(argument) if self.arity == "many" else (argument,)


class _OperandField(_Parts):
    kind = "operand"

    def _assign(self, op: Operation, argument: Any) -> None:
        groups = [
            self.bind(argument) if field is self else field.select(op, op.operands)
            for field in op.declaration.by_kind["operand"]
            if isinstance(field, _Parts)
        ]
        op.set_operands(value for group in groups for value in group)
        if op.declaration.has_segments:
            op.attributes[SEGMENT_SIZES] = DenseArrayAttr(I32, tuple(map(len, groups)))


class Operand(_OperandField):
    def __get__(self, op: Operation, owner: type) -> Value:
        span = op.declaration.fixed_spans.get(self.name) or op.declaration.span(op, self.name)
        position: int = span.start
        return op.operands[position]

    def __set__(self, op: Operation, value: Value) -> None:
        self._assign(op, value)


class OptionalOperand(_OperandField):
    arity = "optional"

    def __get__(self, op: Operation, owner: type) -> Value | None:
        return next(iter(self.select(op, op.operands)), None)

    def __set__(self, op: Operation, value: Value | None) -> None:
        self._assign(op, value)


class Operands(_OperandField):
    arity = "many"

    def __get__(self, op: Operation, owner: type) -> tuple[Value, ...]:
        return op.operands[op.declaration.span(op, self.name)]

    def __set__(self, op: Operation, values: Iterable[Value]) -> None:
        self._assign(op, values)


class Result(_Parts):
    """Unless `type=` is given, it has the type of the operand named by `like`, or the element type
    of the one named by `element_of`, or else its constraint, if that is a type."""

    kind = "result"

    def __init__(self, constraint: Constraint = None, like: str = "", element_of: str = "") -> None:
        self.constraint, self.like, self.element_of = constraint, like, element_of

    def default_type(self, op: Operation) -> Constraint:
        if self.element_of:
            return getattr(op, self.element_of).type.element
        return getattr(op, self.like).type if self.like else self.constraint

    def __get__(self, op: Operation, owner: type) -> OpResult:
        position: int = op.declaration.fixed_spans[self.name].start
        return op.results[position]


class Results(_Parts):
    kind = "result"
    arity = "many"

    def __get__(self, op: Operation, owner: type) -> tuple[OpResult, ...]:
        return self.select(op, op.results)


class _RegionField(_Parts):
    """Builders take a block, a region, or nothing for an empty region."""

    kind = "region"

    def bind(self, argument: Any) -> Sequence[Any]:
        given = (argument or ()) if self.arity == "many" else (argument,)
        return [Region(part) if isinstance(part, Block) else part for part in given]


class AnyRegion(_RegionField):
    """A region of any number of blocks."""

    def __get__(self, op: Operation, owner: type) -> Region:
        return self.select(op, op.regions)[0]


class Body(_RegionField):
    """A region of exactly one block."""

    def __get__(self, op: Operation, owner: type) -> Block:
        position: int = op.declaration.fixed_spans[self.name].start
        return op.regions[position].blocks[0]


class OptionalBody(_RegionField):
    """A region of one block, or none."""

    def __get__(self, op: Operation, owner: type) -> Block | None:
        return next(iter(self.select(op, op.regions)[0].blocks), None)


class Bodies(_RegionField):
    """Any number of regions, of one block each."""

    arity = "many"

    def __get__(self, op: Operation, owner: type) -> list[Block]:
        return [region.blocks[0] for region in self.select(op, op.regions)]


class Successor(_Parts):
    kind = "successor"

    def __get__(self, op: Operation, owner: type) -> Block:
        return self.select(op, op.successors)[0]


class Successors(_Parts):
    kind = "successor"
    arity = "many"

    def __get__(self, op: Operation, owner: type) -> tuple[Block, ...]:
        return self.select(op, op.successors)


def instance_of(kind: type[_A]) -> Codec[_A]:
    """An attribute that stands for itself."""
    return Codec(kind.__name__, lambda a: isinstance(a, kind), lambda a: a, lambda a: a, kind=kind)


def integer(type: Type) -> Codec[int]:
    return Codec(
        f"{type} integer",
        lambda a: isinstance(a, IntegerAttr) and a.type is type,
        lambda value: IntegerAttr(value, type),
        lambda a: a.value,
        form="integer",
    )


def integers(type: Type) -> Codec[tuple[int, ...]]:
    return Codec(
        f"array<{type}>",
        lambda a: isinstance(a, DenseArrayAttr) and a.element is type,
        lambda values: DenseArrayAttr(type, tuple(values)),
        lambda a: a.values,
        form="integers",
    )


def array_of(element: Codec[_T]) -> Codec[tuple[_T, ...]]:
    return Codec(
        f"array of {element.description}",
        lambda a: isinstance(a, ArrayAttr) and all(map(element.accepts, a.elements)),
        lambda values: ArrayAttr(tuple(map(element.wrap, values))),
        lru_cache(1024)(lambda a: tuple(map(element.unwrap, a.elements))),
    )


def numbered_enum(*words: str, type: Type = I64) -> Codec[str]:
    """A word, stored as its position."""
    return Codec(
        f"one of {', '.join(words)}",
        lambda a: isinstance(a, IntegerAttr) and a.type is type and 0 <= a.value < len(words),
        lambda word: IntegerAttr(words.index(word), type),
        lambda a: words[a.value],
        words,
    )


ANY = instance_of(Attribute)
INT64, INT32, INDEX_INT = integer(I64), integer(I32), integer(INDEX)
INT64S = integers(I64)
BOOL: Codec[bool] = Codec("bool", integer(I1).accepts, integer(I1).wrap, lambda a: bool(a.value))
STRING: Codec[str] = Codec("string", instance_of(StringAttr).accepts, StringAttr, lambda a: a.value)
# A reference to a symbol in the nearest table: `@name`.
SYMBOL: Codec[str] = Codec(
    "flat symbol reference",
    lambda a: isinstance(a, SymbolRefAttr) and len(a.path) == 1,
    lambda name: SymbolRefAttr((name,)),
    lambda a: a.path[0],
    form="symbol",
)


class _AttributeField(Field, Generic[_T]):
    """`key` is the attribute's name in the IR, where that isn't the field's."""

    kind = "attribute"

    def __init__(self, codec: Codec[_T], key: str = "") -> None:
        self.codec: Codec[_T] = codec
        self.key = key

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.key = self.key or name

    def bind(self, argument: Any) -> Attribute | None:
        if argument is None and self.arity == "one":
            raise TypeError(f"missing attribute '{self.name}'")
        return None if argument is None else self.codec.wrap(argument)

    def __set__(self, op: Operation, value: Any) -> None:
        attribute = self.bind(value)
        if attribute is None:
            op.attributes.pop(self.key, None)
        else:
            op.attributes[self.key] = attribute
        op.drop_memos()


class Attr(_AttributeField[_T]):
    def __get__(self, op: Operation, owner: type) -> _T:
        return self.codec.unwrap(op.attributes[self.key])


class OptionalAttr(_AttributeField[_T]):
    """The parser drops an attribute that equals `default`."""

    arity = "optional"

    def __init__(self, codec: Codec[_T], key: str = "", default: Attribute | None = None) -> None:
        super().__init__(codec, key)
        self.default = default

    def __get__(self, op: Operation, owner: type) -> _T | None:
        attribute = op.attributes.get(self.key)
        return None if attribute is None else self.codec.unwrap(attribute)


class Flag(_AttributeField[UnitAttr]):
    """A unit attribute, read as whether it is there."""

    arity = "optional"

    def __init__(self, key: str = "") -> None:
        super().__init__(instance_of(UnitAttr), key)

    def bind(self, argument: Any) -> Attribute | None:
        return UNIT if argument else None

    def __get__(self, op: Operation, owner: type) -> bool:
        return self.key in op.attributes
