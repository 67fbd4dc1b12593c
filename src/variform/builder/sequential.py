"""Scans, selections, sorts and scatters. Each is a procedure, or where none can run, `passes`."""

from collections.abc import Sequence

import numpy as np

from variform.builder import arrays, dtypes, passes
from variform.builder.core import Tensor
from variform.builder.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType
from variform.builder.host import LARGEST_SIZE
from variform.builder.passes import Combine
from variform.builder.procedures import Memory, Procedure, either_form, procedure
from variform.builder.scalars import Scalar
from variform.builder.sorting import Reader, SortedList
from variform.ir.expressions import Size, ceildiv, product

# A thread takes so many columns of a scan or a scatter, or elements of a mask.
_COLUMNS, _MASK_BLOCK = 256, 8192
_FEW_COLUMNS = 6
# A selection searches for one key after another if that reads no more keys than this in all, where
# each search counts as some more.
_SEARCHED_KEYS, _SEARCH_OVERHEAD = 4000, 160
# With no more keys in a row, comparing all pairs across the rows is as quick as a procedure.
_SHORT_ROW = 16


def scan(combine: Combine, x: Tensor, axis: int) -> Tensor:
    """Each element combined with all before it on an axis."""
    axis = x.axis(axis)
    shape = product(x.shape[:axis]), x.shape[axis], product(x.shape[axis + 1 :])
    # A running total in float32 would lose digits that the passes keep.
    wide = FLOAT64 if x.dtype == FLOAT32 and combine is Scalar.__add__ else x.dtype

    def in_order() -> list[Tensor]:
        walk = _scan_rows if shape[2] == 1 else _scan_columns
        return [arrays.reshape(walk(combine, arrays.reshape(x, shape), wide), x.shape)]

    return either_form(x, in_order, lambda: [passes.scan(combine, x, axis)])[0]


def _scan_rows(combine: Combine, x: Tensor, wide: DType) -> Tensor:
    rows, length, _ = x.shape
    with procedure(x.builder, rows * x.builder.host.minimum(length, 1)) as p:
        _scan_line(p, combine, x, p.output(x.shape, x.dtype), (p.row, p.index(0)), wide)
    return p.results[0]


def _scan_line(
    p: Procedure, combine: Combine, x: Tensor, totals: Memory, line: Sequence[Scalar], wide: DType
) -> None:
    row, column = line
    total = p.variable(x[[row, 0, column]].astype(wide))
    totals[row, 0, column] = total.value
    with p.count(1, x.shape[1]) as at:
        total.value = combine(total.value, x[[row, at, column]].astype(wide))
        totals[row, at, column] = total.value


def _scan_columns(combine: Combine, x: Tensor, wide: DType) -> Tensor:
    (rows, length, columns), host = x.shape, x.builder.host
    blocks = ceildiv(columns, _COLUMNS)
    with procedure(x.builder, rows * blocks * host.minimum(length, 1)) as p:
        running, totals = p.scratch([_COLUMNS], wide), p.output(x.shape, x.dtype)
        row, block = arrays.position_of(p.row, [rows, blocks])
        start = block * _COLUMNS
        width = (-start + columns).minimum(_COLUMNS)
        # A vector's total waits in memory, which takes as long as a few columns do in turn.
        with p.when(width <= _FEW_COLUMNS), p.count(start, start + width) as column:
            _scan_line(p, combine, x, totals, (row, column), wide)
        with p.when(width > _FEW_COLUMNS):
            with p.lanes(0, width) as lane:
                running[lane] = totals[row, 0, start + lane] = x[[row, 0, start + lane]]
            with p.count(1, length) as at, p.lanes(0, width) as lane:
                total = combine(running[lane], x[[row, at, start + lane]].astype(wide))
                running[lane] = totals[row, at, start + lane] = total
    return p.results[0]


def true_positions(mask: Tensor) -> Tensor:
    """Where a vector of booleans is true, as int32s. The host waits for their number."""
    return either_form(mask, lambda: [_compacted(mask)], lambda: [passes.true_positions(mask)])[0]


def _compacted(mask: Tensor) -> Tensor:
    builder, (size,) = mask.builder, mask.shape
    blocks = ceildiv(size, _MASK_BLOCK)
    with procedure(builder, blocks) as p:
        start, none = p.row * _MASK_BLOCK, p.body.number(0, INT32)
        stop = (start + _MASK_BLOCK).minimum(size)
        counts = p.output([blocks], INT32)
        counts[p.row] = p.reduce(start, stop, none, Scalar.__add__, lambda i: mask[i].astype(INT32))
    starts, count = offsets_of(p.results[0])
    with procedure(builder, blocks) as p:
        positions, end = p.output([count], INT32), starts[p.row + 1].as_index()
        found, at = p.variable(starts[p.row].as_index()), p.variable(p.row * _MASK_BLOCK)
        # Each position is written, and the next overwrites it unless it counts.
        with p.repeat_while(lambda: found.value < end):
            positions[found.value] = at.value
            found.value += mask[at.value].as_index()
            at.value += 1
    return p.results[0]


def offsets_of(counts: Tensor) -> tuple[Tensor, Size]:
    """For procedures: 0 and the running totals of some int32s, and for the host the last."""
    builder, (size,) = counts.builder, counts.shape
    with procedure(builder) as p:
        starts, last = p.output([size + 1], INT32), p.output([], INT32)
        starts[0] = 0
        total = p.variable(p.body.number(0, INT32))
        with p.count(0, size) as at:
            total.value += counts[at]
            starts[at + 1] = total.value
        last[()] = total.value
    builder.host.assume(count := p.results[1].size(), 0, LARGEST_SIZE)
    return p.results[0], count


def greatest_positions(keys: Tensor, count: Size) -> Tensor:
    """Where on the last axis the greatest of some integers are, in order; of equals, the first."""
    *rows, size = keys.shape
    if count == 0 or keys.builder.host.highest(size) <= _SHORT_ROW:
        return passes.greatest_positions(keys, count)

    def selected() -> list[Tensor]:
        flat = arrays.reshape(keys.map(signed_key), [product(rows), size])
        return [arrays.reshape(_selected(flat, count), [*rows, count])]

    return either_form(keys, selected, lambda: [passes.greatest_positions(keys, count)])[0]


def signed_key(key: Scalar) -> Scalar:
    """An int32 or int64 that orders as any integer does."""
    if key.dtype.itemsize < 4:
        return key.astype(INT32)
    signed = INT32 if key.dtype.itemsize == 4 else INT64
    return key if key.dtype == signed else key.bitcast(signed) ^ int(np.iinfo(signed).min)


def _selected(keys: Tensor, count: Size) -> Tensor:
    builder, (rows, size) = keys.builder, keys.shape
    with procedure(builder, rows * builder.host.minimum(count, 1)) as p:
        order, wanted, length = p.output([rows, count], INT32), p.index(count), p.index(size)
        is_little = wanted <= p.index(_SEARCHED_KEYS) / (length + _SEARCH_OVERHEAD)

        def key_at(at: Scalar) -> Scalar:
            return keys[[p.row, at]]

        with p.when(is_little):
            _one_by_one(p, key_at, length, wanted, order)
        with p.when(~is_little):
            best = SortedList(p, size, keys.dtype)
            least = best.least_worth_taking(key_at, length, wanted)

            def is_wanted(at: Scalar) -> Scalar:
                """Of many keys that equal the bound, only the first can be among the greatest."""
                key = key_at(at)
                return (key > least) | (key.equals(least) & (best.length.value < wanted))

            best.take(key_at, length, is_wanted)
            with p.lanes(0, count) as rank:
                order[p.row, rank] = best.position(rank)
    return p.results[0]


def _one_by_one(p: Procedure, key_at: Reader, size: Scalar, count: Scalar, order: Memory) -> None:
    """Searches all the keys for each next one."""
    first = key_at(p.index(0))
    lowest, highest = (first.like(int(limit)) for limit in dtypes.extremes(first.dtype))
    last, place = p.variable(highest), p.variable(p.body.number(-1, INT32))

    def is_left(at: Scalar) -> Scalar:
        key = key_at(at)
        return (key < last.value) | (key.equals(last.value) & (at.astype(INT32) > place.value))

    with p.count(0, count) as rank:
        best = p.reduce(
            0, size, lowest, Scalar.maximum, lambda i: is_left(i).select(key_at(i), lowest)
        )
        none = size.astype(INT32)

        def position_if_best(at: Scalar) -> Scalar:
            return (key_at(at).equals(best) & is_left(at)).select(at.astype(INT32), none)

        last.value, place.value = best, p.reduce(0, size, none, Scalar.minimum, position_if_best)
        order[p.row, rank] = place.value


def scatter(x: Tensor, targets: Tensor, updates: Tensor, combine: Combine | None) -> Tensor:
    """Combines each row of `updates`, in order, into the row of `x` that `targets` names. Without
    `combine`, the last one takes its place."""

    def in_passes() -> list[Tensor]:
        if combine is None:
            return [passes.overwrite(x, targets, updates)]
        return [passes.scatter(x, targets, updates, combine)]

    def in_order() -> list[Tensor]:
        width = x.shape[1]
        with procedure(x.builder, ceildiv(width, _COLUMNS)) as p:
            result, start = p.update(x), p.row * _COLUMNS
            with p.count(0, targets.shape[0]) as at:
                row = targets[at].as_index()
                with p.lanes(0, _span(start, width)) as lane:
                    new = updates[[at, column := start + lane]]
                    result[row, column] = combine(result[row, column], new) if combine else new
        return p.results

    if 0 in (*x.shape, *updates.shape):
        return x
    return either_form(x if x.known is None else updates, in_order, in_passes)[0]


def _span(start: Scalar, width: Size) -> Scalar | Size:
    is_one_block = isinstance(width, int) and width <= _COLUMNS
    return width if is_one_block else (-start + width).minimum(_COLUMNS)


def sorted_rows(rows: Tensor) -> Tensor:
    """For procedures: the int32 positions that stably sort rows of integers, by merging runs."""
    size, width = rows.shape
    with procedure(rows.builder) as p:
        halves, order = p.scratch([2, size], INT32), p.output([size], INT32)
        half, run = p.variable(0), p.variable(1)

        def precedes(a: Scalar, b: Scalar) -> Scalar:
            at = p.variable(0)
            with p.repeat_while(
                lambda: (at.value < width - 1) & rows[[a, at.value]].equals(rows[[b, at.value]])
            ):
                at.value += 1
            return rows[[a, at.value]] < rows[[b, at.value]]

        with p.lanes(0, size) as at:
            halves[0, at] = at
        with p.repeat_while(lambda: run.value < size):
            with p.count(0, (run.value * 2 + size - 1) / (run.value * 2)) as pair:
                start = pair * run.value * 2
                middle, end = ((start + run.value * n).minimum(size) for n in (1, 2))
                early, late = p.variable(start), p.variable(middle)
                with p.count(start, end) as at:
                    a, b = (halves[half.value, n.value.minimum(size - 1)] for n in (early, late))
                    overtakes = (late.value < end) & precedes(b.as_index(), a.as_index())
                    is_late = (early.value >= middle) | overtakes
                    halves[1 - half.value, at] = is_late.select(b, a)
                    early.value += (~is_late).as_index()
                    late.value += is_late.as_index()
            half.value, run.value = 1 - half.value, run.value * 2
        with p.lanes(0, size) as at:
            order[at] = halves[half.value, at]
    return p.results[0]


def inverse_permutation(order: Tensor) -> Tensor:
    """For int32s that hold each position once."""
    builder, (size,) = order.builder, order.shape

    def in_order() -> list[Tensor]:
        with procedure(builder) as p:
            places = p.output([size], INT32)
            with p.count(0, size) as at:
                places[order[at]] = at
        return p.results

    return either_form(order, in_order, lambda: [passes.greatest_positions(-order, size)])[0]
