"""Fetching the next block of packed weights while this one is multiplied.

A block is read once for each register tile, but only its first reading comes from memory, at a
rate that memory can't keep up. Fetching the next block a little at every step evens that out.
A block that is read just once is an even stream already, which hardware fetches better alone.
"""

from typing import NamedTuple

from variform.dialects import scf, tensor, tile
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter, shape_of, size_of
from variform.ir.affine import AffineMap
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import (
    Call,
    Expr,
    Size,
    ceildiv,
    maximum,
    minimum,
    product,
    terms_of,
    total,
    unknowns,
)
from variform.ir.types import byte_width
from variform.transforms.kernel.structure import kind_of
from variform.transforms.kernel.tile_sizes import upper_bound

_LINE_BYTES = 64


class _NextBlock(NamedTuple):
    """`runs` of `length` elements, `stride` apart. The first is `distance` after this block's."""

    distance: Size
    length: Size
    runs: Size = 1
    stride: Size = 0


def prefetch_panels(root: Operation, lines: int) -> None:
    """Adds at most `lines` prefetches to each vectorized loop that reads packed panels."""
    served: set[Operation] = set()
    for read in root.find_all(tile.ReadOp):
        loops = loops_rereading(read) if "packed" in kind_of(read).roles else []
        if lines and loops and loops[-1] not in served and panel_axis(read.map) is not None:
            served.add(loops[-1])
            _prefetch_following(read, loops, lines)


def panel_axis(map: AffineMap) -> int | None:
    """The axis whose index is `column floordiv width`; None for an operand that isn't packed."""
    for axis, index in enumerate(map.results):
        atoms = (atom for monomial in terms_of(index) for atom in monomial)
        if any(isinstance(atom, Call) and atom.function == "floordiv" for atom in atoms):
            return axis
    return None


def loops_rereading(read: tile.ReadOp) -> list[scf.ForOp]:
    """The loops around a read that stay on one block, outermost first."""
    around = [op for op in read.ancestors() if isinstance(op, scf.ForOp)]
    loops = [loop for loop in reversed(around) if not loop.defines(read.source)]
    is_remainder = any(size_of(loop.lower_bound) != 0 for loop in loops)
    return [] if is_remainder or read.parent not in loops else loops


def _next_block(read: tile.ReadOp) -> _NextBlock:
    """The next strip of panels; or the next slab, which is one run in each of a strip's panels."""
    shape, axis = shape_of(read.source), panel_axis(read.map)
    assert axis is not None
    whole, offsets = origin_of(read.source)
    stride, length = product(whole[axis + 1 :]), product(shape[axis + 1 :])
    if length == stride or stride == 0:
        size = product(map(upper_bound, shape))
        return _NextBlock(size, size)
    runs = upper_bound(shape[axis])
    end = length + total(offsets[a] * product(whole[a + 1 :]) for a in range(axis + 1, len(shape)))
    to_next_strip = end // stride * (runs - 1) * stride
    return _NextBlock(length + to_next_strip, upper_bound(length), runs, stride)


def origin_of(part: Value) -> tuple[tuple[Size, ...], list[Size]]:
    """The shape of the tensor that this one is sliced from, and where in that it starts."""
    offsets: list[Size] = [0] * len(shape_of(part))
    while isinstance(op := part.producer, tensor.ExtractSliceOp):
        offsets = [at + size_of(more) for at, more in zip(offsets, op.offsets, strict=True)]
        part = op.source
    return tuple(shape_of(part)), offsets


def _progress(loops: list[scf.ForOp], outermost: scf.ForOp) -> tuple[Size, Size]:
    """How many trips of some nested loops have passed, and how many there are."""
    passed: Size = 0
    trips: Size = 1
    for loop in loops:
        count = size_of(loop.upper_bound)
        # Inner trip counts may depend on outer loops. Their bounds don't.
        count = count if loop is outermost else upper_bound(count)
        passed, trips = passed * count + Expr.of(loop.induction_variable), trips * count
    return passed, trips


def _prefetch_following(read: tile.ReadOp, loops: list[scf.ForOp], lines: int) -> None:
    """Splits the next block among the prefetches of all the readings of this one."""
    moving = {atom for index in read.indices(size_of) for atom in unknowns(index)}
    across = [loop for loop in loops if loop.induction_variable in moving]
    # A loop over a remainder is in a branch of the loop before it, and counts as one of its trips.
    rereading = [loops[0], *(loop for loop in loops[1:] if not isinstance(loop.parent, scf.IfOp))]
    reading, readings = _progress([loop for loop in rereading if loop not in across], loops[0])
    trip, trips = _progress(across, loops[0])
    if readings == 1 or trips == 0:
        return
    block, line = _next_block(read), _LINE_BYTES // byte_width(shaped_type(read.source).element)
    fewest_readings = readings if isinstance(readings, int) else 2
    needed = ceildiv(block.runs * block.length, fewest_readings * trips * line)
    lines = min(lines, needed) if isinstance(needed, int) else min(lines, 2)
    parts = maximum(readings * lines // block.runs, 1)
    # If the block turns out at run time to be read just once, every offset is 0.
    is_reread = minimum(readings - 1, 1)
    step = is_reread * minimum(ceildiv(block.length, parts * trips), line)
    emitter = SizeEmitter(Builder.before(read))
    for copy in range(lines):
        walk = reading * lines + copy
        start = is_reread * (block.distance + walk % block.runs * block.stride)
        offset = emitter.value(start + (walk // block.runs * trips + trip) * step)
        emitter.builder.insert(tile.PrefetchOp(read.source, offset))
