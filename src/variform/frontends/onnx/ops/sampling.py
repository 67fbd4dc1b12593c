"""Reading images between their pixels."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from variform.builder import Scalar, Tensor, arrays, reducing
from variform.builder.dtypes import FLOAT32, INT32, is_float
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops import windows
from variform.frontends.onnx.ops.convolution import add_bias
from variform.frontends.onnx.ops.resize import cubic_weight
from variform.frontends.onnx.table import OperatorTable
from variform.ir.affine import dims
from variform.ir.expressions import Size, product

OPERATORS = OperatorTable()


class _Tap(NamedTuple):
    """A whole position on one axis, as a float, and its share."""

    at: Scalar
    weight: Scalar


def _linear_taps(at: Scalar) -> list[_Tap]:
    low = at.floor()
    return [_Tap(low, 1 - (at - low)), _Tap(low + 1, at - low)]


def _cubic_taps(at: Scalar) -> list[_Tap]:
    places = [at.floor() + offset for offset in range(-1, 3)]
    return [_Tap(place, cubic_weight(abs(place - at), -0.75)) for place in places]


def _sample(x: Tensor, front: Sequence[Scalar], taps: Sequence[Sequence[_Tap]]) -> Scalar:
    """The weighted sum over each choice of one tap on each trailing axis; 0 outside `x`."""
    axes = []
    for axis_taps, size in zip(taps, x.shape[len(front) :], strict=True):
        inside = [(tap.at >= 0) & (tap.at < size) for tap in axis_taps]
        places = [ok.select(t.at, 0).as_index() for ok, t in zip(inside, axis_taps, strict=True)]
        axes.append(list(zip(places, inside, (tap.weight for tap in axis_taps), strict=True)))
    terms = []
    for choice in itertools.product(*axes):
        term = x[[*front, *(place for place, _, _ in choice)]]
        for _, is_inside, weight in choice:
            term = is_inside.select(term * weight, 0)
        terms.append(term)
    return sum(terms[1:], terms[0])


def _reflect(at: Scalar, low: Scalar, high: Scalar) -> Scalar:
    period = (high - low) * 2
    phase = abs(at - low) % period
    return (period > 0).select(phase.minimum(period - phase) + low, low)


@OPERATORS.define("GridSample", widen=True)
def grid_sample(node: Node, x: Tensor, grid: Tensor) -> Tensor:
    modes = (
        ("linear", "nearest", "cubic") if node.opset >= 20 else ("bilinear", "nearest", "bicubic")
    )
    mode = node.choice("mode", *modes).removeprefix("bi")
    padding = node.choice("padding_mode", "zeros", "border", "reflection")
    is_aligned, sizes = node.flag("align_corners"), x.shape[2:]
    arrays.require_rank(grid, "the grid", x.rank)
    arrays.require_shape(grid, [x.shape[0], *grid.shape[1:-1], len(sizes)], "the grid")
    arrays.require_readable(x, range(2, x.rank), product(grid.shape))
    image = x if is_float(x.dtype) else x.astype(FLOAT32)

    def taps_on_axis(unit: Scalar, size: Size) -> list[_Tap]:
        def bounded(at: Scalar) -> Scalar:
            if padding == "reflection":
                margin = 0 if is_aligned else 0.5
                at = _reflect(at, at.like(-margin), at.like(size - 1) + margin)
            return at if padding == "zeros" else at.clamp(0, size - 1)

        at = (unit + 1) / 2 * (size - 1) if is_aligned else ((unit + 1) * size - 1) / 2
        if mode == "cubic":
            return [_Tap(bounded(tap.at), tap.weight) for tap in _cubic_taps(at)]
        if mode == "linear":
            return _linear_taps(bounded(at))
        return [_Tap(bounded(at.round()), at.like(1))]

    def element(batch: Scalar, channel: Scalar, *place: Scalar) -> Scalar:
        units = [
            grid[[batch, *place, axis]].astype(image.dtype) for axis in reversed(range(len(sizes)))
        ]
        taps = list(map(taps_on_axis, units, sizes))
        return _sample(image, [batch, channel], taps).astype(x.dtype)

    return node.builder.generate([*x.shape[:2], *grid.shape[1:-1]], element)


@OPERATORS.define("AffineGrid", widen=True)
def affine_grid(node: Node, theta: Tensor, shape: Tensor) -> Tensor:
    batch, _, *sizes = shape.sizes()
    rank = len(sizes)
    arrays.require_shape(theta, [batch, rank, rank + 1], "theta")

    def element(image: Scalar, *index: Scalar) -> Scalar:
        total = theta[[image, index[-1], rank]]
        for axis, size in enumerate(sizes):
            at = index[axis].astype(theta.dtype)
            if node.flag("align_corners"):
                unit = at * 2 / node.host.maximum(size - 1, 1) - 1
            else:
                unit = (at * 2 + 1) / size - 1
            total += theta[[image, index[-1], rank - 1 - axis]] * unit
        return total

    return node.builder.generate([batch, *sizes, rank], element)


class _RegionTaps(NamedTuple):
    """RoiAlign's taps along one axis, by region, bin and number."""

    places: Tensor
    weights: Tensor


# The places of a tap that lies outside the image, and of one that its region doesn't have.
_OUTSIDE, _ABSENT = -1, -2
_MOST_SAMPLES = 2**15


def _region_taps(node: Node, x: Tensor, regions: Tensor, axis: int) -> tuple[Tensor, _RegionTaps]:
    """How many samples a bin of each region has, and two taps for each sample.

    The tables are as long as the largest region needs.
    """
    builder, size = node.builder, x.shape[2 + axis]
    bins = node.int(("output_height", "output_width")[axis])
    scale, ratio = node.float("spatial_scale"), node.int("sampling_ratio")
    transform = node.choice("coordinate_transformation_mode", "output_half_pixel", "half_pixel")

    def span(region: Scalar) -> tuple[Scalar, Scalar]:
        """Where the first bin starts, and a bin's extent."""
        low, high = (regions[[region, part - axis]] * scale for part in (1, 3))
        if transform == "half_pixel":
            return low - 0.5, (high - low) / bins
        return low, (high - low).maximum(1) / bins

    def count(region: Scalar) -> Scalar:
        _, extent = span(region)
        wanted = extent.like(ratio) if ratio > 0 else extent.ceil()
        return wanted.checked(wanted < _MOST_SAMPLES, 0, "a region is too large").maximum(0)

    counts = builder.tabulate(regions.shape[:1], count)
    most: Size = ratio if ratio < _MOST_SAMPLES else 1
    if ratio <= 0:
        largest = reducing.reduce(reducing.MAXIMUM, counts.astype(INT32), [0])
        most = node.host.maximum(largest.size(), 1)

    def tap(region: Scalar, cell: Scalar, number: Scalar) -> tuple[Scalar, Scalar]:
        (origin, extent), samples = span(region), counts[region]
        sample = (number / 2).astype(x.dtype)
        at = origin + cell.astype(x.dtype) * extent + (sample + 0.5) * (extent / samples)
        is_near = (at >= -1) & (at <= size)
        pairs = zip(*_linear_taps(is_near.select(at.clamp(0, size - 1), 0)), strict=True)
        place, weight = ((number % 2).equals(0).select(*pair) for pair in pairs)
        place = (is_near & (place >= 0) & (place < size)).select(place, _OUTSIDE)
        return (sample < samples).select(place, _ABSENT).astype(INT32), weight

    shape = [regions.shape[0], bins, 2 * most]
    places = builder.tabulate(shape, lambda *index: tap(*index)[0])
    return counts, _RegionTaps(places, builder.tabulate(shape, lambda *index: tap(*index)[1]))


@OPERATORS.define("RoiAlign", widen=True)
def roi_align(node: Node, x: Tensor, regions: Tensor, batches: Tensor) -> Tensor:
    """The taps are worked out once, for all the channels."""
    builder, is_mean = node.builder, node.choice("mode", "avg", "max") == "avg"
    arrays.require_rank(x, "the input", 4)
    arrays.require_shape(regions, [*batches.shape, 4], "rois")
    arrays.require_readable(x, [0, 2, 3], regions.shape[0])
    (rows, down), (columns, across) = (_region_taps(node, x, regions, axis) for axis in range(2))

    def add_tap(total: Scalar, batch: Scalar, *taps: Scalar) -> Scalar:
        row, row_weight, column, column_weight = taps
        image = arrays.checked_position(batch, x.shape[0], wraps=False)
        term = x[[image, builder.index(2)[1], row.maximum(0), column.maximum(0)]]
        worst = row.minimum(column)
        term = (worst >= 0).select(term * (row_weight * column_weight), 0)
        return total + term if is_mean else total.maximum((worst > _ABSENT).select(term, -math.inf))

    region, _, *loops = dims(6)
    tables = [
        table.at(region, loops[axis], loops[2 + axis])
        for axis, taps in enumerate((down, across))
        for table in taps
    ]
    bins, extent = ([taps.places.shape[n] for taps in (down, across)] for n in (1, 2))
    shape, start = [regions.shape[0], x.shape[1], *bins], 0 if is_mean else -math.inf
    totals = builder.reduce(shape, extent, [batches.at(region), *tables], start, x.dtype, add_tap)
    samples = arrays.along(rows * columns, 0, 4)
    return totals / samples.maximum(1) if is_mean else (samples > 0).select(totals, 0)


@OPERATORS.define("DeformConv", widen=True)
def deform_conv(
    node: Node,
    x: Tensor,
    weights: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    batch, channels = x.shape[:2]
    features, depth, *kernel = weights.shape
    slides = windows.sliding_windows(node, x.shape[2:], kernel)
    groups, offset_groups, rank = node.int("group"), node.int("offset_group"), len(slides)
    places, taps = [slide.places for slide in slides], product(kernel)
    if min(groups, offset_groups) < 1:
        raise CompileError("group and offset_group must be positive")
    node.host.require_equal(channels % offset_groups, 0, "offset_group must divide the channels")
    arrays.require_shape(offsets, [batch, offset_groups * taps * rank, *places], "the offsets")
    if mask is not None:
        arrays.require_shape(mask, [batch, offset_groups * taps, *places], "the mask")

    def column(image: Scalar, channel: Scalar, *index: Scalar) -> Scalar:
        tap, place = index[:rank], index[rank:]
        entry = channel / (channels // offset_groups) * taps + arrays.offset_of(tap, kernel)
        coordinates = [
            (place[axis] * slide.stride + tap[axis] * slide.dilation - slide.before).astype(x.dtype)
            + offsets[[image, entry * rank + axis, *place]]
            for axis, slide in enumerate(slides)
        ]
        value = _sample(x, [image, channel], list(map(_linear_taps, coordinates)))
        return value if mask is None else value * mask[[image, entry, *place]]

    columns = node.builder.generate([batch, channels, *kernel, *places], column)
    result = reducing.matmul(
        arrays.reshape(weights, [groups, features // groups, depth * taps]),
        arrays.reshape(columns, [batch, groups, depth * taps, product(places)]),
    )
    return add_bias(arrays.reshape(result, [batch, features, *places]), bias)


@OPERATORS.define("Col2Im", widen=True)
def col2im(node: Node, x: Tensor, image_shape: Tensor, block_shape: Tensor) -> Tensor:
    sizes, kernel = image_shape.sizes(), block_shape.sizes()
    slides = windows.sliding_windows(node, sizes, kernel)
    places, taps = [slide.places for slide in slides], product(kernel)
    batch, rows, _ = x.shape
    channels = rows // node.host.maximum(taps, 1)
    arrays.require_shape(x, [batch, channels * taps, product(places)], "the input")
    return windows.overlap_add(arrays.reshape(x, [batch, channels, *kernel, *places]), slides)
