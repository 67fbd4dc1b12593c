"""Resizing, one axis at a time."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import NamedTuple

from variform.builder import Scalar, Tensor, arrays, passes, reducing
from variform.builder.dtypes import FLOAT32, INT32, INT64, extremes, is_float
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.creation import real_to_size
from variform.frontends.onnx.table import OperatorTable
from variform.ir.affine import dims
from variform.ir.expressions import Size, ceildiv, estimate, exact_quotient

OPERATORS = OperatorTable()

_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
# ONNX Runtime takes a coordinate that is this near to a half for a tie.
_TIE = 1e-6
# A constant scale with a denominator up to this is taken for the ratio that it is.
_PLAIN_DENOMINATOR = 256


class _Ratio(NamedTuple):
    """A scale that is known exactly: so many new elements for so many old ones."""

    new: Size
    old: Size


class _Axis(NamedTuple):
    """How one axis changes. `start`, `end` and a scale that isn't a ratio are float32 scalars."""

    number: int
    old: Size
    new: Size
    scale: _Ratio | Tensor
    start: Tensor
    end: Tensor

    def real_scale(self) -> Scalar:
        if isinstance(self.scale, Tensor):
            return self.scale[()]
        new, old = (self.start.builder.body.number(side, FLOAT32) for side in self.scale)
        return new / old


class _Place(NamedTuple):
    """A point on the old axis: `rest / unit` of the way from the element `whole` to the next."""

    whole: Scalar
    rest: Scalar
    unit: Scalar

    @property
    def fraction(self) -> Scalar:
        return self.rest.astype(FLOAT32) / self.unit.astype(FLOAT32)


def _scaled(size: Size, scale: Tensor) -> tuple[Size, _Ratio | Tensor]:
    if scale.constant is not None:
        exact = Fraction(float(scale.constant))
        if exact > 0 and exact.denominator <= _PLAIN_DENOMINATOR:
            return size * exact.numerator // exact.denominator, _Ratio(*exact.as_integer_ratio())
    return real_to_size(scale.map(lambda scale: (scale * size).floor()))[0], scale


def _sizes_and_scales(
    node: Node, old: Sequence[Size], scales: Tensor | None, sizes: Tensor | None
) -> list[tuple[Size, _Ratio | Tensor]]:
    host = node.host
    if scales is not None and 0 not in scales.shape:
        arrays.require_shape(scales, [len(old)], "scales")
        return [_scaled(size, arrays.row(scales, number)) for number, size in enumerate(old)]
    if sizes is None:
        raise CompileError("needs scales or sizes")
    arrays.require_shape(sizes, [len(old)], "sizes")
    new = node.builder.shape(sizes.sizes())
    ratios = [
        _Ratio(1, 1) if host.same(a, b) else _Ratio(a, host.maximum(b, 1))
        for a, b in zip(new, old, strict=True)
    ]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return list(zip(new, ratios, strict=True))

    def stricter(a: _Ratio, b: _Ratio) -> _Ratio:
        is_less = host.less(a.new * b.old, b.new * a.old)
        sides = zip(a, b, strict=True) if policy == "not_larger" else zip(b, a, strict=True)
        return _Ratio(*(host.select(is_less, *pair) for pair in sides))

    ratio = reduce(stricter, ratios)
    return [((2 * size * ratio.new + ratio.old) // (2 * ratio.old), ratio) for size in old]


def _locate(axis: _Axis, transform: str, position: Scalar) -> _Place:
    """Where a new element lies. Only integers can tell a tie, so they are used where they can."""
    if transform == "align_corners":
        last_new = position.body.sizes.maximum(axis.new - 1, 1)
        return _locate_exactly(axis, _Ratio(last_new, axis.old - 1), "asymmetric", position)
    if isinstance(axis.scale, _Ratio) and transform != "tf_crop_and_resize":
        return _locate_exactly(axis, axis.scale, transform, position)
    at = _coordinate(axis, transform, position.astype(FLOAT32)).clamp(-(2**30), 2**30)
    return _Place(at.floor().astype(INT32), at - at.floor(), at.like(1))


def _locate_exactly(axis: _Axis, scale: _Ratio, transform: str, position: Scalar) -> _Place:
    body = position.body
    is_small = body.sizes.fits(4 * (axis.new + axis.old + 1) * (scale.new + scale.old), 32)
    at = position.astype(INT32 if is_small else INT64)
    old, new, step, unit = map(at.like, (axis.old, axis.new, scale.old, scale.new))
    # The coordinate is `halves / (2 * unit)`.
    halves = (at * 2 if transform == "asymmetric" else at * 2 + 1) * step
    if transform == "half_pixel_symmetric":
        halves += (old - 1) * unit - new * step
    elif transform in ("half_pixel", "pytorch_half_pixel"):
        halves -= unit
    if transform == "pytorch_half_pixel":
        halves = (new > 1).select(halves, 0)
    # No coordinate is below -1, and division only rounds down what isn't negative.
    unit = unit.maximum(1) * 2
    whole = (halves + unit) / unit - 1
    return _Place(whole.astype(INT32), halves - whole * unit, unit)


def _coordinate(axis: _Axis, transform: str, at: Scalar) -> Scalar:
    old, new = at.like(axis.old), at.like(axis.new)
    if transform == "tf_crop_and_resize":
        start, end = axis.start[()], axis.end[()]
        spread = start * (old - 1) + at * (end - start) * (old - 1) / (new - 1)
        return (new > 1).select(spread, (start + end) * 0.5 * (old - 1))
    scale = axis.real_scale()
    if transform == "asymmetric":
        return at / scale
    if transform == "tf_half_pixel_for_nn":
        return (at + 0.5) / scale
    centered = (at + 0.5) / scale - 0.5
    if transform == "half_pixel_symmetric":
        return old / 2 * (1 - new / (scale * old)) + centered
    return (new > 1).select(centered, 0) if transform == "pytorch_half_pixel" else centered


def _nearest(node: Node, x: Tensor, axis: _Axis, transform: str) -> Tensor:
    roundings = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    rounding = node.choice("nearest_mode", *roundings) if node.opset >= 11 else "floor"
    scale = axis.scale
    if (transform, rounding) == ("asymmetric", "floor") and isinstance(scale, _Ratio):
        count = exact_quotient(scale.new, scale.old)
        if isinstance(count, int) and axis.new == axis.old * count:
            spread = arrays.unsqueeze(x, axis.number + 1)
            copies = arrays.expand(spread, arrays.replaced(spread.shape, axis.number + 1, count))
            return arrays.reshape(copies, arrays.replaced(x.shape, axis.number, axis.new))

    def source(position: Scalar) -> Scalar:
        whole, rest, unit = _locate(axis, transform, position)
        past_half, slack = rest * 2 - unit, 2 * _TIE if is_float(rest.dtype) else 0
        goes_up = {
            "round_prefer_floor": past_half > slack,
            "round_prefer_ceil": past_half >= -slack,
            "ceil": rest > 0,
        }.get(rounding)
        if node.opset < 11:
            goes_up = (rest > 0) & (axis.real_scale() < 1)
        chosen = whole if goes_up is None else goes_up.select(whole + 1, whole)
        return chosen.clamp(0, axis.old - 1)

    return passes.permuted(x, node.builder.tabulate([axis.new], source), axis.number)


def cubic_weight(distance: Scalar, a: float) -> Scalar:
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return (distance <= 1).select(near, (distance < 2).select(far, 0))


def _reach(axis: _Axis, radius: int) -> Size:
    """How many old elements on each side of a point an antialiasing filter covers."""
    scale, host = axis.scale, axis.start.builder.host
    if isinstance(scale, Tensor):
        return real_to_size((radius / scale.minimum(1)).ceil())[0]
    return host.maximum(ceildiv(radius * scale.old, host.maximum(scale.new, 1)), radius)


def _interpolate(node: Node, x: Tensor, axis: _Axis, transform: str, is_cubic: bool) -> Tensor:
    builder, radius = node.builder, 2 if is_cubic else 1
    is_filtered, is_cut = node.flag("antialias"), node.flag("exclude_outside")
    reach = _reach(axis, radius) if is_filtered else radius

    def source(tap: Scalar, position: Scalar) -> Scalar:
        whole = _locate(axis, transform, position).whole
        return (whole + (tap + 1 - reach).astype(INT32)).clamp(0, axis.old - 1)

    def weigh(tap: Scalar, position: Scalar) -> Scalar:
        place, offset = _locate(axis, transform, position), (tap + 1 - reach).astype(INT32)
        distance = abs(offset.astype(FLOAT32) - place.fraction)
        if is_filtered:
            distance *= axis.real_scale().minimum(1)
        if is_cubic:
            weight = cubic_weight(distance, node.float("cubic_coeff_a"))
        else:
            weight = (1 - distance).maximum(0)
        at = place.whole + offset
        return ((at >= 0) & (at < axis.old)).select(weight, 0) if is_cut else weight

    sources, weights = (builder.tabulate([2 * reach, axis.new], f) for f in (source, weigh))
    if is_filtered or is_cut:
        weights = weights / reducing.reduce(reducing.SUM, weights, [0])
    weights = weights.astype(x.dtype)

    def accumulate(total: Scalar, weight: Scalar, source: Scalar) -> Scalar:
        element = x[arrays.replaced(builder.index(x.rank), axis.number, source)]
        return total + weight.equals(0).select(0, weight * element)

    loops = dims(x.rank + 1)
    tables = [table.at(loops[-1], loops[axis.number]) for table in (weights, sources)]
    shape = arrays.replaced(x.shape, axis.number, axis.new)
    return builder.reduce(shape, [2 * reach], tables, 0, x.dtype, accumulate)


def _lies_outside(axis: _Axis, position: Scalar) -> Scalar:
    whole, rest, _ = _locate(axis, "tf_crop_and_resize", position)
    return (whole < 0) | ((rest > 0).select(whole + 1, whole) >= axis.old)


def _turn(axis: _Axis) -> tuple[bool, int]:
    """The innermost axis can't be read in whole rows, so it goes when the tensor is smallest."""
    is_fitted = isinstance(axis.new, int) and not isinstance(axis.old, int)
    shrinks = is_fitted or estimate(axis.new) < estimate(axis.old)
    if isinstance(axis.scale, Tensor) and axis.scale.constant is not None:
        shrinks = bool(axis.scale.constant < 1)
    return not shrinks, axis.number if shrinks else -axis.number


@OPERATORS.define("Resize", since=11, widen=True)
def resize(
    node: Node,
    x: Tensor,
    region: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
) -> Tensor:
    numbers = arrays.distinct_axes(node.ints("axes", range(x.rank)), x.rank)
    mode = node.choice("mode", "nearest", "linear", "cubic")
    transform = node.choice("coordinate_transformation_mode", *_TRANSFORMS)
    transform = transform if node.opset >= 11 else "asymmetric"
    is_cropped, count = transform == "tf_crop_and_resize", len(numbers)
    if region is None or not is_cropped:
        region = node.builder.constant([0] * count + [1] * count, FLOAT32)
    arrays.require_shape(region, [2 * count], "roi")
    changes = _sizes_and_scales(node, [x.shape[number] for number in numbers], scales, sizes)
    result = x if is_float(x.dtype) or mode == "nearest" else x.astype(FLOAT32)
    axes = []
    for place, (number, (new, scale)) in enumerate(zip(numbers, changes, strict=True)):
        start, end = (arrays.row(region, at).astype(FLOAT32) for at in (place, place + count))
        axes.append(_Axis(number, x.shape[number], new, scale, start, end))
    for axis in sorted(axes, key=_turn):
        if axis.scale == _Ratio(1, 1) and not is_cropped:
            continue
        arrays.require_readable(x, [axis.number], axis.new)
        if mode == "nearest":
            result = _nearest(node, result, axis, transform)
        else:
            result = _interpolate(node, result, axis, transform, mode == "cubic")
    for axis in axes if is_cropped else ():
        outside = node.builder.tabulate([axis.new], partial(_lies_outside, axis))
        outside = arrays.along(outside, axis.number, x.rank)
        result = outside.select(node.float("extrapolation_value"), result)
    if result.dtype != x.dtype:
        result = result.round().clamp(*extremes(x.dtype)).astype(x.dtype)
    return result


@OPERATORS.define("Resize", "Upsample", widen=True)
def upsample(node: Node, x: Tensor, scales: Tensor | None = None) -> Tensor:
    if scales is None:
        scales = node.builder.constant(node.floats("scales"), FLOAT32)
    return resize(node, x, None, scales)
