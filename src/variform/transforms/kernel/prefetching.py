"""Fetching the next block of packed weights while this one is multiplied.

A block is read once for each register tile, but only its first reading comes from memory, at a
rate that memory can't keep up. Fetching the next block a little at every step evens that out.
A block that is read just once is an even stream already, which hardware fetches better alone.
"""

from variform.dialects import scf, tile
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter, shape_of, size_of
from variform.ir.builder import Builder
from variform.ir.core import Operation
from variform.ir.expressions import (
    Call,
    Expr,
    Size,
    ceildiv,
    minimum,
    product,
    terms_of,
    unknowns,
)
from variform.ir.types import byte_width
from variform.transforms.kernel.tile_sizes import upper_bound

_LINE_BYTES = 64


def prefetch_panels(root: Operation, lines: int) -> None:
    """Adds at most `lines` prefetches to each vectorized loop that reads packed panels."""
    served: set[Operation] = set()
    for read in root.find_all(tile.ReadOp):
        loops = _loops_rereading(read)
        if lines and loops and loops[-1] not in served and _reads_panels(read):
            served.add(loops[-1])
            _prefetch_following(read, loops, lines)


def _reads_panels(read: tile.ReadOp) -> bool:
    atoms = (
        atom for index in read.map.results for monomial in terms_of(index) for atom in monomial
    )
    return any(isinstance(atom, Call) and atom.function == "floordiv" for atom in atoms)


def _loops_rereading(read: tile.ReadOp) -> list[scf.ForOp]:
    """The loops around a read that stay on one block, outermost first."""
    around = [op for op in read.ancestors() if isinstance(op, scf.ForOp)]
    loops = [loop for loop in reversed(around) if not loop.defines(read.source)]
    is_remainder = any(size_of(loop.lower_bound) != 0 for loop in loops)
    return [] if is_remainder or read.parent not in loops else loops


def _prefetch_following(read: tile.ReadOp, loops: list[scf.ForOp], lines: int) -> None:
    block = product(map(upper_bound, shape_of(read.source)))
    line = _LINE_BYTES // byte_width(shaped_type(read.source).element)
    trips = [size_of(loop.upper_bound) for loop in loops]
    # Inner trip counts may depend on outer loops. Their bounds don't.
    trips[1:] = map(upper_bound, trips[1:])
    moving = {atom for index in read.indices(size_of) for atom in unknowns(index)}
    readings = product(
        count
        for loop, count in zip(loops, trips, strict=True)
        if loop.induction_variable not in moving
    )
    if readings == 1:
        return
    progress: Size = 0
    for loop, count in zip(loops, trips, strict=True):
        progress = progress * count + Expr.of(loop.induction_variable)
    needed = ceildiv(block, product(trips))
    fewest_trips = product(count for count in trips if isinstance(count, int))
    at_most = ceildiv(block, fewest_trips * (1 if isinstance(readings, int) else 2))
    if isinstance(at_most, int):
        lines = min(lines, -(-at_most // line))
    # Where a single reading shows only at run time, the prefetches stay on this block's start.
    is_reread = minimum(readings - 1, 1)
    start, step = is_reread * block, is_reread * minimum(needed, lines * line)
    emitter = SizeEmitter(Builder.before(read))
    for copy in range(lines):
        offset = emitter.value(start + progress * step + copy * line)
        emitter.builder.insert(tile.PrefetchOp(read.source, offset))
