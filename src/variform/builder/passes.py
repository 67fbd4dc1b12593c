"""Scans, sorts and scatters as passes in which each element only reads.

So they need no atomics and no ordering between workgroups, and suit GPUs.
"""

import math
from collections.abc import Callable

from variform.builder import arrays, control, dtypes, reducing
from variform.builder.core import Tensor
from variform.builder.dtypes import INT32
from variform.builder.host import LARGEST_SIZE
from variform.builder.scalars import Scalar
from variform.ir.affine import dims
from variform.ir.expressions import Size, ceildiv

Combine = Callable[[Scalar, Scalar], Scalar]
# Each pass of a scan combines 2 ** this many elements.
_SCAN_BITS = 2
# Up to this many keys are ordered by comparing all pairs.
_MOST_RANKED = 512
# `overwrite` searches the sorted targets once for so many rows, which then share a walk over them.
_BLOCK = 64


def scan(combine: Combine, x: Tensor, axis: int) -> Tensor:
    """Each element combined with all before it on an axis."""
    builder, axis = x.builder, x.axis(axis)

    def widen_span(number: Size, partial: Tensor) -> Tensor:
        def element(total: Scalar) -> Scalar:
            index = builder.index(x.rank)
            span = builder.body.index(1) << builder.body.index(number * _SCAN_BITS)
            for multiple in range(1, 2**_SCAN_BITS):
                earlier = index[axis] - span * multiple
                other = partial[arrays.replaced(index, axis, earlier.maximum(0))]
                total = (earlier >= 0).select(combine(other, total), total)
            return total

        return partial.map(element)

    passes = ceildiv(builder.host.log2_ceiling(x.shape[axis]), _SCAN_BITS)
    return control.repeat(passes, x, widen_span)


def bisect(
    low: Scalar, high: Scalar, steps: "Size | Scalar", is_early: Callable[[Scalar], Scalar]
) -> Scalar:
    """The first position in [low, high) that isn't early, or `high`. It may ask about `high`."""

    def halve(_: Scalar, low: Scalar, high: Scalar) -> list[Scalar]:
        middle = low + ((high - low) >> 1)
        goes_up = (low < high) & is_early(middle)
        return [goes_up.select(middle + 1, low), goes_up.select(high, middle)]

    return low.body.loop(0, steps, [low, high], halve)[0]


def count_below(ascending: Tensor, count: Size) -> Tensor:
    """For each of 0, 1, ... up to `count`, how many of some sorted int32s are less."""
    (size,) = ascending.shape
    steps = ascending.builder.host.log2_ceiling(size + 1)

    def element(bound: Scalar) -> Scalar:
        def is_below(at: Scalar) -> Scalar:
            return ascending[at.minimum(size - 1)] < bound.astype(INT32)

        return bisect(bound.like(0), bound.like(size), steps, is_below).astype(INT32)

    return ascending.builder.generate([count], element)


def true_positions(mask: Tensor) -> Tensor:
    """Where a vector of booleans is true, as int32s. The host waits for their number."""
    ones = mask.astype(INT32)
    count = reducing.reduce(reducing.SUM, ones, [0]).size()
    mask.builder.host.assume(count, 0, LARGEST_SIZE)
    return count_below(scan(Scalar.__add__, ones, 0) - 1, count)


def sorted_positions(
    like: Tensor,
    axis: int,
    precedes: Callable[[list[Scalar], list[Scalar]], Scalar],
    wanted: "Size | None" = None,
) -> Tensor:
    """The int32 positions that stably sort an axis of a tensor with the shape of `like`.

    `precedes` compares the elements at two places. Only the first `wanted` positions are sorted.
    """
    builder, size = like.builder, like.shape[axis]

    def merge_runs(number: Size, order: Tensor) -> Tensor:
        def element(*index: Scalar) -> Scalar:
            def entry(at: Scalar) -> Scalar:
                return order[arrays.replaced(index, axis, at.clamp(0, size - 1))]

            def overtakes(late: Scalar, early: Scalar) -> Scalar:
                places = (
                    arrays.replaced(index, axis, entry(at).as_index()) for at in (late, early)
                )
                return precedes(*places)

            # Two sorted runs lie in [start, middle) and [middle, end).
            level = builder.body.index(number)
            width = level.like(1) << level
            rank = index[axis] & (width * 2 - 1)
            start = index[axis] - rank
            middle, end = (start + width).minimum(size), (start + width * 2).minimum(size)
            steps = level + 1 if wanted is None else (rank < wanted).select(level + 1, 0)
            first = bisect(
                (index[axis] - (end - middle)).maximum(start),
                index[axis].minimum(middle),
                steps,
                lambda at: ~overtakes(middle + index[axis] - at - 1, at),
            )
            second = middle + index[axis] - first
            takes_second = (first >= middle) | ((second < end) & overtakes(second, first))
            return entry(takes_second.select(second, first))

        return builder.generate(like.shape, element)

    unsorted = builder.generate(like.shape, lambda *index: index[axis].astype(INT32))
    order = control.repeat(builder.host.log2_ceiling(size), unsorted, merge_runs)
    return order if wanted is None else arrays.narrow(order, axis, 0, wanted)


def permuted(x: Tensor, positions: Tensor, axis: int = 0) -> Tensor:
    """`take`, for a vector of positions that are known to be in bounds."""
    shape = arrays.replaced(x.shape, axis, *positions.shape)
    return x.builder.generate(shape, lambda *i: x[arrays.replaced(i, axis, positions[i[axis]])])


def greatest_positions(keys: Tensor, count: Size) -> Tensor:
    """Where on the last axis the greatest of some integers are, in order; of equals, the first."""
    size = keys.shape[-1]
    if isinstance(size, int) and size <= _MOST_RANKED:
        return _by_counting(keys, count)
    if isinstance(size, int) and isinstance(count, int) and 0 < 4 * count <= size:
        return _by_blocks(keys, count, round(math.sqrt(size / count)))
    return sorted_positions(keys, keys.rank - 1, lambda a, b: keys[a] > keys[b], count)


def _by_counting(keys: Tensor, count: Size) -> Tensor:
    """Compares all pairs, which vectorizes."""
    builder, (*rows, size) = keys.builder, keys.shape
    *row, own, other = dims(keys.rank + 1)

    def add_if_ahead(total: Scalar, key: Scalar, rival: Scalar) -> Scalar:
        *_, at, rival_at = (i.astype(INT32) for i in builder.index(keys.rank + 1))
        return total + (rival_at < at).select(rival >= key, rival > key).astype(INT32)

    def add_if_ranked_here(total: Scalar, rank: Scalar) -> Scalar:
        *_, wanted, at = (i.astype(INT32) for i in builder.index(keys.rank + 1))
        return total + rank.equals(wanted).select(at, 0)

    pairs = [keys.at(*row, own), keys.at(*row, other)]
    ranks = builder.reduce(keys.shape, [size], pairs, 0, INT32, add_if_ahead)
    return builder.reduce(
        [*rows, count], [size], [ranks.at(*row, other)], 0, INT32, add_if_ranked_here
    )


def _by_blocks(keys: Tensor, count: int, width: int) -> Tensor:
    """The greatest `count` keys all lie in the `count` blocks whose own greatest are greatest."""
    builder, (*rows, size) = keys.builder, keys.shape
    none = [0] * len(rows)
    keys = arrays.pad(keys, [*none, 0], [*none, -size % width], dtypes.extremes(keys.dtype)[0])
    blocks = arrays.reshape(keys, [*rows, ceildiv(size, width), width])
    best = greatest_positions(reducing.reduce(reducing.MAXIMUM, blocks, [-1], keep=False), count)
    chosen = picked(best, greatest_positions(-best, count), len(rows))
    offsets = builder.generate([width], lambda i: i.astype(INT32))
    places = arrays.reshape(arrays.unsqueeze(chosen, -1) * width + offsets, [*rows, count * width])
    return picked(places, greatest_positions(picked(keys, places, len(rows)), count), len(rows))


def picked(x: Tensor, positions: Tensor, axis: int) -> Tensor:
    """`take_along_axis`, for positions that are known to be in bounds."""
    return positions.map(lambda at: x[arrays.replaced(x.builder.index(x.rank), axis, at)])


def _ascending_order(keys: Tensor) -> Tensor:
    """The positions that stably sort some int32s. Targets often come sorted, so it looks first."""
    builder, (size,) = keys.builder, keys.shape
    if builder.host.highest(size) <= _MOST_RANKED:
        return greatest_positions(-keys, size)
    descents = keys.map(lambda key: key < keys[(builder.index(1)[0] - 1).maximum(0)])
    (order,) = control.branch(
        builder,
        reducing.reduce(reducing.MAXIMUM, descents.astype(INT32), [0]).holds(),
        lambda: [greatest_positions(-keys, size)],
        lambda: [builder.generate([size], lambda at: at.astype(INT32))],
    )
    return order


def scatter(x: Tensor, targets: Tensor, updates: Tensor, combine: Combine) -> Tensor:
    """Combines each row of `updates`, in order, into the row of `x` that `targets` names."""
    order = _ascending_order(targets)
    starts = count_below(permuted(targets, order), x.shape[0] + 1)

    def element(value: Scalar) -> Scalar:
        row, column = x.builder.index(2)
        return value.body.loop(
            starts[row],
            starts[row + 1],
            [value],
            lambda at, total: [combine(total, updates[[order[at], column]])],
        )[0]

    return x.map(element)


def overwrite(x: Tensor, targets: Tensor, updates: Tensor) -> Tensor:
    """`scatter` where the last update of a row wins, so that whole rows are copied."""
    builder, (rows, width) = x.builder, x.shape
    order, blocks = _ascending_order(targets), ceildiv(rows, _BLOCK)
    ascending = permuted(targets, order)
    starts = count_below(ascending / _BLOCK, blocks + 1)

    def last_update(block: Scalar, within: Scalar) -> Scalar:
        row, none = (block * _BLOCK + within).astype(INT32), builder.body.number(-1, INT32)

        def visit(at: Scalar, last: Scalar) -> list[Scalar]:
            return [ascending[at].equals(row).select(order[at], last)]

        return builder.body.loop(starts[block], starts[block + 1], [none], visit)[0]

    def element(old: Scalar, source: Scalar) -> Scalar:
        return (source < 0).select(old, readable[[source.maximum(0), builder.index(2)[1]]])

    readable = updates
    if builder.host.lowest(updates.shape[0]) < 1:
        readable = arrays.concatenate([updates, builder.full([1, width], 0, x.dtype)], 0)
    sources = arrays.flatten(builder.generate([blocks, _BLOCK], last_update))
    return x.map(element, arrays.unsqueeze(arrays.narrow(sources, 0, 0, rows), 1))
