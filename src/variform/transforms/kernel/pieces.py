"""Building code on hardware vectors, keeping what is known about each one's lanes.

A piece is one hardware vector's worth of a tile. It stays a scalar while all its lanes are
equal, and an `index` piece stays an expression over `LANE` while it can. That is how a read
becomes a broadcast or a plain load, and a gather only when nothing is known.
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from variform.builder.host import HostSizes
from variform.dialects import arith, scf, vector
from variform.dialects.sizes import INDEX_ARITHMETIC, SizeEmitter, size_of
from variform.ir.affine import MapArgument
from variform.ir.attributes import IntegerAttr
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import (
    Atom,
    Call,
    Expr,
    Size,
    ceildiv,
    exact_quotient,
    from_terms,
    maximum,
    minimum,
    substitute,
    terms_of,
    unknowns,
)
from variform.ir.interning import Attribute, Type
from variform.ir.locations import Location
from variform.ir.traits import Pure, constant_of
from variform.ir.types import I1, I32, INDEX, VectorType, element_type

_LANE_ATOM = MapArgument("lane", 0)
LANE = Expr.of(_LANE_ATOM)

Piece: TypeAlias = "Size | Value"


class Lanes(NamedTuple):
    """A piece's width, and how many of its lanes are in use: None for all of them."""

    width: int
    used: "Size | None" = None


def varies_by_lane(piece: Piece) -> bool:
    if isinstance(piece, Value):
        return isinstance(piece.type, VectorType)
    return _LANE_ATOM in unknowns(piece)


def as_piece(value: Value) -> Piece:
    return Expr.of(value) if value.type is INDEX else value


class Scope(Builder):
    """Appends to a block. Pure ops that this scope or one around it already has are reused.

    A scope that `hoists` is a loop's body: a pure op that needs nothing from it goes before it.
    """

    def __init__(
        self, block: Block, location: Location, outer: "Scope | None" = None, hoists: bool = False
    ) -> None:
        super().__init__(block, location)
        # All the scopes of a function share this.
        self.known: dict[Any, tuple[Operation, ...]] = outer.known if outer else {}
        # The blocks whose values this one sees, and how deep each lies.
        self.depths: dict[Block | None, int] = dict(outer.depths) if outer else {}
        self.depths[block] = len(self.depths)
        # Where a pure op goes, by the depth of its deepest operand.
        homes = outer.homes if outer else []
        self.homes: list[Scope] = [each if hoists or each is not outer else self for each in homes]
        self.homes.append(self)
        self.sizes: SizeEmitter = _SharedSizes(self, outer)
        self.margins: dict[Value, Sequence[Size]] = outer.margins if outer else {}
        self._vectors: dict[tuple[Piece, int], Value] = {}
        # How far the loops run, if anybody says.
        self.facts: HostSizes | None = outer.facts if outer else None

    def nested(self, argument_types: Sequence[Type] = (), hoists: bool = False) -> "Scope":
        return Scope(Block(argument_types), self.location, self, hoists)

    def _home(self, kind: type[Operation], operands: Sequence[Value]) -> "Scope":
        if not issubclass(kind, Pure):
            return self
        depth = 0
        for operand in operands:
            if (own := self.depths[operand.block]) > depth:
                depth = own
        return self.homes[depth]

    def make(
        self,
        kind: type[Operation],
        operands: Sequence[Value],
        type: Type,
        attributes: Mapping[str, Attribute] | None = None,
    ) -> Value:
        key = (kind, type, *operands, *(attributes.values() if attributes else ()))
        equal = self.known.get(key, ())
        for op in equal:
            if op.block in self.depths:
                return op.results[0]
        op = kind.create(operands, (type,), attributes, (), (), self.location)
        self._home(kind, operands).block.insert(op)
        self.known[key] = (*equal, op)
        return op.results[0]

    def emit(self, op: Operation) -> Value:
        """As `make`, for an op that is already built."""
        key = (type(op), op.results[0].type, *op.operands, *op.attributes.values())
        equal = self.known.get(key, ())
        for earlier in equal:
            if earlier.block in self.depths:
                op.drop_references()
                return earlier.results[0]
        self.known[key] = (*equal, op)
        return self._home(type(op), op.operands).insert(op).results[0]

    def scalar(self, piece: Piece) -> Value:
        return piece if isinstance(piece, Value) else self.sizes.value(piece)

    def value(self, piece: Piece, width: int) -> Value:
        """A piece as a vector, or as a scalar if the width is 1."""
        if width == 1:
            return self.scalar(piece)
        if isinstance(piece, Value) and isinstance(piece.type, VectorType):
            return piece
        if (piece, width) not in self._vectors:
            self._vectors[piece, width] = self._vector(piece, width)
        return self._vectors[piece, width]

    def _vector(self, piece: Piece, width: int) -> Value:
        if isinstance(piece, Value) or not varies_by_lane(piece):
            scalar = self.scalar(piece)
            return self.make(vector.BroadcastOp, (scalar,), VectorType((width,), scalar.type))
        return self._index_vector(piece, width)

    def apply(self, op: Operation, operands: Sequence[Piece], width: int) -> Piece:
        """An elementwise op on pieces."""
        element = element_type(op.results[0].type)
        is_about_sizes = element is INDEX or element is I1 or isinstance(op, arith.SelectOp)
        known = self._simplified(op, element, operands, width) if is_about_sizes else None
        if known is not None:
            return known
        if not any(map(varies_by_lane, operands)):
            width = 1
        values = [self.value(operand, width) for operand in operands]
        result_type = element if width == 1 else VectorType((width,), element)
        return as_piece(self.make(type(op), values, result_type, op.attributes))

    def _simplified(
        self, op: Operation, element: Type, operands: Sequence[Piece], width: int
    ) -> "Piece | None":
        """What sizes and conditions come to without the op, if they do."""
        if element is INDEX and (arithmetic := INDEX_ARITHMETIC.get(type(op))) is not None:
            lhs, rhs = operands
            divides = isinstance(op, arith.FloorDivSIOp)
            if (
                not isinstance(lhs, Value)
                and not isinstance(rhs, Value)
                and (not divides or _is_positive(rhs))
            ):
                if isinstance(op, arith.MinSIOp | arith.MaxSIOp):
                    is_less = self._is_less(lhs, rhs, or_equal=True)
                    if is_less is not None:
                        return lhs if is_less == isinstance(op, arith.MinSIOp) else rhs
                return arithmetic(lhs, rhs)
        if isinstance(op, arith.CmpIOp) and all(isinstance(each, int) for each in operands):
            return self.emit(arith.constant(op.evaluate(*map(np.asarray, operands)), I1))
        if isinstance(op, arith.CmpIOp) and op.predicate in ("slt", "sge"):
            lhs, rhs = operands
            if (is_less := self._is_less(lhs, rhs)) is not None:
                return self.emit(arith.constant(is_less == (op.predicate == "slt"), I1))
            if (below := self._below(lhs, rhs, width)) is not None:
                return below if op.predicate == "slt" else self.negated(below, width)
        if isinstance(op, arith.SelectOp) and (holds := _truth(operands[0])) is not None:
            return operands[1 if holds else 2]
        if isinstance(op, arith.OrIOp) and element is I1:
            for one, other in (operands, reversed(operands)):
                if (holds := _truth(one)) is not None:
                    return one if holds else other
            first, second = map(self._margins, operands)
            if first and second:
                return self._is_any_negative([*first, *second])
        return None

    def _is_less(self, lhs: Piece, rhs: Piece, or_equal: bool = False) -> bool | None:
        """None unless the loops' bounds decide it. With `or_equal`, a tie may go either way."""
        if self.facts is None or isinstance(lhs, Value) or isinstance(rhs, Value):
            return None
        low, high = self.facts.interval(lhs - rhs)
        return False if low >= 0 else True if high < or_equal else None

    def _margins(self, condition: Piece) -> Sequence[Size]:
        """Numbers of which one is negative just when a scalar condition holds; or none."""
        if not isinstance(condition, Value) or self.facts is None:
            return ()
        if condition in self.margins:
            return self.margins[condition]
        op = condition.producer
        if not isinstance(op, arith.CmpIOp) or op.lhs.type is not INDEX:
            return ()
        gap = size_of(op.lhs) - size_of(op.rhs)
        is_modest = max(map(abs, self.facts.interval(gap))) < 2**62
        return {"slt": [gap], "sge": [-1 - gap]}.get(op.predicate, ()) if is_modest else ()

    def _is_any_negative(self, margins: Sequence[Size]) -> Value:
        """Joins their sign bits. LLVM would move comparisons back into the loops that use them."""

        def joined(values: Iterable[Value]) -> Value:
            return reduce(lambda lhs, rhs: self.make(arith.OrIOp, (lhs, rhs), INDEX), values)

        def depth(value: Value) -> int:
            return self.depths[value.block]

        levels = groupby(sorted(map(self.scalar, margins), key=depth), depth)
        signs = joined(joined(values) for _, values in levels)
        condition = self.emit(arith.CmpIOp("slt", signs, self.scalar(0)))
        self.margins[condition] = margins
        return condition

    def mask(self, lanes: Lanes) -> Value:
        if lanes.used is None:
            return self.value(self.emit(arith.constant(True, I1)), lanes.width)
        return self.are_below(range(lanes.width), lanes.used)

    def are_below(self, numbers: Sequence[int], bound: Size) -> Value:
        """A mask. `bound` is small, so 32-bit lanes do, which take half the instructions."""
        width = len(numbers)
        if isinstance(bound, int):
            return self.emit(arith.constant([n < bound for n in numbers], VectorType((width,), I1)))
        lanes = self.emit(arith.constant(list(numbers), VectorType((width,), I32)))
        narrow = self.make(arith.IndexCastOp, (self.scalar(bound),), I32)
        return self.emit(arith.CmpIOp("slt", lanes, self.value(narrow, width)))

    def first_lanes(self, count: Size, width: int) -> Value:
        """A mask of so many lanes, whatever the number is."""
        if (is_short := self._is_less(count, width)) is False or self._is_less(count, 1):
            count = 0 if is_short else width
        return self.are_below(range(width), maximum(minimum(count, width), 0))

    def negated(self, mask: Value, width: int) -> Value:
        return self.emit(arith.XOrIOp(mask, self.mask(Lanes(width))))

    def _below(self, position: Piece, bound: Piece, width: int) -> Value | None:
        """Which of some rising positions are below a bound; None for other pieces."""
        if isinstance(position, Value | int) or isinstance(bound, Value) or varies_by_lane(bound):
            return None
        first = uniform_part(position)
        if isinstance(step := exact_quotient(position - first, LANE), int) and step > 0:
            return self.first_lanes(ceildiv(bound - first, step), width)
        match position.atom:
            case Call("max", int(least), other) | Call("max", other, int(least)):
                if (below := self._below(other, bound, width)) is not None:
                    holds = self.emit(arith.CmpIOp("slt", self.scalar(least), self.scalar(bound)))
                    return self.emit(arith.AndIOp(below, self.value(holds, width)))
        return None

    def run_if(self, condition: Value, inner: "Scope") -> None:
        inner.insert(scf.YieldOp())
        self.insert(scf.IfOp(condition, inner.block))

    def _index_vector(self, size: Size, width: int) -> Value:
        type = VectorType((width,), INDEX)
        if size == LANE:
            return self.make(vector.StepOp, (), type)
        if set(unknowns(size)) == {_LANE_ATOM}:
            return self.emit(arith.constant([at_lane(size, lane) for lane in range(width)], type))

        def combine(kind: Any, lhs: Size, rhs: Size) -> Value:
            return self.make(kind, (self.value(lhs, width), self.value(rhs, width)), type)

        (monomial, coefficient), *others = terms_of(size).items()
        if others:
            part = uniform_part(size) or from_terms({monomial: coefficient})
            return combine(arith.AddIOp, part, size - part)
        if coefficient != 1 or len(monomial) > 1:
            atom = next(atom for atom in monomial if _depends_on_lane(atom))
            rest = from_terms({_without(monomial, atom): coefficient})
            return combine(arith.MulIOp, Expr.of(atom), rest)
        call = monomial[0]
        assert isinstance(call, Call)
        if call.function == "mod":
            return self.value(call.lhs - call.lhs // call.rhs * call.rhs, width)
        kinds = {"floordiv": arith.FloorDivSIOp, "min": arith.MinSIOp, "max": arith.MaxSIOp}
        return combine(kinds[call.function], call.lhs, call.rhs)


class _SharedSizes(SizeEmitter):
    """Writes no expression that the scopes around have.

    In a loop that hoists, what changes least often is worked out first, and so can leave it.
    """

    def __init__(self, scope: Scope, outer: Scope | None) -> None:
        super().__init__(scope)
        self.scope = scope
        if outer:
            self.emitted.update(outer.sizes.emitted)

    def _depth(self, atom: Atom) -> int:
        if isinstance(atom, Value):
            return self.scope.depths[atom.block]
        return max(map(self._depth, atom.unknowns)) if isinstance(atom, Call) else 0

    def _emit(self, size: Size) -> Value:
        if isinstance(size, int) or size.atom is not None or self.scope.homes[0] is self.scope:
            return super()._emit(size)
        # A constant comes last, where it can become part of an instruction's address.
        if constant := size.terms.get((), 0):
            return self._combine(arith.AddIOp, size - constant, constant)
        inner = max((atom for each in reversed(size.terms) for atom in each), key=self._depth)
        if rest := {each: n for each, n in size.terms.items() if inner not in each}:
            return self._combine(arith.AddIOp, from_terms(rest), size - from_terms(rest))
        factors = {_without(each, inner): n for each, n in size.terms.items()}
        return self._combine(arith.MulIOp, Expr.of(inner), from_terms(factors))

    def _make(
        self, kind: type[Operation], operands: Sequence[Value], **attributes: Attribute
    ) -> Value:
        return self.scope.make(kind, operands, INDEX, attributes)


def _truth(piece: Piece) -> bool | None:
    known = constant_of(piece) if isinstance(piece, Value) else None
    return bool(known.value) if isinstance(known, IntegerAttr) else None


def _without(monomial: tuple[Atom, ...], atom: Atom) -> tuple[Atom, ...]:
    at = monomial.index(atom)
    return monomial[:at] + monomial[at + 1 :]


def _is_positive(size: Size) -> bool:
    if isinstance(size, int):
        return size > 0
    call = size.atom
    is_max = isinstance(call, Call) and call.function == "max"
    return isinstance(call, Call) and is_max and any(map(_is_positive, (call.lhs, call.rhs)))


def at_lane(size: Size, lane: Size) -> Size:
    return substitute(size, lambda atom: lane if atom == _LANE_ATOM else None)


def uniform_part(size: Size) -> Size:
    terms = terms_of(size).items()
    return from_terms({m: c for m, c in terms if not any(map(_depends_on_lane, m))})


def _depends_on_lane(atom: Atom) -> bool:
    return _LANE_ATOM in atom.unknowns if isinstance(atom, Call) else atom == _LANE_ATOM
