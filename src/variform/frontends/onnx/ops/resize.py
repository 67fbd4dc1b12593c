"""Resizing, one axis at a time."""

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

from variform.errors import CompileError
from variform.frontends.onnx.builder import Scalar, Tensor, arrays, reducing, sequential
from variform.frontends.onnx.builder.dtypes import FLOAT32, INT32, extremes, is_float
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.creation import real_to_size
from variform.frontends.onnx.table import OperatorTable
from variform.ir.affine import dims
from variform.ir.expressions import Size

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


class _Axis(NamedTuple):
    """How one axis changes. `scale`, `start` and `end` are float32 scalars."""

    number: int
    old: Size
    new: Size
    scale: Tensor
    start: Tensor
    end: Tensor

    @property
    def fixed_scale(self) -> float | None:
        return None if self.scale.constant is None else float(self.scale.constant)


def _real(like: Tensor, size: Size) -> Tensor:
    return like.builder.generate([], lambda: like.builder.body.number(size, FLOAT32))


def _scaled_size(size: Size, scale: Tensor) -> Size:
    if scale.constant is not None and (ratio := Fraction(float(scale.constant))).denominator <= 256:
        return size * ratio.numerator // ratio.denominator
    return real_to_size((_real(scale, size) * scale).floor())[0]


def _sizes_and_scales(
    node: Node, x: Tensor, old: Sequence[Size], scales: Tensor | None, sizes: Tensor | None
) -> list[tuple[Size, Tensor]]:
    if scales is not None and 0 not in scales.shape:
        arrays.require_shape(scales, [len(old)], "scales")
        each = [arrays.row(scales, number) for number in range(len(old))]
        return [(_scaled_size(size, scale), scale) for size, scale in zip(old, each, strict=True)]
    if sizes is None:
        raise CompileError("needs scales or sizes")
    arrays.require_shape(sizes, [len(old)], "sizes")
    new = sizes.sizes()
    ratios = [
        _real(x, 1) if node.host.same(a, b) else _real(x, a) / _real(x, b)
        for a, b in zip(new, old, strict=True)
    ]
    policy = node.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    if policy == "stretch":
        return list(zip(new, ratios, strict=True))
    monoid = reducing.MINIMUM if policy == "not_larger" else reducing.MAXIMUM
    scale = reducing.reduce(monoid, arrays.stack(ratios, 0), [0], keep=False)
    return [(real_to_size((_real(x, size) * scale + 0.5).floor())[0], scale) for size in old]


def _coordinates(axis: _Axis, transform: str) -> Tensor:
    """Where on the old axis each new element lies."""

    def locate(at: Scalar, scale: Scalar, start: Scalar, end: Scalar) -> Scalar:
        old, new = at.like(axis.old), at.like(axis.new)
        if transform == "asymmetric":
            return at / scale
        if transform == "tf_half_pixel_for_nn":
            return (at + 0.5) / scale
        if transform == "align_corners":
            return (new > 1).select(at * (old - 1) / (new - 1), 0)
        if transform == "tf_crop_and_resize":
            spread = start * (old - 1) + at * (end - start) * (old - 1) / (new - 1)
            return (new > 1).select(spread, (start + end) * 0.5 * (old - 1))
        centered = (at + 0.5) / scale - 0.5
        if transform == "half_pixel_symmetric":
            return old / 2 * (1 - new / (scale * old)) + centered
        return (new > 1).select(centered, 0) if transform == "pytorch_half_pixel" else centered

    positions = axis.scale.builder.generate([axis.new], lambda i: i.astype(FLOAT32))
    return positions.map(locate, axis.scale, axis.start, axis.end)


def _nearest(node: Node, x: Tensor, axis: _Axis, transform: str) -> Tensor:
    roundings: dict[str, Callable[[Tensor], Tensor]] = {
        "round_prefer_floor": lambda at: (at - 0.5).ceil(),
        "round_prefer_ceil": lambda at: (at + 0.5).floor(),
        "floor": Tensor.floor,
        "ceil": Tensor.ceil,
    }
    rounding = node.choice("nearest_mode", *roundings) if node.opset >= 11 else "floor"
    scale = axis.fixed_scale
    if (
        (transform, rounding) == ("asymmetric", "floor")
        and scale
        and axis.new == axis.old * int(scale)
        and scale.is_integer()
    ):
        spread = arrays.unsqueeze(x, axis.number + 1)
        copies = arrays.expand(spread, arrays.replaced(spread.shape, axis.number + 1, int(scale)))
        return arrays.reshape(copies, arrays.replaced(x.shape, axis.number, axis.new))
    coordinates = _coordinates(axis, transform)
    rounded = roundings[rounding](coordinates)
    if node.opset < 11:
        rounded = (axis.scale < 1).select(coordinates.ceil(), rounded)
    return sequential.permuted(x, rounded.astype(INT32).clamp(0, axis.old - 1), axis.number)


def cubic_weight(distance: Scalar, a: float) -> Scalar:
    near = (distance * (a + 2) - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return (distance <= 1).select(near, (distance < 2).select(far, 0))


def _interpolate(node: Node, x: Tensor, axis: _Axis, transform: str, is_cubic: bool) -> Tensor:
    builder, radius = node.builder, 2 if is_cubic else 1
    is_filtered, is_cut = node.flag("antialias"), node.flag("exclude_outside")
    squeeze = axis.scale.minimum(1) if is_filtered else builder.constant(1, FLOAT32)
    (reach,) = real_to_size((radius / squeeze).ceil())
    coordinates = arrays.unsqueeze(_coordinates(axis, transform), 0)
    offsets = builder.generate([2 * reach, 1], lambda tap, _: (tap + 1 - reach).astype(FLOAT32))
    taps = coordinates.floor() + offsets

    def weigh(tap: Scalar, at: Scalar, squeeze: Scalar) -> Scalar:
        distance = abs(tap - at) * squeeze
        if is_cubic:
            weight = cubic_weight(distance, node.float("cubic_coeff_a"))
        else:
            weight = (1 - distance).maximum(0)
        return ((tap >= 0) & (tap < axis.old)).select(weight, 0) if is_cut else weight

    weights = taps.map(weigh, coordinates, squeeze)
    if is_filtered or is_cut:
        weights = weights / reducing.reduce(reducing.SUM, weights, [0])
    weights, sources = weights.astype(x.dtype), taps.astype(INT32).clamp(0, axis.old - 1)

    def accumulate(total: Scalar, weight: Scalar, source: Scalar) -> Scalar:
        element = x[arrays.replaced(builder.index(x.rank), axis.number, source)]
        return total + weight.equals(0).select(0, weight * element)

    loops = dims(x.rank + 1)
    tables = [table.at(loops[-1], loops[axis.number]) for table in (weights, sources)]
    shape = arrays.replaced(x.shape, axis.number, axis.new)
    return builder.reduce(shape, [2 * reach], tables, 0, x.dtype, accumulate)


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
    changes = _sizes_and_scales(node, x, [x.shape[number] for number in numbers], scales, sizes)
    result = x if is_float(x.dtype) or mode == "nearest" else x.astype(FLOAT32)
    axes = []
    for place, (number, (new, scale)) in enumerate(zip(numbers, changes, strict=True)):
        start, end = (arrays.row(region, at).astype(FLOAT32) for at in (place, place + count))
        axes.append(_Axis(number, x.shape[number], new, scale, start, end))
    # The innermost axis goes first, while the tensor is small: it can't be read in whole rows.
    for axis in sorted(axes, key=lambda axis: -axis.number):
        if axis.fixed_scale == 1 and not is_cropped:
            continue
        arrays.require_readable(x, [axis.number], axis.new)
        if mode == "nearest":
            result = _nearest(node, result, axis, transform)
        else:
            result = _interpolate(node, result, axis, transform, mode == "cubic")
    for axis in axes if is_cropped else ():
        at = arrays.along(_coordinates(axis, transform), axis.number, x.rank)
        result = ((at < 0) | (at > axis.old - 1)).select(node.float("extrapolation_value"), result)
    if result.dtype != x.dtype:
        result = result.round().clamp(*extremes(x.dtype)).astype(x.dtype)
    return result


@OPERATORS.define("Resize", "Upsample", widen=True)
def upsample(node: Node, x: Tensor, scales: Tensor | None = None) -> Tensor:
    if scales is None:
        scales = node.builder.constant(node.floats("scales"), FLOAT32)
    return resize(node, x, None, scales)
