"""Giving a loop's full and partial tiles code of their own."""

from collections.abc import Sequence

from variform.dialects import arith, scf
from variform.dialects.linalg import GenericOp
from variform.dialects.sizes import SizeEmitter, loop_sizes, size_of
from variform.ir.builder import Builder
from variform.ir.core import Block, Value
from variform.ir.expressions import Expr, Size, maximum, minimum, substitute, unknowns
from variform.ir.types import INDEX
from variform.transforms.kernel.tile_sizes import possible_sizes, trip_count
from variform.transforms.kernel.tiling import tile

# With no more sizes than this, each gets its own version whatever the step.
_FEW_SIZES = 3


def specialize(loop: scf.ForOp, step: int, remainder: int = 0) -> None:
    """Branches on the size of a loop's tile, so that each version knows more about it.

    The full tile has a version. Partial tiles share one for each `step` sizes, or all share one
    if `step` is 0. A shared version is masked, or else cut into tiles of `remainder`.
    A loop whose tiles are all alike is left alone.
    """
    found = _varying_size(loop)
    if found is None:
        return
    size, possible = found
    original = _take_body(loop, size)
    builder = Builder(loop.body, loop.location)
    ranges = _size_ranges(possible, 1 if remainder >= max(possible) - 1 else step)
    shared: dict[Block, Size] = {}
    _add_versions(loop, original, size, ranges, builder, shared)
    for op in reversed(original):
        op.erase()
    for block, known in shared.items() if remainder > 0 else ():
        _cut_version(block, known, remainder)


def peel_ends(loop: scf.ForOp) -> bool:
    """Gives the first tile, the last and those between a version each, if their number is known.

    The borders of a pad are then at known lanes, and the tiles between have none.
    """
    trips, trip = trip_count(loop.induction_variable), Expr.of(loop.induction_variable)
    if not isinstance(trips, int) or trips < 2:
        return False
    size, _ = _varying_size(loop) or (0, None)
    original, builder = _take_body(loop, size), Builder(loop.body, loop.location)

    def version(builder: Builder, position: Size, like: int) -> Sequence[Value]:
        known = substitute(size, lambda atom: like if atom is loop.induction_variable else None)
        arguments = map(SizeEmitter(builder).value, (known, position))
        return builder.inline(original, [*arguments, *loop.carried])

    positions: list[Size] = [0, trips - 1]
    if trips > 2:
        positions.append(maximum(minimum(trip, trips - 2), 1))
    for position in positions[:-1]:
        sides = map(SizeEmitter(builder).value, (trip, position))
        then, builder = _branch(builder, builder.emit(arith.CmpIOp("eq", *sides)), loop)
        then.insert(scf.YieldOp(version(then, position, trips - 1 if position else 0)))
    builder.insert(scf.YieldOp(version(builder, positions[-1], 1)))
    for op in reversed(original):
        op.erase()
    return True


def _branch(builder: Builder, condition: Value, loop: scf.ForOp) -> list[Builder]:
    """Ends a block with a branch that yields what the loop carries. Gives its two sides."""
    types = [value.type for value in loop.carried]
    branch = builder.insert(scf.IfOp(condition, Block(), Block(), type=types))
    builder.insert(scf.YieldOp(branch.results))
    return [Builder(region.blocks[0], builder.location) for region in branch.regions]


def _take_body(loop: scf.ForOp, size: Size) -> Block:
    """Empties the loop into a block, whose arguments are the tile's size and then the loop's."""
    original = Block([INDEX, *(value.type for value in loop.body.arguments)])
    # This comes first, while the ops are still in the loop that defines the size.
    equal = [op.result for op in loop.find_all(arith.MinSIOp) if size_of(op.result) == size]
    for old, new in zip(loop.body.arguments, original.arguments[1:], strict=True):
        old.replace_uses(new)
    original.extend(loop.body)
    for value in equal:
        value.replace_uses(original.arguments[0])
    return original


def _cut_version(version: Block, size: Size, piece: int) -> None:
    for root in [op for op in version if isinstance(op, GenericOp)][-1:]:
        sizes = [piece if extent == size else 0 for extent in loop_sizes(root)]
        for loop in tile(root, sizes, fuse=True).loops:
            assert isinstance(loop, scf.ForOp)
            specialize(loop, 1)


def _varying_size(loop: scf.ForOp) -> tuple[Size, set[int]] | None:
    # The sizes of a nest's tile are all worked out in its innermost loop.
    is_outer = isinstance(loop.body.first, scf.ForOp)
    for op in loop.find_all(arith.MinSIOp) if is_outer else loop.body:
        if isinstance(op, arith.MinSIOp) and op.result.type is INDEX:
            size = size_of(op.result)
            inner = {a for a in unknowns(size) if isinstance(a, Value) and loop.defines(a)}
            if inner == {loop.induction_variable} and (possible := possible_sizes(size)):
                return size, possible
    return None


def _size_ranges(possible: set[int], step: int) -> list[tuple[int, int]]:
    """The least and greatest size of each version, from the largest down."""
    full, *partial = sorted(possible, reverse=True)
    width = 1 if len(possible) <= _FEW_SIZES else step or full
    groups: dict[int, list[int]] = {}
    for size in partial:
        groups.setdefault((size - 1) // width, []).append(size)
    return [(full, full), *((min(group), max(group)) for group in groups.values())]


def _add_versions(
    loop: scf.ForOp,
    original: Block,
    size: Size,
    ranges: Sequence[tuple[int, int]],
    builder: Builder,
    shared: dict[Block, Size],
) -> None:
    """`shared` learns each version that serves several sizes, and what it knows of the size."""
    (least, greatest), *smaller = ranges
    emitter = SizeEmitter(builder)
    if not smaller:
        known = least if least == greatest else maximum(minimum(size, greatest), least)
        if least != greatest:
            shared[builder.block] = known
        arguments = [emitter.value(known), *loop.body.arguments]
        builder.insert(scf.YieldOp(builder.inline(original, arguments)))
        return
    condition = builder.emit(arith.CmpIOp("sge", emitter.value(size), emitter.value(least)))
    for side, cases in zip(_branch(builder, condition, loop), (ranges[:1], smaller), strict=True):
        _add_versions(loop, original, size, cases, side, shared)
