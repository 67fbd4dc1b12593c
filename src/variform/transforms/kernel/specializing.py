"""Giving a loop's full and partial tiles code of their own."""

from collections.abc import Sequence

from variform.dialects import arith, scf
from variform.dialects.linalg import GenericOp
from variform.dialects.sizes import SizeEmitter, loop_sizes, size_of
from variform.ir.builder import Builder
from variform.ir.core import Block, Value
from variform.ir.expressions import Size, maximum, minimum, unknowns
from variform.ir.types import INDEX
from variform.transforms.kernel.tile_sizes import possible_sizes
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
    original = Block([value.type for value in loop.body.arguments])
    for old, new in zip(loop.body.arguments[1:], original.arguments[1:], strict=True):
        old.replace_uses(new)
    # This comes before the ops move, while they are still in the loop that defines the size.
    equal = [op.result for op in loop.find_all(arith.MinSIOp) if size_of(op.result) == size]
    original.extend(loop.body)
    for value in equal:
        value.replace_uses(original.arguments[0])

    builder = Builder(loop.body, loop.location)
    ranges = _size_ranges(possible, 1 if remainder >= max(possible) - 1 else step)
    shared: dict[Block, Size] = {}
    builder.insert(scf.YieldOp(_versions(loop, original, size, ranges, builder, shared)))
    for op in reversed(original):
        op.erase()
    for block, known in shared.items() if remainder > 0 else ():
        _cut_version(block, known, remainder)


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


def _versions(
    loop: scf.ForOp,
    original: Block,
    size: Size,
    ranges: Sequence[tuple[int, int]],
    builder: Builder,
    shared: dict[Block, Size],
) -> Sequence[Value]:
    """`shared` learns each version that serves several sizes, and what it knows of the size."""
    (least, greatest), *smaller = ranges
    emitter = SizeEmitter(builder)
    if not smaller:
        known = least if least == greatest else maximum(minimum(size, greatest), least)
        if least != greatest:
            shared[builder.block] = known
        return builder.inline(original, [emitter.value(known), *loop.carried])
    condition = builder.emit(arith.CmpIOp("sge", emitter.value(size), emitter.value(least)))
    types = [value.type for value in loop.carried]
    branch = builder.insert(scf.IfOp(condition, Block(), Block(), type=types))
    for region, cases in zip(branch.regions, (ranges[:1], smaller), strict=True):
        inner = Builder(region.blocks[0], builder.location)
        inner.insert(scf.YieldOp(_versions(loop, original, size, cases, inner, shared)))
    return branch.results
