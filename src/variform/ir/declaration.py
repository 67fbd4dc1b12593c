"""What an op class declares, gathered once so that its builder, verifier and syntax can follow."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, pairwise, starmap
from typing import Any, Generic, Literal, TypeVar

from variform.ir.attributes import DenseArrayAttr
from variform.ir.interning import Attribute, Type
from variform.ir.types import I32

_T = TypeVar("_T")

SEGMENT_SIZES = "operandSegmentSizes"

Kind = Literal["operand", "result", "attribute", "region", "successor"]
Arity = Literal["one", "optional", "many"]
# A type itself, a class of types, a `TypeConstraint`, or a tuple of these.
Constraint = Any


@dataclass(frozen=True)
class TypeConstraint:
    description: str
    accepts: Callable[[Type], bool]


def satisfies(candidate: Type, constraint: Constraint) -> bool:
    if isinstance(constraint, TypeConstraint):
        return constraint.accepts(candidate)
    if isinstance(constraint, type):
        return isinstance(candidate, constraint)
    if isinstance(constraint, tuple):
        return any(satisfies(candidate, option) for option in constraint)
    return constraint is None or candidate is constraint


def describe(constraint: Constraint) -> str:
    if isinstance(constraint, TypeConstraint):
        return constraint.description
    if isinstance(constraint, tuple):
        return " or ".join(map(describe, constraint))
    return constraint.__name__ if isinstance(constraint, type) else str(constraint)


@dataclass(frozen=True)
class Codec(Generic[_T]):
    """How a Python value is stored as an attribute."""

    description: str
    accepts: Callable[[Any], bool]
    wrap: Callable[[Any], Attribute]
    unwrap: Callable[[Any], _T]
    # An enum's words, which custom syntax writes bare.
    keywords: tuple[str, ...] = ()
    # How custom syntax writes anything else: whole, or as the Python value.
    form: Literal["attribute", "integer", "integers", "symbol"] = "attribute"
    kind: type[Attribute] = Attribute


class Field:
    """One declared part of an op. Subclasses in `fields` are also its accessor."""

    kind: Kind
    arity: Arity = "one"
    constraint: Constraint = None
    # Of attributes only: the name in the IR, how it is stored, and what its absence means.
    key: str
    codec: Codec[Any]
    default: Attribute | None = None

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def bind(self, argument: Any) -> Any:
        """A builder's argument in the form that the op stores."""
        return argument

    def default_type(self, op: Any) -> Constraint:
        """Of results only: the type that one has if none is given."""


_MISSING = object()
_HOLDERS = {kind: f"{kind}s" for kind in ("operand", "result", "region", "successor")}


def _count_range(fields: list[Field]) -> tuple[int, float]:
    arities = [field.arity for field in fields]
    return arities.count("one"), math.inf if "many" in arities else len(arities)


def _spans(fields: list[Field]) -> Iterator[slice]:
    """Fields after one of varying length count from the end. Several such need segment sizes."""
    varying = [position for position, field in enumerate(fields) if field.arity != "one"]
    for position in range(len(fields)):
        from_end = position - len(fields)
        if not varying or position < varying[0]:
            yield slice(position, position + 1)
        elif len(varying) == 1:
            yield slice(position if position == varying[0] else from_end, from_end + 1 or None)


@lru_cache(1024)
def _segments(sizes: DenseArrayAttr) -> list[slice]:
    return list(starmap(slice, pairwise(accumulate(sizes.values, initial=0))))


class Declaration:
    """The fields of an op class, inherited ones first.

    `core` builds on this, so ops and their parts have no more precise type here than `Any`.
    """

    def __init__(self, op_class: type) -> None:
        self.op_class = op_class
        self.fields: dict[str, Field] = {
            name: field
            for base in reversed(op_class.__mro__)
            for name, field in vars(base).items()
            if isinstance(field, Field)
        }
        self.by_kind: dict[Kind, list[Field]] = {
            kind: [field for field in self.fields.values() if field.kind == kind]
            for kind in ("operand", "result", "attribute", "region", "successor")
        }
        self.checks = [vars(b)["check"] for b in reversed(op_class.__mro__) if "check" in vars(b)]
        self.has_segments = sum(field.arity != "one" for field in self.by_kind["operand"]) > 1
        self.counts = {kind: _count_range(fields) for kind, fields in self.by_kind.items()}
        self.constrained = {
            kind: [field for field in fields if field.constraint is not None]
            for kind, fields in self.by_kind.items()
        }
        attributes = self.by_kind["attribute"]
        self.defaults = [(field.key, field.default) for field in attributes if field.default]
        self.attribute_keys = {field.key for field in attributes}
        if self.has_segments:
            self.attribute_keys.add(SEGMENT_SIZES)
        parameters = [field for field in self.fields.values() if field.kind != "result"]
        self._parameters = [(field, field.kind, field.name) for field in parameters]
        # Most ops are built from just this many single operands, which need no sorting.
        required = [f for f in parameters if f.kind != "attribute" or f.arity == "one"]
        is_plain = required == parameters[: len(required)] and all(
            (field.kind, field.arity) == ("operand", "one") for field in required
        )
        self._plain_count = len(required) if is_plain else None
        self._positions = {
            field.name: position
            for fields in self.by_kind.values()
            for position, field in enumerate(fields)
        }
        # The spans that are the same in every op of the class.
        self.fixed_spans = {
            field.name: span
            for kind, fields in self.by_kind.items()
            for field, span in zip(fields, _spans(fields), strict=False)
            if kind != "attribute"
        }

    def span(self, op: Any, name: str) -> slice:
        """Where a field is among the parts of its kind."""
        if name in self.fixed_spans:
            return self.fixed_spans[name]
        return _segments(op.attributes[SEGMENT_SIZES])[self._positions[name]]

    def parts(self, op: Any, field: Field) -> Sequence[Any]:
        """The operands, results, regions or successors that belong to a field."""
        parts: Sequence[Any] = getattr(op, _HOLDERS[field.kind])
        return parts[self.span(op, field.name)]

    def bind(
        self, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> tuple[list[Any], dict[str, Attribute], list[Any], list[Any]]:
        """Sorts a builder's arguments into operands, attributes, regions and successors."""
        if len(args) == self._plain_count and not kwargs and None not in args:
            return [*args], {}, [], []
        operands: list[Any] = []
        regions: list[Any] = []
        successors: list[Any] = []
        attributes: dict[str, Attribute] = {}
        sizes = []
        given = iter(args)
        for field, kind, name in self._parameters:
            argument = next(given, _MISSING)
            bound = field.bind(kwargs.pop(name, None) if argument is _MISSING else argument)
            if kind == "operand":
                operands += bound
                sizes.append(len(bound))
            elif kind != "attribute":
                (regions if kind == "region" else successors).extend(bound)
            elif bound is not None:
                attributes[field.key] = bound
        if kwargs or len(args) > len(self._parameters):
            names = ", ".join(name for _, _, name in self._parameters)
            raise TypeError(f"{self.op_class.__name__} takes only: {names}")
        if self.has_segments:
            attributes[SEGMENT_SIZES] = DenseArrayAttr(I32, tuple(sizes))
        return operands, attributes, regions, successors

    def default_result_types(self, op: Any) -> list[Type]:
        types = [field.default_type(op) for field in self.by_kind["result"] if field.arity == "one"]
        if not all(isinstance(type, Type) for type in types):
            raise TypeError(f"{self.op_class.__name__} needs its result type: pass type=")
        return types


class _Undeclared:
    """Makes way for its class's declaration at first use. Most of the kinds of op get none."""

    def __get__(self, op: object, op_class: Any) -> Declaration:
        op_class.declaration = declaration = Declaration(op_class)
        return declaration


class DeclaringType(type):
    """Gives each op class its declaration, and no instance dictionary."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> type:
        namespace.setdefault("__slots__", ())
        return super().__new__(cls, name, bases, {**namespace, "declaration": _Undeclared()})
