"""Sizes on the host: what is known about them, and run-time checks for what isn't."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from variform.dialects import arith, cf
from variform.dialects.mixed import Mixed
from variform.dialects.sizes import SizeEmitter
from variform.errors import CompileError
from variform.ir.builder import Builder
from variform.ir.core import Value
from variform.ir.expressions import (
    Atom,
    Call,
    Expr,
    Size,
    from_terms,
    maximum,
    minimum,
    substitute,
    terms_of,
    total,
    written_calls,
)
from variform.ir.types import I1

# Decided now, or an `i1` that the host computes.
Condition: TypeAlias = bool | Value
Interval: TypeAlias = tuple[float, float]

LARGEST_SIZE = 2**31 - 1
_ANY_INTEGER: Interval = (-(2**63), 2**63 - 1)
_WORD = 2**32
# Sizes are seldom multiplied by more than this, or added to more, but hashes and sentinels are.
_MODEST_FACTOR = 2**24
# How many nested `min`s and `max`s a proof takes apart.
_PROOF_DEPTH = 4
_MOST_REVISITED = 16
# A `min` or `max` whose text would have more calls than this gets an unknown of its own.
_MOST_CALLS = 64


class HostSizes:
    """Facts about size expressions that hold at the builder's place, and their `index` values."""

    def __init__(self, builder: Builder) -> None:
        self.emitter = SizeEmitter(builder)
        self._ranges: dict[Size, Interval] = {}
        self._replacements: dict[Atom, Size] = {}
        # For the result of a broadcast, the sizes that are either equal to it or 1.
        self._covered: dict[Size, frozenset[Size]] = {}
        # The `min`s and `max`es that a later check may decide.
        self._undecided: dict[Call, None] = {}
        self._emitted: dict[tuple[Any, ...], Value] = {}
        self._checked: set[Value] = set()
        # Memos, which hold until something is learnt.
        self._simplified: dict[Size, Size] = {}
        self._intervals: dict[Atom, Interval] = {}

    def nested(self, builder: Builder) -> "HostSizes":
        """For a region: it sees what is known here, and what it learns stays inside."""
        inner = HostSizes(builder)
        inner.emitter.emitted = dict(self.emitter.emitted)
        for name in ("_ranges", "_replacements", "_covered", "_undecided", "_emitted", "_checked"):
            setattr(inner, name, copy.copy(getattr(self, name)))
        return inner

    # Values.

    def value(self, size: Size) -> Value:
        return self.emitter.value(size)

    def mixed(self, sizes: Iterable[Size]) -> list[Mixed]:
        return self.emitter.mixed(sizes)

    def truth(self, condition: Condition) -> Value:
        if isinstance(condition, Value):
            return condition
        return self.emitter.builder.emit(arith.constant(condition, I1))

    def _emit(self, kind: type[arith.Elementwise], *arguments: Any) -> Value:
        key = (kind, *arguments)
        if key not in self._emitted:
            self._emitted[key] = self.emitter.builder.emit(kind(*arguments))
        return self._emitted[key]

    # Proofs.

    def simplified(self, size: Size) -> Size:
        """The size, with the equalities that have been checked put to use."""
        if isinstance(size, int) or not self._replacements:
            return size
        if size not in self._simplified:
            new = substitute(size, self._replacements.get)
            self._simplified[size] = size if new == size else self.simplified(new)
        return self._simplified[size]

    def _replace(self, atom: Atom, size: Size) -> None:
        self._replacements[atom] = size
        self._simplified.clear()

    def lowest(self, size: Size) -> float:
        return self._lowest(self.simplified(size), _PROOF_DEPTH)

    def highest(self, size: Size) -> float:
        return -self.lowest(-size)

    def same(self, lhs: Size, rhs: Size) -> bool:
        return lhs == rhs or self.lowest(lhs - rhs) == 0 == self.highest(lhs - rhs)

    def _lowest(self, size: Size, depth: int) -> float:
        bound = self.interval(size)[0]
        for monomial, coefficient in terms_of(size).items() if depth else ():
            call = monomial[0] if len(monomial) == 1 else None
            if isinstance(call, Call) and call.function in ("min", "max"):
                rest = size - Expr.of(call) * coefficient
                sides = (call.lhs, call.rhs)
                cases = [self._lowest(rest + side * coefficient, depth - 1) for side in sides]
                is_least = (call.function == "min") == (coefficient > 0)
                return max(bound, min(cases) if is_least else max(cases))
        return bound

    def interval(self, size: Size) -> Interval:
        if isinstance(size, int):
            return size, size
        low: float = 0
        high: float = 0
        for monomial, coefficient in size.terms.items():
            term: Interval = (coefficient, coefficient)
            for atom in monomial:
                corners = [a * b for a in term for b in self._atom_interval(atom)]
                term = (min(corners), max(corners))
            low, high = low + term[0], high + term[1]
        offset = size.terms.get((), 0)
        known_low, known_high = self._ranges.get(size - offset, (-math.inf, math.inf))
        return max(low, known_low + offset), min(high, known_high + offset)

    def _atom_interval(self, atom: Atom) -> Interval:
        if atom not in self._intervals:
            self._intervals[atom] = self._bounds_of(atom)
        return self._intervals[atom]

    def _bounds_of(self, atom: Atom) -> Interval:
        low, high = self._ranges.get(Expr.of(atom), _ANY_INTEGER)
        # Infinite bounds would multiply and divide to NaN.
        low, high = max(low, _ANY_INTEGER[0]), min(high, _ANY_INTEGER[1])
        if not isinstance(atom, Call):
            return low, high
        (a, b), (c, d) = self.interval(atom.lhs), self.interval(atom.rhs)
        found = _ANY_INTEGER
        if atom.function == "min":
            found = (min(a, c), min(b, d))
        elif atom.function == "max":
            found = (max(a, c), max(b, d))
        elif c >= 0 and d > 0 and atom.function == "mod":
            found = (0, d - 1)
        elif c >= 0 and d > 0:
            corners = [x // y for x in (a, b) for y in (max(c, 1), d)]
            found = (min(corners), max(corners))
        return max(low, found[0]), min(high, found[1])

    def assume(self, size: Size, low: float = -math.inf, high: float = math.inf) -> None:
        """Records bounds that are known to hold."""
        size = self.simplified(size)
        if isinstance(size, Expr):
            offset = size.terms.get((), 0)
            old_low, old_high = self._ranges.get(size - offset, (-math.inf, math.inf))
            low, high = max(old_low, low - offset), min(old_high, high - offset)
            if (low, high) == (old_low, old_high):
                return
            self._intervals.clear()
            self._ranges[size - offset] = (low, high)
            self._ranges[offset - size] = (-high, -low)
            call = _call_in(size - offset, "floordiv")
            if call is not None and isinstance(call.rhs, int) and call.rhs > 0:
                self.assume(call.lhs, low * call.rhs)

    # Arithmetic that uses the proofs.

    def minimum(self, lhs: Size, rhs: Size) -> Size:
        return self._shortened(self._decided(minimum(lhs, rhs)))

    def maximum(self, lhs: Size, rhs: Size) -> Size:
        return self._shortened(self._decided(maximum(lhs, rhs)))

    def _shortened(self, size: Size) -> Size:
        """Keeps a chain of slices from tripling the length of its size at each step."""
        call = _call_in(size, "min", "max")
        if call is None or written_calls(size) <= _MOST_CALLS:
            return size
        self._undecided.pop(call, None)
        sides = (call.lhs, call.rhs) if call.function == "min" else (call.rhs, call.lhs)
        chosen = self.select(self.less(call.lhs, call.rhs), *sides)
        self.assume(chosen, self.lowest(size), self.highest(size))
        return chosen

    def _decided(self, size: Size) -> Size:
        """One side of a `min` or `max`, if it can be told which."""
        call = _call_in(size, "min", "max")
        if call is None:
            return size
        for low, high in ((call.lhs, call.rhs), (call.rhs, call.lhs)):
            if self.lowest(high - low) >= 0:
                return low if call.function == "min" else high
        self._undecided[call] = None
        return size

    def _decide_again(self) -> None:
        for call in list(self._undecided)[-_MOST_REVISITED:]:
            del self._undecided[call]
            size = self.simplified(Expr.of(call))
            if (side := self._decided(size)) != size:
                self._replace(_call_in(size, "min", "max") or call, side)

    def quotient(self, dividend: Size, divisor: Size) -> Size:
        """Rounds toward zero; the divisor is positive."""
        return self.maximum(dividend, 0) // divisor - self.maximum(-dividend, 0) // divisor

    def clamp(self, size: Size, low: Size, high: Size) -> Size:
        return self.minimum(self.maximum(size, low), high)

    def less(self, lhs: Size, rhs: Size) -> Condition:
        if self.lowest(rhs - lhs) > 0:
            return True
        if self.lowest(lhs - rhs) >= 0:
            return False
        return self._emit(arith.CmpIOp, "slt", self.value(lhs), self.value(rhs))

    def equal(self, lhs: Size, rhs: Size) -> Condition:
        if self.same(lhs, rhs):
            return True
        if self.lowest(rhs - lhs) > 0 or self.lowest(lhs - rhs) > 0:
            return False
        return self._emit(arith.CmpIOp, "eq", self.value(lhs), self.value(rhs))

    def either(self, lhs: Condition, rhs: Condition) -> Condition:
        if isinstance(lhs, bool):
            return lhs or rhs
        return (rhs or lhs) if isinstance(rhs, bool) else self._emit(arith.OrIOp, lhs, rhs)

    def select(self, condition: Condition, if_true: Size, if_false: Size) -> Size:
        if isinstance(condition, bool) or if_true == if_false:
            return if_true if condition else if_false
        sides = (if_true, if_false)
        chosen = Expr.of(self._emit(arith.SelectOp, condition, *map(self.value, sides)))
        self.assume(chosen, min(map(self.lowest, sides)), max(map(self.highest, sides)))
        return chosen

    def fits(self, size: Size, bits: int) -> bool:
        """Whether a signed integer of this width always holds a size."""
        limit = 1 << (bits - 1)
        return -limit <= self.lowest(size) and self.highest(size) < limit

    def wrapped(self, size: Size) -> Size:
        """What a signed 32-bit integer makes of a size."""
        half = _WORD // 2
        if self.fits(size, 32):
            return size
        size = from_terms({m: (c + half) % _WORD - half for m, c in terms_of(size).items()})
        if not self.fits(size, 32):
            size -= (size + half) // _WORD * _WORD
            self.assume(size, -half, half - 1)
        return size

    def unwrapped(self, size: Size) -> Size:
        """For shape arithmetic in 32 bits: the plain size, with a check that it didn't wrap.

        Equal sizes then still compare equal, as fusion needs.
        """
        plain = from_terms({m: c for m, c in terms_of(size).items() if not _counts_wraps(m, c)})
        if plain == size or not is_modest(plain):
            return size
        self.require(self.equal(size - plain, 0), "a size overflowed its 32-bit integer")
        return plain

    def log2_ceiling(self, size: Size) -> Size:
        """How often 1 must be doubled to reach a size."""
        powers = (2**exponent for exponent in range(LARGEST_SIZE.bit_length()))
        return total(self.select(self.less(power, size), 1, 0) for power in powers)

    # Checks.

    def require(self, condition: Condition, message: str) -> None:
        """Refuses the model if the condition is false, or else the calls where it is."""
        if condition is False:
            raise CompileError(message)
        if isinstance(condition, Value) and condition not in self._checked:
            self._checked.add(condition)
            builder = self.emitter.builder
            builder.insert(cf.AssertOp(condition, f"{builder.location}: {message}"))

    def require_at_least(self, size: Size, bound: Size, message: str) -> None:
        self.require(self.less(bound - 1, size), message)
        if self.lowest(size - bound) < 0:
            self.assume(size - bound, low=0)
            self._decide_again()

    def require_equal(self, lhs: Size, rhs: Size, message: str) -> Size:
        """Gives the size that both have from here on."""
        condition = self.equal(lhs, rhs)
        self.require(condition, message)
        if condition is not True:
            self._learn_equal(self.simplified(lhs), self.simplified(rhs))
        return rhs if isinstance(rhs, int) else self.simplified(lhs)

    def _learn_equal(self, lhs: Size, rhs: Size) -> None:
        self.assume(lhs - rhs, 0, 0)
        difference = lhs - rhs
        alone = [(m[0], c) for m, c in terms_of(difference).items() if len(m) == 1 and abs(c) == 1]
        # The latest atom goes, so that sizes stay in terms of the model's inputs.
        for atom, sign in sorted(alone, key=lambda pair: pair[0].sort_key, reverse=True):
            other = Expr.of(atom) - difference * sign
            is_simpler = Expr.of(atom) in (lhs, rhs) or self.lowest(other) >= 0
            if is_simpler and not _mentions(other, atom):
                self.assume(other, *self._atom_interval(atom))
                self._replace(atom, other)
                return

    def broadcast(self, lhs: Size, rhs: Size, message: str) -> Size:
        """The size that two broadcast to."""
        lhs, rhs = self.simplified(lhs), self.simplified(rhs)
        if rhs == 1 or self.same(lhs, rhs) or rhs in self._covered.get(lhs, ()):
            return lhs
        if lhs == 1 or lhs in self._covered.get(rhs, ()):
            return rhs
        if _is_capped(lhs, rhs) or _is_capped(rhs, lhs):
            return self.require_equal(lhs, rhs, message)
        lhs_is_one, rhs_is_one = self.equal(lhs, 1), self.equal(rhs, 1)
        if lhs_is_one is False and rhs_is_one is False:
            return self.require_equal(lhs, rhs, message)
        self.require(
            self.either(self.equal(lhs, rhs), self.either(lhs_is_one, rhs_is_one)), message
        )
        result = rhs if rhs_is_one is False else self.select(lhs_is_one, rhs, lhs)
        covered = [self._covered.get(side, frozenset()) | {side} for side in (lhs, rhs)]
        self._covered[result] = covered[0] | covered[1]
        return result


def is_modest(size: Size) -> bool:
    """Whether a size can only be huge where tensors are."""
    return all(abs(coefficient) <= _MODEST_FACTOR for coefficient in terms_of(size).values())


def _counts_wraps(monomial: Sequence[Atom], coefficient: int) -> bool:
    return coefficient % _WORD == 0 and any(_call_in(Expr.of(a), "floordiv") for a in monomial)


def _call_in(size: Size, *functions: str) -> Call | None:
    """The call that a size is, if it is nothing more."""
    atom = size.atom if isinstance(size, Expr) else None
    return atom if isinstance(atom, Call) and atom.function in functions else None


def _mentions(size: Size, atom: Atom) -> bool:
    return any(
        own == atom
        or (isinstance(own, Call) and (_mentions(own.lhs, atom) or _mentions(own.rhs, atom)))
        for monomial in terms_of(size)
        for own in monomial
    )


def _is_capped(capped: Size, size: Size) -> bool:
    """Whether `capped` is `min(size, n)` for an n above 1, so that neither is 1 alone."""
    call = _call_in(capped, "min")
    sides = () if call is None else (call.lhs, call.rhs)
    return size in sides and any(isinstance(side, int) and side > 1 for side in sides)


def shape_text(shape: Sequence[Size]) -> str:
    """A shape for a message."""
    return "[" + ", ".join(str(size) if isinstance(size, int) else "?" for size in shape) + "]"
