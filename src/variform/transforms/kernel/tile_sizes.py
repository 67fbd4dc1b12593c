"""Which values the size of a tile can take."""

from math import gcd

from variform.dialects import scf
from variform.dialects.sizes import size_of
from variform.ir.core import BlockArgument
from variform.ir.expressions import (
    Call,
    Expr,
    Size,
    ceildiv,
    known_factor,
    minimum,
    substitute,
    terms_of,
    unknowns,
)
from variform.ir.types import INDEX

# An unknown with a factor this large counts items, such as images, and may well be 1.
_LEAST_ITEM = 32


def for_one_item(size: Size) -> Size:
    """The size to plan for: 196 for `196 * batch`. Any other stays as it is."""
    factor = known_factor(size)
    return factor if factor >= _LEAST_ITEM else size


def tile_size(extent: Size, tile: Size, iteration: Size) -> Size:
    """The size of one of the `ceildiv(extent, tile)` tiles that cover an extent."""
    sizes = possible_sizes(extent) or [known_factor(extent)]
    if isinstance(tile, int) and all(size % tile == 0 for size in sizes):
        return tile
    return minimum(tile, extent - iteration * tile)


def possible_sizes(size: Size) -> set[int] | None:
    """Every value that a constant, a `tile_size` or a clamp of one can take; None for others."""
    if isinstance(size, int):
        return {size}
    call = size.atom
    if not isinstance(call, Call) or call.function not in ("min", "max"):
        return None
    bound, other = (call.lhs, call.rhs) if isinstance(call.lhs, int) else (call.rhs, call.lhs)
    if not isinstance(bound, int):
        return None
    if call.function == "min" and (extent := _tiled_extent(other, bound)) is not None:
        extents = possible_sizes(extent)
        if extents is None:
            step = gcd(known_factor(extent), bound)
            return set(range(step, bound + 1, step))
        full = {bound} if max(extents) >= bound else set()
        return full | {size % bound for size in extents if size % bound}
    clamped = possible_sizes(other)
    clamp = min if call.function == "min" else max
    return None if clamped is None else {clamp(bound, size) for size in clamped}


def upper_bound(size: Size) -> Size:
    """`size` with each tile at its largest. Sizes grow with their tiles, so this bounds it."""

    def largest(atom: object) -> "Size | None":
        if not isinstance(atom, Call):
            return None
        if sizes := possible_sizes(Expr.of(atom)):
            return max(sizes)
        steady = [side for side in (atom.lhs, atom.rhs) if not _follows_workgroup(side)]
        return steady[0] if atom.function == "min" and len(steady) == 1 else None

    return substitute(size, largest)


def _follows_workgroup(size: Size) -> bool:
    variables = (atom for atom in unknowns(size) if isinstance(atom, BlockArgument))
    return any(isinstance(variable.owner.parent, scf.ForallOp) for variable in variables)


def runs_once(loop: scf.ForOp) -> bool:
    """Whether a loop is over the tiles of a size that is never more than one tile."""
    count = trip_count(loop.induction_variable) if loop.lower_bound.type is INDEX else None
    call = count.atom if isinstance(count, Expr) else None
    if not isinstance(call, Call) or call.function != "floordiv" or not isinstance(call.rhs, int):
        return count == 1
    sizes = possible_sizes(call.lhs - (call.rhs - 1))
    return sizes is not None and min(sizes) >= 1 and max(sizes) <= call.rhs


def _tiled_extent(remaining: Size, tile: int) -> "Size | None":
    """The extent, if `remaining` is what is left of it at some iteration of its tile loop."""
    for monomial, coefficient in terms_of(remaining).items():
        if len(monomial) == 1 and coefficient == -tile and isinstance(monomial[0], BlockArgument):
            extent = remaining + Expr.of(monomial[0]) * tile
            if trip_count(monomial[0]) == ceildiv(extent, tile):
                return extent
    return None


def trip_count(variable: BlockArgument) -> "Size | None":
    """How often a loop runs, if it counts from 0 in steps of 1."""
    loop, position = variable.owner.parent, variable.index
    if isinstance(loop, scf.ForOp) and position == 0:
        if (size_of(loop.lower_bound), size_of(loop.step)) == (0, 1):
            return size_of(loop.upper_bound)
    elif isinstance(loop, scf.ForallOp) and position < len(loop.static_steps):  # noqa: SIM102
        if (loop.static_lower_bounds[position], loop.static_steps[position]) == (0, 1):
            return size_of(loop.upper_bounds[position])
    return None
