"""How the addresses of a piece's lanes lie, where they aren't simply consecutive."""

from collections.abc import Mapping
from functools import lru_cache, reduce
from typing import NamedTuple

from variform.ir.expressions import (
    Atom,
    Call,
    Expr,
    Size,
    minimum,
    substitute,
    terms_of,
)
from variform.transforms.kernel.pieces import at_lane, uniform_part, varies_by_lane


class Window(NamedTuple):
    """A vector's worth of memory, and the place in it of each lane that it serves."""

    start: Size
    places: Mapping[int, int]
    # Whether all of it lies between addresses that lanes read.
    is_inside: bool


def has_fixed_pattern(offsets: Size) -> bool:
    """Whether the lanes take the same turns wherever the piece is, as with a stride."""
    atoms = (atom for monomial in terms_of(offsets) for atom in monomial)
    calls = (c for c in atoms if isinstance(c, Call) and varies_by_lane(Expr.of(c)))
    return all(len(call.unknowns) == 1 for call in calls)


@lru_cache(64)
def windows_of(offsets: Size, count: int, width: int) -> list[Window]:
    """The fewest windows that serve the first `count` lanes."""
    groups: dict[Size, dict[int, int]] = {}
    for lane in range(count):
        offset = at_lane(offsets, lane)
        known = terms_of(offset).get((), 0)
        groups.setdefault(offset - known, {})[lane] = known
    windows = []
    for origin, left in groups.items():
        low, last_start = min(left.values()), max(left.values()) + 1 - width
        while left:
            start = min(min(left.values()), max(last_start, low))
            places = {lane: at - start for lane, at in left.items() if at < start + width}
            windows.append(Window(origin + start, places, last_start >= low))
            left = {lane: at for lane, at in left.items() if lane not in places}
    return windows


class Interior(NamedTuple):
    """The lanes are consecutive from `first` on, wherever `margin` isn't negative."""

    first: Size
    margin: Size


def interior_of(address: Size, width: int) -> Interior | None:
    """For a position that is clamped, reflected or wrapped: where none of that happens."""
    margins: list[Size] = []

    def rise(size: Size) -> Size:
        return at_lane(size, width - 1) - at_lane(size, 0)

    def resolved(atom: Atom) -> "Size | None":
        if not isinstance(atom, Call) or not varies_by_lane(Expr.of(atom)):
            return None
        if has_fixed_pattern(Expr.of(atom)) and atom.function in ("floordiv", "mod"):
            return None
        lhs, rhs = substitute(atom.lhs, resolved), substitute(atom.rhs, resolved)
        if atom.function == "floordiv":
            # A division by an unknown is too slow to do for each piece.
            quotient = at_lane(lhs, 0) // rhs if isinstance(rhs, int) else 0
            margins.extend((lhs - quotient * rhs, (quotient + 1) * rhs - 1 - lhs))
            return quotient
        if atom.function == "mod":
            return None
        lead = rise(lhs - rhs)
        chosen, other = (lhs, rhs) if isinstance(lead, int) and lead > 0 else (rhs, lhs)
        margins.append(chosen - other if atom.function == "max" else other - chosen)
        return chosen

    plain = substitute(address, resolved)
    first = at_lane(plain, 0)
    if not margins or any(at_lane(plain, lane) - first != lane for lane in range(width)):
        return None
    least = [_least(margin, width) for margin in margins]
    known = [each for each in least if each is not None]
    return Interior(first, reduce(minimum, known)) if len(known) == len(least) else None


def _least(size: Size, width: int) -> "Size | None":
    """Over all the lanes, if it can be told which lane has it."""
    uniform = uniform_part(size)
    varying = size - uniform
    offsets = [at_lane(varying, lane) for lane in range(width)]
    numbers = [offset for offset in offsets if isinstance(offset, int)]
    return uniform + min(numbers) if len(numbers) == width else None
