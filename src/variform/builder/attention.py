"""Attention over a cache, as two procedures.

The first takes a tile of the queries that share a head of keys, and a part of the entries that
they can see. The second joins the parts. So one token still has work for every thread.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import Literal, NamedTuple

from variform.builder import arrays
from variform.builder.core import Tensor
from variform.builder.dtypes import FLOAT32, INT32
from variform.builder.procedures import Memory, Procedure, procedure
from variform.builder.scalars import Scalar
from variform.dialects import math
from variform.ir.expressions import Size, ceildiv, known_factor, product

# Entries in a block of a cache.
BLOCK = 64
# A tile's sums, in vectors: as many as fit in sixteen registers beside their factors.
_SUMS, _TILE_ROWS, _MOST_VECTORS, _LANES = 12, 6, 4, 16
# Entries are cut into parts until there are this many workgroups, or the parts are this short.
_WORKGROUPS, _SHORTEST_PART = 12, 192
# A score below this has no weight beside any that is above.
_HIDDEN = -1e37
_JOINED_ROWS = 32


class Attention(NamedTuple):
    """A place has a position for each of `heads`, and then for each of `rows`.

    `query(place, feature)` gives an element. `score(place, entry, product)` gives what the softmax
    takes, which only the first `varying` of the rows' positions affect. If it `masks`, entries
    that it hides for a product of 0 are skipped. `zeroed` rows give 0 in place of NaN.
    """

    heads: Sequence[Size]
    rows: Sequence[Size]
    length: Size
    query: Callable[[Sequence[Scalar], Scalar], Scalar]
    score: Callable[[Sequence[Scalar], Scalar, Scalar], Scalar]
    masks: bool
    varying: int
    zeroed: Literal["nan", "blind"] | None

    def place(self, head: Scalar, row: Scalar) -> list[Scalar]:
        parts = (head, self.heads), (row, self.rows)
        return [at for whole, sizes in parts if sizes for at in arrays.position_of(whole, sizes)]


def attend(attention: Attention, keys: Tensor, values: Tensor) -> Tensor:
    """Takes `keys[..., block, feature, entry]` and `values[..., block, entry, feature]`.

    Gives `[*heads, *rows, feature]`.
    """
    builder, host = keys.builder, keys.builder.host
    heads, rows, width = product(attention.heads), product(attention.rows), values.shape[-1]
    keys = arrays.reshape(keys, [heads, *keys.shape[-3:]])
    values = arrays.reshape(values, [heads, values.shape[-3] * BLOCK, width])
    # One token has just the rows of the fixed factors. They get a tile of their own.
    few = known_factor(rows)
    many = few if _TILE_ROWS < few <= 8 else _TILE_ROWS
    tiles = ceildiv(rows, many)
    wanted = ceildiv(_WORKGROUPS, host.maximum(heads * tiles, 1))
    parts = host.maximum(host.minimum(attention.length // _SHORTEST_PART, wanted), 1)
    blocks = ceildiv(ceildiv(attention.length, BLOCK), parts)
    with procedure(builder, heads * tiles * parts) as steps:
        head, tile, part = arrays.position_of(steps.row, [heads, tiles, parts])
        work = _Tile(
            attention,
            steps,
            keys,
            values,
            head,
            steps.scratch([many, keys.shape[-2]], FLOAT32),
            steps.scratch([many, blocks * BLOCK + _LANES], FLOAT32),
            steps.output([heads, parts, tiles * many, width], FLOAT32),
            steps.output([heads, parts, tiles * many, 2], FLOAT32),
        )
        first = tile * many
        count = (steps.index(rows) - first).minimum(many)
        start, stop = work.entries(first, count, part, parts)
        if few < many:
            with steps.when(count <= few):
                work.run(few, first, count, part, start, stop)
            with steps.when(count > few):
                work.run(many, first, count, part, start, stop)
        else:
            work.run(many, first, count, part, start, stop)
    joined = _join(attention, *steps.results)
    return arrays.reshape(joined, [*attention.heads, *attention.rows, width])


class _Tile(NamedTuple):
    """`sums` and `totals` are what a part gives: its weighted values, and its peak and weight."""

    attention: Attention
    steps: Procedure
    keys: Tensor
    values: Tensor
    head: Scalar
    queries: Memory
    scores: Memory
    sums: Memory
    totals: Memory

    def entries(self, first: Scalar, count: Scalar, part: Scalar, parts: Size) -> list[Scalar]:
        """Where a part starts, at a block, and where it stops."""
        start, stop = self.steps.index(0), self.steps.index(self.attention.length)
        if self.attention.masks:
            start, stop = self._seen(first, count)
        start = start / BLOCK
        each = ((stop + (BLOCK - 1)) / BLOCK - start + (parts - 1)) / parts
        start = (start + part * each) * BLOCK
        return [start, stop.minimum(start + each * BLOCK).maximum(start)]

    def _seen(self, first: Scalar, count: Scalar) -> list[Scalar]:
        """The range of entries that any of some rows sees. A row that sees none takes them all."""
        attention, steps = self.attention, self.steps
        alike = steps.index(product(attention.rows[attention.varying :]))
        length, zero = steps.index(attention.length).astype(INT32), steps.body.number(0, INT32)
        low, high = steps.variable(length), steps.variable(zero)
        with steps.count(first / alike, (first + count - 1) / alike + 1) as kind:
            place = attention.place(self.head, kind * alike)

            def if_seen(entry: Scalar, offset: int, otherwise: Scalar) -> Scalar:
                score = attention.score(place, entry, steps.body.number(0, FLOAT32))
                return (score < _HIDDEN).select(otherwise, entry.astype(INT32) + offset)

            whole = 0, attention.length
            least = steps.reduce(*whole, length, Scalar.minimum, lambda at: if_seen(at, 0, length))
            most = steps.reduce(*whole, zero, Scalar.maximum, lambda at: if_seen(at, 1, zero))
            low.value = low.value.minimum(most.equals(0).select(zero, least))
            high.value = high.value.maximum(most.equals(0).select(length, most))
        return [low.value.as_index(), high.value.as_index()]

    def run(
        self, rows: int, first: Scalar, count: Scalar, part: Scalar, start: Scalar, stop: Scalar
    ) -> None:
        """Computes `rows` rows, of which `count` are real. The others repeat the last."""
        attention, steps = self.attention, self.steps
        with steps.count(0, rows) as row:
            place = attention.place(self.head, first + row.minimum(count - 1))
            with steps.lanes(0, self.keys.shape[-2]) as feature:
                self.queries[row, feature] = attention.query(place, feature)
        self._multiply_keys(rows, start, stop)
        with steps.count(0, count) as row:
            peak, total = self._weigh(attention.place(self.head, first + row), row, start, stop)
            self.totals[self.head, part, first + row, 0] = peak
            self.totals[self.head, part, first + row, 1] = total
        self._multiply_values(rows, first, part, start, stop)

    def _products(
        self,
        shape: tuple[int, int],
        terms: Scalar | Size,
        scalar: Callable[[int, Scalar], Scalar],
        vector: Callable[[int, Scalar], Scalar],
    ) -> dict[tuple[int, int], Scalar]:
        """In a loop of lanes: a register tile's sums, by row and column."""
        places = [(row, column) for row in range(shape[0]) for column in range(shape[1])]

        def add(term: Scalar, *sums: Scalar) -> list[Scalar]:
            vectors = [vector(n, term).astype(FLOAT32, elidable=False) for n in range(shape[1])]
            scalars = [scalar(n, term) for n in range(shape[0])]
            pairs = zip(places, sums, strict=True)
            return [scalars[r].call(math.FmaOp, vectors[c], total) for (r, c), total in pairs]

        zeros = [self.steps.body.number(0, FLOAT32)] * len(places)
        return dict(zip(places, self.steps.body.loop(0, terms, zeros, add), strict=True))

    def _multiply_keys(self, rows: int, start: Scalar, stop: Scalar) -> None:
        steps, columns = self.steps, _columns(rows, BLOCK)
        step, first = BLOCK // columns, start / BLOCK
        with steps.count(0, (stop - start + (BLOCK - 1)) / BLOCK) as n, steps.lanes(0, step) as at:
            sums = self._products(
                (rows, columns),
                self.keys.shape[-2],
                lambda row, feature: self.queries[row, feature],
                lambda column, feature: self.keys[
                    self.head, first + n, feature, at + column * step
                ],
            )
            for (row, column), total in sums.items():
                self.scores[row, n * BLOCK + at + column * step] = total

    def _weigh(
        self, place: Sequence[Scalar], row: Scalar, start: Scalar, stop: Scalar
    ) -> tuple[Scalar, Scalar]:
        """Turns a row's products into weights, of which the greatest is 1."""
        steps, scores, count = self.steps, self.scores, stop - start

        def score(at: Scalar) -> Scalar:
            scores[row, at] = found = self.attention.score(place, start + at, scores[row, at])
            return found

        def weight(at: Scalar) -> Scalar:
            scores[row, at] = found = (scores[row, at] - shift).exp()
            return found

        peak = steps.reduce(0, count, steps.body.number(-inf, FLOAT32), Scalar.maximum, score)
        shift = peak.equals(-inf).select(0, peak)
        return peak, steps.reduce(0, count, peak.like(0), Scalar.__add__, weight)

    def _multiply_values(
        self, rows: int, first: Scalar, part: Scalar, start: Scalar, stop: Scalar
    ) -> None:
        width = self.values.shape[-1]
        assert isinstance(width, int)
        columns, count = _columns(rows, width), stop - start
        step = width // columns
        with self.steps.lanes(0, step) as at:
            sums = self._products(
                (rows, columns),
                count,
                lambda row, entry: self.scores[row, entry],
                lambda column, entry: self.values[self.head, start + entry, at + column * step],
            )
            for (row, column), total in sums.items():
                self.sums[self.head, part, first + row, at + column * step] = total


def _columns(rows: int, width: int) -> int:
    """How many vectors wide a tile is."""
    counts = range(1, 1 + min(_SUMS // rows, _MOST_VECTORS))
    return max((count for count in counts if width % (count * _LANES) == 0), default=1)


def _join(attention: Attention, sums: Tensor, totals: Tensor) -> Tensor:
    heads, parts, _, width = sums.shape
    rows = product(attention.rows)
    with procedure(sums.builder, ceildiv(heads * rows, _JOINED_ROWS)) as steps:
        shares, joined = (
            steps.scratch([parts], FLOAT32),
            steps.output([heads * rows, width], FLOAT32),
        )
        first, zero = steps.row * _JOINED_ROWS, steps.body.number(0, FLOAT32)
        with steps.count(first, (first + _JOINED_ROWS).minimum(heads * rows)) as place:
            head, row = arrays.position_of(place, [heads, rows])
            peak, total = steps.variable(zero.like(-inf)), steps.variable(zero)
            with steps.count(0, parts) as part:
                peak.value = peak.value.maximum(totals[head, part, row, 0])
            with steps.count(0, parts) as part:
                shares[part] = share = (totals[head, part, row, 0] - peak.value).exp()
                total.value += share * totals[head, part, row, 1]
            # With no entries at all, the model's sum is 0.
            is_zero = steps.index(attention.length).equals(0)
            if attention.zeroed:
                is_nan = attention.zeroed == "nan"
                is_zero |= total.value.is_nan() if is_nan else peak.value.equals(-inf)
            inverse = 1 / total.value
            with steps.lanes(0, width) as at:
                (found,) = steps.body.loop(
                    0, parts, [zero], lambda n, x: [x + shares[n] * sums[head, n, row, at]]
                )
                joined[place, at] = is_zero.select(0, found * inverse)
    return steps.results[0]
