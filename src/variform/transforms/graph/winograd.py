"""Winograd's 3x3 convolution, which takes fewer multiplications and larger weights.

The image is cut into tiles. One kernel transforms each tile's inputs, a batch of matrix products
sums over the channels, and a third kernel turns each tile's products into its outputs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.polynomial import polynomial

from variform.builder.generics import Access, BodyBuilder, generate
from variform.builder.views import Shape, is_known_at_load, replace_op, reshape
from variform.dialects import arith, linalg, math
from variform.dialects.arith import Array
from variform.dialects.sizes import shape_of
from variform.ir.affine import dims
from variform.ir.attributes import scalar_attr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size, ceildiv, minimum, product
from variform.ir.passes import Pass
from variform.ir.traits import erase_if_dead
from variform.ir.types import F32, TensorType
from variform.transforms.graph import roles
from variform.transforms.graph.decisions import decide
from variform.transforms.graph.groups import kernels_in, make_group, mark_packed, members, ungroup
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.rewriting import compute, emit
from variform.transforms.graph.roles import PANEL
from variform.transforms.graph.splitting import can_split, split_loops

_TAPS = 3
# Where the polynomials are evaluated, besides infinity, by the width of an output tile. These are
# exact in binary, and lose less precision than the textbook's 1 and 2.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}
# In the order of the decision's ways. 0 is direct convolution.
_TILES = (0, *_POINTS)

# The cost model counts multiply-adds. Fetching a weight from memory takes as long as this many,
_WEIGHT_COST = 18
# and transforming an element and passing it on to the next kernel as long as this many.
_TRANSFORM_COST = 20
# The larger weights must buy at least this much speed.
_LEAST_GAIN = 1.25


@dataclass(frozen=True)
class UseWinograd(Pass):
    """Rewrites 3x3 convolutions of stride 1 where that pays. `tile` forces a width, 2 or 4.

    The transformed weights are derived from the packed ones when the module is loaded.
    """

    name = "use-winograd"
    tile: int = 0

    def run(self, root: Operation) -> None:
        for kernel in kernels_in(root):
            first = members(kernel)[0]
            nest = Nest.of(first) if first.reduction_loops else None
            convolution = _match(nest) if nest else None
            if convolution and (tile := self.tile or _decided_tile(root, convolution)):
                _Rewriter(convolution, ungroup(kernel)[1:], tile).run()


class _Convolution(NamedTuple):
    """The loops are (batch..., y, x, filter, tap y, tap x, channel), and the weights are packed."""

    nest: Nest
    image: Value
    weights: Value
    batch: Shape
    sides: Shape
    channels: int
    filters: int


def _match(nest: Nest) -> _Convolution | None:
    factors = roles.weights_of(nest)
    if factors is None or nest.rank < 3 or nest.sizes[nest.rank : -1] != (_TAPS, _TAPS):
        return None
    is_plain = len(nest.reads) == 2 and len(nest.op.body.without_terminator()) == 2
    if not is_plain or nest.fills != (scalar_attr(0, F32),):
        return None
    *batch, y, x, lane, tap_y, tap_x, channel = dims(len(nest.sizes))
    weights, image = (nest.reads[key] for key in factors)
    if image.indices != (*batch, y + tap_y, x + tap_x, channel):
        return None
    if weights.indices != (lane // PANEL, tap_y, tap_x, channel, lane % PANEL):
        return None
    filters, channels = nest.shape[-1], nest.sizes[-1]
    if not isinstance(filters, int) or not isinstance(channels, int):
        return None
    if is_known_at_load(image.tensor):
        return None
    leading, sides = nest.shape[:-3], nest.shape[-3:-1]
    return _Convolution(nest, image.tensor, weights.tensor, leading, sides, channels, filters)


def _decided_tile(module: Operation, convolution: _Convolution) -> int:
    sizes = (*convolution.batch, *convolution.sides, convolution.channels, convolution.filters)
    return _TILES[decide(module, "convolution", sizes, _TILES.index(_best_tile(convolution)))]


def _best_tile(convolution: _Convolution) -> int:
    """The width of the fastest tile, or 0 to leave the convolution as it is."""
    images = prod(size for size in convolution.batch if isinstance(size, int))
    sides = [roles.typical(size) for size in convolution.sides]
    pairs = convolution.channels * convolution.filters

    def cost(tile: int) -> float:
        if not tile:
            uses = max(images * sides[0] * sides[1], _WEIGHT_COST)
            return _TAPS**2 * pairs * uses / _LEAST_GAIN
        tiles = images * -(-sides[0] // tile) * -(-sides[1] // tile)
        moved = tiles * (convolution.channels + convolution.filters)
        per_point = pairs * max(tiles, _WEIGHT_COST) + moved * _TRANSFORM_COST
        return (tile + _TAPS - 1) ** 2 * per_point

    return min(_TILES, key=cost)


class _Matrices(NamedTuple):
    """Along one axis, `outputs @ ((weights @ w) * (inputs @ x))` correlates `x` with `w`."""

    inputs: Array
    weights: Array
    outputs: Array


@cache
def _matrices(tile: int) -> _Matrices:
    """The Toom-Cook product of polynomials (evaluate, multiply, interpolate), transposed."""
    points = np.array(_POINTS[tile], np.float64)
    bases = [polynomial.polyfromroots(np.delete(points, i)) for i in range(len(points))]
    scales = [polynomial.polyval(point, basis) for point, basis in zip(points, bases, strict=True)]

    def evaluation(degree: int) -> Array:
        return np.vstack([polynomial.polyvander(points, degree), np.eye(degree + 1)[-1]])

    inputs = np.vstack(
        [*(np.append(basis, 0) for basis in bases), polynomial.polyfromroots(points)]
    )
    weights = evaluation(_TAPS - 1) / np.array([*scales, 1])[:, None]
    return _Matrices(inputs, weights, evaluation(tile - 1).T)


def _apply(body: BodyBuilder, matrix: Array, values: Sequence[Value], row: Size) -> Value:
    """One element of `matrix @ values`. The choice of row folds away once its loop is unrolled."""

    def combination(coefficients: Array) -> Value:
        terms = [(float(c), value) for c, value in zip(coefficients, values, strict=True) if c]
        (factor, total), *others = sorted(terms, key=lambda term: term[0] != 1)
        total = body.emit(arith.MulFOp(total, body.number(factor, F32)))
        for factor, value in others:
            if abs(factor) == 1:
                total = body.emit((arith.AddFOp if factor > 0 else arith.SubFOp)(total, value))
            else:
                total = body.emit(math.FmaOp(value, body.number(factor, F32), total))
        return total

    chosen = combination(matrix[0])
    for number in range(1, len(matrix)):
        is_row = body.emit(arith.CmpIOp("eq", body.index(row), body.index(number)))
        chosen = body.emit(arith.SelectOp(is_row, combination(matrix[number]), chosen))
    return chosen


def _as_kernel(columns: Value, result: Value) -> Value:
    """Groups the two ops of a transform: the one down the columns, and the one across."""
    assert columns.producer and result.producer
    return make_group([columns.producer, result.producer], "winograd").results[0]


class _Rewriter:
    def __init__(
        self, convolution: _Convolution, epilogue: Sequence[linalg.GenericOp], tile: int
    ) -> None:
        self.convolution, self.tile = convolution, tile
        self.epilogue = Nest.of(epilogue[0]) if epilogue else None
        self.builder = Builder.before((self.epilogue or convolution.nest).op)
        self.builder.location = convolution.nest.op.location
        self.padding = roles.padding_of(convolution.image)
        self.matrices = _matrices(tile)
        self.span = tile + _TAPS - 1
        self.grid = (*convolution.batch, *(ceildiv(side, tile) for side in convolution.sides))

    def run(self) -> None:
        products = self._multiply(self._transform_inputs(), self._transform_weights())
        columns, tiles = self._transform_outputs(products)
        if not self._finish_in_tiles(columns, tiles):
            self._finish_apart(columns, tiles)

    def _transform_weights(self) -> Value:
        packed, both_axes = self.convolution.weights, np.kron(*[self.matrices.weights] * 2)
        panels, width = shape_of(packed)[0], self.convolution.channels * PANEL
        factors = self.builder.emit(arith.constant(both_axes, TensorType(both_axes.shape, F32)))
        taps = reshape(self.builder, packed, (panels, _TAPS**2, width))
        point, panel, column, tap = dims(4)
        return self._contract(
            (self.span**2, panels, width, _TAPS**2),
            Access(factors, (point, tap)),
            Access(taps, (panel, tap, column)),
        )

    def _contract(self, sizes: Shape, lhs: Access, rhs: Access) -> Value:
        body = BodyBuilder(self.builder, sizes, len(sizes) - 1)
        term = body.emit(arith.MulFOp(body.read(*lhs), body.read(*rhs)))
        total = body.accumulator(scalar_attr(0, F32), F32)
        return body.finish([body.emit(arith.AddFOp(total, term))])[0]

    def _transform_inputs(self) -> Value:
        shape, matrix = (
            (*self.grid, self.span, self.span, self.convolution.channels),
            self.matrices.inputs,
        )

        def down(body: BodyBuilder, at: list[Size]) -> Value:
            *batch, tile_y, tile_x, x, row, channel = at
            top, left = tile_y * self.tile, tile_x * self.tile
            pixels = [
                self._pixel(body, batch, top + y, left + x, channel) for y in range(self.span)
            ]
            return _apply(body, matrix, pixels, row)

        def across(body: BodyBuilder, at: list[Size]) -> Value:
            *tile, row, column, channel = at
            values = [body.read(columns, (*tile, x, row, channel)) for x in range(self.span)]
            return _apply(body, matrix, values, column)

        columns = generate(self.builder, shape, down)
        return _as_kernel(columns, generate(self.builder, shape, across))

    def _pixel(
        self, body: BodyBuilder, batch: Sequence[Size], y: Size, x: Size, channel: Size
    ) -> Value:
        """A tile that overhangs the image repeats its edge, for outputs that nobody reads."""
        image = self.convolution.image
        place = (
            index if side % self.tile == 0 else minimum(index, side + _TAPS - 2)
            for index, side in zip((y, x), self.convolution.sides, strict=True)
        )
        indices = (*batch, *place, channel)
        if self.padding is None:
            return body.read(image, indices)
        return compute(body, self.padding.reindexed(body.sizes, body.rank, indices))[0]

    def _multiply(self, inputs: Value, weights: Value) -> Value:
        points, tiles, channels = self.span**2, product(self.grid), self.convolution.channels
        panels = shape_of(weights)[1]
        point, tile, lane, channel = dims(4)
        products = self._contract(
            (points, tiles, self.convolution.filters, channels),
            Access(
                reshape(self.builder, inputs, (tiles, points, channels)), (tile, point, channel)
            ),
            Access(
                reshape(self.builder, weights, (points, panels, channels, PANEL)),
                (point, lane // PANEL, channel, lane % PANEL),
            ),
        )
        assert products.producer is not None
        return mark_packed(products.producer).results[0]

    def _transform_outputs(self, products: Value) -> tuple[Value, Value]:
        """The second result has the axes (batch..., tile y, y, tile x, x, filter)."""
        filters, matrix = self.convolution.filters, self.matrices.outputs
        products = reshape(self.builder, products, (self.span, self.span, *self.grid, filters))

        def down(body: BodyBuilder, at: list[Size]) -> Value:
            *tile, column, y, lane = at
            values = [body.read(products, (row, column, *tile, lane)) for row in range(self.span)]
            return _apply(body, matrix, values, y)

        def across(body: BodyBuilder, at: list[Size]) -> Value:
            *outer, y, tile_x, x, lane = at
            values = [body.read(columns, (*outer, tile_x, n, y, lane)) for n in range(self.span)]
            return _apply(body, matrix, values, x)

        columns = generate(self.builder, (*self.grid, self.span, self.tile, filters), down)
        shape = (*self.grid[:-1], self.tile, self.grid[-1], self.tile, filters)
        return columns, generate(self.builder, shape, across)

    def _finish_in_tiles(self, columns: Value, tiles: Value) -> bool:
        """Runs the epilogue in the last kernel, if the tiles cover the image exactly."""
        old, epilogue = self.convolution.nest, self.epilogue
        if any(side % self.tile != 0 for side in self.convolution.sides):
            return False
        if epilogue is None:
            replace_op(old.op, [_as_kernel(columns, tiles)])
            return True
        key = next(key for key, read in epilogue.reads.items() if read.tensor is old.result)
        splits = {old.rank - 3 + i: (count, self.tile) for i, count in enumerate(self.grid[-2:])}
        if epilogue.reads[key].indices != tuple(dims(old.rank)) or not can_split(epilogue, splits):
            return False
        whole = Access(reshape(self.builder, tiles, old.shape), epilogue.reads[key].indices)
        finer, last = (
            split_loops(self.builder, epilogue.with_read(key, whole), splits),
            Nest.of(tiles.producer),
        )
        assert last is not None
        (result,) = emit(self.builder, finer, {key: last})
        # The op that made `tiles` is now part of the epilogue.
        for unused in (*tiles.users, last.op):
            erase_if_dead(unused)
        replace_op(epilogue.op, [_as_kernel(columns, result)])
        return True

    def _finish_apart(self, columns: Value, tiles: Value) -> None:
        """Crops the tiles to the image in a kernel of its own, with the epilogue."""
        old = self.convolution.nest
        covered = (*self.convolution.batch, *(n * self.tile for n in self.grid[-2:]), old.shape[-1])
        image = reshape(self.builder, _as_kernel(columns, tiles), covered)
        if self.epilogue is None:
            replace_op(old.op, [generate(self.builder, old.shape, lambda b, at: b.read(image, at))])
            return
        cropped = self.epilogue.with_reads(
            lambda read: Access(image, read.indices) if read.tensor is old.result else read
        )
        replace_op(self.epilogue.op, emit(self.builder, cropped))
