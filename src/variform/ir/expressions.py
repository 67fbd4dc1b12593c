"""Integer expressions in a canonical form: sizes, offsets and the results of affine maps.

An expression is a polynomial over atoms. Arithmetic gives a plain `int` whenever the result is
constant, so static sizes need no wrapping, and equal polynomials compare equal.
"""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import gcd
from typing import Any, Literal, Protocol, TypeAlias, Union, cast
from weakref import WeakValueDictionary

from variform.ir.interning import add_instance

# What every heuristic takes a size to be that is only known at run time.
TYPICAL_SIZE = 128


class Atom(Protocol):
    """An unknown: a loop, an SSA value, or a `Call`."""

    @property
    def sort_key(self) -> tuple[Any, ...]: ...


Monomial: TypeAlias = tuple[Atom, ...]
Size: TypeAlias = Union[int, "Expr"]
Function: TypeAlias = Literal["floordiv", "mod", "min", "max"]


@dataclass(frozen=True, eq=False)
class Call:
    """What a polynomial can't say. `_call` makes one of each, so equal calls are identical.

    Nested calls share their parts: each of a chain of slices names the size before it three times.
    So whatever looks into a call should do so once, and not once for each path to it.
    """

    function: Function
    lhs: Size
    rhs: Size

    @cached_property
    def sort_key(self) -> tuple[Any, ...]:
        return (9, self.function, _sort_key(self.lhs), _sort_key(self.rhs))

    @cached_property
    def unknowns(self) -> tuple[Atom, ...]:
        return tuple(dict.fromkeys((*unknowns(self.lhs), *unknowns(self.rhs))))

    @cached_property
    def written_calls(self) -> int:
        """How many calls this one has when it is written out, itself included."""
        return 1 + written_calls(self.lhs) + written_calls(self.rhs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _call, (self.function, self.lhs, self.rhs)

    def __str__(self) -> str:
        if self.function in ("min", "max"):
            return f"{self.function}({self.lhs}, {self.rhs})"
        lhs, rhs = (_grouped(side) for side in (self.lhs, self.rhs))
        return f"{lhs} {self.function} {rhs}"


_CALLS: WeakValueDictionary[Hashable, Call] = WeakValueDictionary()


def _call(function: Function, lhs: Size, rhs: Size) -> Call:
    key = function, _fingerprint(lhs), _fingerprint(rhs)
    return _CALLS.get(key) or add_instance(_CALLS, key, Call(function, lhs, rhs))


def _fingerprint(size: Size) -> Hashable:
    """Holds no atom: a value leads to its memo, so the table would keep its own entries alive."""
    if isinstance(size, int):
        return size
    parts: list[Hashable] = []
    for monomial, coefficient in size.terms.items():
        parts.append(coefficient)
        for atom in monomial:
            parts.append((id(atom),) if type(atom) is Call else atom.sort_key)
    return tuple(parts)


class Expr:
    """A polynomial that isn't constant. `terms` maps monomials to coefficients, in order."""

    __slots__ = ("_hash", "_key", "atom", "terms", "unknowns")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        # The atom, if the expression is nothing more.
        self.atom: Atom | None = None
        if len(terms) == 1:
            ((monomial, coefficient),) = terms.items()
            if coefficient == 1 and len(monomial) == 1:
                self.atom = monomial[0]
        # What the function of this name has found.
        self.unknowns: tuple[Atom, ...] | None = None
        self._hash: int | None = None
        self._key: tuple[Any, ...] | None = None

    @staticmethod
    def of(atom: Atom) -> "Expr":
        return Expr({(atom,): 1})

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(tuple(self.terms.items()))
        return self._hash

    @property
    def sort_key(self) -> tuple[Any, ...]:
        if self._key is None:
            self._key = tuple((tuple(a.sort_key for a in m), c) for m, c in self.terms.items())
        return self._key

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __add__(self, other: Size) -> Size:
        if isinstance(other, int):
            if not other:
                return self
            terms = self.terms.copy()
            # The constant comes last, so nothing needs sorting.
            if constant := terms.pop((), 0) + other:
                terms[()] = constant
            return Expr(terms)
        terms = self.terms.copy()
        for monomial, coefficient in terms_of(other).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
        return from_terms(terms)

    def __mul__(self, other: Size) -> Size:
        if isinstance(other, int):
            if other == 1:
                return self
            return Expr({m: c * other for m, c in self.terms.items()}) if other else 0
        terms: dict[Monomial, int] = {}
        for left, left_coefficient in self.terms.items():
            for right, right_coefficient in other.terms.items():
                monomial = tuple(sorted(left + right, key=lambda atom: atom.sort_key))
                terms[monomial] = terms.get(monomial, 0) + left_coefficient * right_coefficient
        return from_terms(terms)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        if not isinstance(other, Expr):
            return self + -other
        terms = self.terms.copy()
        for monomial, coefficient in other.terms.items():
            terms[monomial] = terms.get(monomial, 0) - coefficient
        return from_terms(terms)

    def __rsub__(self, other: int) -> Size:
        return -self + other

    def __floordiv__(self, other: Size) -> Size:
        return _floordiv(self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return _floordiv(other, self)

    def __mod__(self, other: Size) -> Size:
        return _mod(self, other)

    def __rmod__(self, other: int) -> Size:
        return _mod(other, self)

    def __repr__(self) -> str:
        """MLIR's spelling of an affine expression."""
        text = ""
        for monomial, coefficient in self.terms.items():
            shown = abs(coefficient) if text else coefficient
            bare = shown == 1 and len(monomial) == 1
            factors = [str(atom) if bare else _grouped(Expr.of(atom)) for atom in monomial]
            if shown != 1 or not factors:
                factors.append(str(shown))
            sign = "" if not text else " + " if coefficient > 0 else " - "
            text += sign + " * ".join(factors)
        return text


def terms_of(size: Size) -> dict[Monomial, int]:
    if isinstance(size, Expr):
        return size.terms
    return {(): size} if size else {}


def from_terms(terms: Mapping[Monomial, int]) -> Size:
    monomials = [monomial for monomial, factor in terms.items() if factor and monomial]
    constant = terms.get((), 0)
    if not monomials:
        return constant
    if len(monomials) > 1:
        monomials.sort(key=_monomial_order)
    ordered = {}
    for monomial in monomials:
        ordered[monomial] = terms[monomial]
    if constant:
        ordered[()] = constant
    return Expr(ordered)


def exact_quotient(dividend: Size, divisor: Size) -> "Size | None":
    """`dividend / divisor`, if the polynomials plainly divide."""
    divisor_terms = terms_of(divisor)
    if not divisor_terms:
        return None
    leading = max(divisor_terms, key=_degree_order)
    quotient: Size = 0
    while dividend_terms := terms_of(dividend):
        monomial = max(dividend_terms, key=_degree_order)
        factor, remainder = divmod(dividend_terms[monomial], divisor_terms[leading])
        rest = list(monomial)
        for atom in leading:
            if atom not in rest:
                return None
            rest.remove(atom)
        if remainder:
            return None
        step = from_terms({tuple(rest): factor})
        quotient, dividend = quotient + step, dividend - step * divisor
    return quotient


def known_factor(size: Size) -> int:
    """The greatest number that plainly divides a size."""
    return gcd(*terms_of(size).values())


def ceildiv(dividend: Size, divisor: Size) -> Size:
    """Rounds up; the divisor is positive."""
    return (dividend + divisor - 1) // divisor


def minimum(lhs: Size, rhs: Size) -> Size:
    difference = lhs - rhs
    if isinstance(difference, int):
        return lhs if difference <= 0 else rhs
    return Expr.of(_call("min", *sorted((lhs, rhs), key=_sort_key)))


def maximum(lhs: Size, rhs: Size) -> Size:
    difference = lhs - rhs
    if isinstance(difference, int):
        return lhs if difference >= 0 else rhs
    return Expr.of(_call("max", *sorted((lhs, rhs), key=_sort_key)))


def product(sizes: Iterable[Size]) -> Size:
    return math.prod(sizes)


def total(sizes: Iterable[Size]) -> Size:
    terms: dict[Monomial, int] = {}
    for size in sizes:
        for monomial, coefficient in terms_of(size).items():
            terms[monomial] = terms.get(monomial, 0) + coefficient
    return from_terms(terms)


FUNCTIONS: Mapping[Function, Callable[[Size, Size], Size]] = {
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "min": minimum,
    "max": maximum,
}


def substitute(size: Size, replacement: "Callable[[Any], Size | None]") -> Size:
    """Replaces each atom for which `replacement` gives an expression."""
    if isinstance(size, int):
        return size
    if (atom := size.atom) is not None and type(atom) is not Call:
        return size if (new := replacement(atom)) is None else new
    return _substitute(size, replacement, {})


def _substitute(
    size: Size, replacement: "Callable[[Any], Size | None]", calls: "dict[Call, Size | None]"
) -> Size:
    if isinstance(size, int):
        return size
    changed: dict[Atom, Size] = {}
    for monomial in size.terms:
        for atom in monomial:
            new = replacement(atom)
            if new is None and type(atom) is Call:
                if atom not in calls:
                    lhs = _substitute(atom.lhs, replacement, calls)
                    rhs = _substitute(atom.rhs, replacement, calls)
                    is_same = lhs is atom.lhs and rhs is atom.rhs
                    calls[atom] = None if is_same else FUNCTIONS[atom.function](lhs, rhs)
                new = calls[atom]
            if new is not None:
                changed[atom] = new
    if not changed:
        return size
    if size.atom is not None:
        return changed[size.atom]
    terms: dict[Monomial, int] = {}
    for monomial, coefficient in size.terms.items():
        if len(monomial) == 1 and monomial[0] in changed:
            parts = terms_of(changed[monomial[0]])
        elif changed.keys().isdisjoint(monomial):
            parts = {monomial: 1}
        else:
            parts = terms_of(product(changed.get(a, Expr.of(a)) for a in monomial))
        for part, factor in parts.items():
            terms[part] = terms.get(part, 0) + factor * coefficient
    return from_terms(terms)


def estimate(size: Size, unknown: int = TYPICAL_SIZE) -> int:
    """What a size would be if everything that isn't known were `unknown`."""
    value = substitute(size, lambda atom: unknown)
    assert isinstance(value, int)
    return value


def unknowns(size: Size) -> tuple[Atom, ...]:
    """Every atom but the calls, which are looked into. May repeat."""
    if not isinstance(size, Expr):
        return ()
    if size.unknowns is None:
        found: list[Atom] = []
        for monomial in size.terms:
            for atom in monomial:
                found += atom.unknowns if type(atom) is Call else (atom,)
        size.unknowns = tuple(found)
    return size.unknowns


def written_calls(size: Size) -> int:
    """How many calls the text of an expression has."""
    atoms = (atom for monomial in terms_of(size) for atom in monomial)
    return sum(atom.written_calls for atom in atoms if isinstance(atom, Call))


def _split_multiples(size: Size, divisor: int) -> tuple[Size, Size]:
    """(q, r) such that size = q * divisor + r, with whole terms moved to q."""
    quotient, rest = {}, {}
    for monomial, coefficient in terms_of(size).items():
        if not monomial:
            quotient[monomial], rest[monomial] = divmod(coefficient, divisor)
        elif coefficient % divisor:
            rest[monomial] = coefficient
        else:
            quotient[monomial] = coefficient // divisor
    return from_terms(quotient), from_terms(rest)


def _floordiv(dividend: Size, divisor: Size) -> Size:
    if not isinstance(divisor, int) or divisor <= 0:
        exact = exact_quotient(dividend, divisor)
        return Expr.of(_call("floordiv", dividend, divisor)) if exact is None else exact
    quotient, rest = _split_multiples(dividend, divisor)
    if isinstance(rest, int):
        return quotient
    offset = rest.terms.get((), 0)
    match cast(Expr, rest - offset).atom:
        case Call("floordiv", inner, int(inner_divisor)) if inner_divisor > 0:
            return quotient + (inner + offset * inner_divisor) // (inner_divisor * divisor)
    common = math.gcd(divisor, *(c for monomial, c in rest.terms.items() if monomial))
    reduced = from_terms({monomial: c // common for monomial, c in rest.terms.items()})
    if common > 1:
        return quotient + reduced // (divisor // common)
    return quotient + Expr.of(_call("floordiv", reduced, divisor))


def _mod(dividend: Size, divisor: Size) -> Size:
    if not isinstance(divisor, int) or divisor <= 0:
        divides = exact_quotient(dividend, divisor) is not None
        return 0 if divides else Expr.of(_call("mod", dividend, divisor))
    _, rest = _split_multiples(dividend, divisor)
    if isinstance(rest, int):
        return rest
    common = math.gcd(divisor, *(c for monomial, c in rest.terms.items() if monomial))
    reduced = from_terms({monomial: c // common for monomial, c in rest.terms.items()})
    low = rest.terms.get((), 0) % common
    return Expr.of(_call("mod", reduced, divisor // common)) * common + low


def _sort_key(size: Size) -> tuple[Any, ...]:
    if isinstance(size, Expr):
        return size.sort_key
    return (((), size),) if size else ()


def _monomial_order(monomial: Monomial) -> list[Any]:
    return [monomial[0].sort_key] if len(monomial) == 1 else [atom.sort_key for atom in monomial]


def _degree_order(monomial: Monomial) -> tuple[Any, ...]:
    return len(monomial), [atom.sort_key for atom in reversed(monomial)]


def _grouped(size: Size) -> str:
    simple = isinstance(size, int) or not isinstance(size.atom, Call | None)
    return str(size) if simple else f"({size})"
