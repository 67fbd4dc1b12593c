"""The sliding windows of convolutions and pools."""

from collections.abc import Sequence
from typing import NamedTuple

from variform.builder import Scalar, Tensor, arrays, reducing
from variform.builder.host import shape_text
from variform.builder.scalars import Number
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.ir.affine import dims
from variform.ir.expressions import Size, ceildiv


class Window(NamedTuple):
    """How a window slides along one axis of `size` elements, to so many `places`."""

    size: Size
    taps: Size
    stride: int
    dilation: int
    before: Size
    after: Size
    places: Size
    # How far the last window reaches past the padding, when the count is rounded up.
    overhang: Size = 0

    def position(self, place: Size, tap: Size) -> Size:
        """Where a tap lies on the padded axis."""
        return place * self.stride + tap * self.dilation


def per_axis(node: Node, name: str, default: int, length: int, least: int = 1) -> list[int]:
    numbers = node.ints(name, []) or [default] * length
    if len(numbers) != length or min(numbers, default=least) < least:
        raise CompileError(f"{name} {numbers} must be {length} numbers of at least {least}")
    return numbers


def padding_mode(node: Node) -> str:
    if not node.string("auto_pad", "NOTSET"):
        return "NOTSET"
    return node.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


def split_padding(padding: Size, mode: str) -> tuple[Size, Size]:
    less = padding // 2
    return (less, padding - less) if mode == "SAME_UPPER" else (padding - less, less)


def sliding_windows(
    node: Node, sizes: Sequence[Size], kernel: Sequence[Size], least: int = 1
) -> list[Window]:
    """`least` is the least size that an axis may have before it is padded."""
    rank, host, mode = len(sizes), node.host, padding_mode(node)
    if len(kernel) != rank or not rank:
        raise CompileError(
            f"a kernel of rank {len(kernel)} doesn't fit an input of rank {rank + 2}"
        )
    strides, dilations = (per_axis(node, name, 1, rank) for name in ("strides", "dilations"))
    pads = per_axis(node, "pads", 0, 2 * rank, 0) if mode == "NOTSET" else [0] * 2 * rank
    windows = []
    for axis, (size, taps, stride) in enumerate(zip(sizes, kernel, strides, strict=True)):
        host.require_at_least(size, least, f"axis {axis + 2} of the input is empty")
        host.require_at_least(taps, 1, "the kernel is empty")
        reach = (taps - 1) * dilations[axis] + 1
        before: Size = pads[axis]
        after: Size = pads[axis + rank]
        overhang: Size = 0
        if mode.startswith("SAME"):
            count = ceildiv(size, stride)
            before, after = split_padding(
                host.maximum((count - 1) * stride + reach - size, 0), mode
            )
        elif node.flag("ceil_mode") and mode == "NOTSET":
            count = ceildiv(size + before + after - reach, stride) + 1
            # A window that would start in the right padding is dropped.
            count = host.minimum(count, ceildiv(size + before, stride))
            overhang = host.maximum((count - 1) * stride + reach - size - before - after, 0)
        else:
            count = (size + before + after - reach) // stride + 1
        host.require_at_least(count, 1, f"the kernel is larger than axis {axis + 2} of the input")
        windows.append(Window(size, taps, stride, dilations[axis], before, after, count, overhang))
    return windows


def padded(
    x: Tensor, windows: Sequence[Window], fill: Tensor | Number, repeating: Sequence[int] = ()
) -> Tensor:
    """Pads the trailing axes, so that every tap of every window is in bounds."""
    leading: list[Size] = [0] * (x.rank - len(windows))
    before = [window.before for window in windows]
    after = [window.after + window.overhang for window in windows]
    return arrays.pad(x, [*leading, *before], [*leading, *after], fill, repeating)


def slide(x: Tensor, weights: Tensor, slides: Sequence[Window], groups: int) -> Tensor:
    """Convolves an input that is already padded."""
    batch, channels, *padded_sizes = x.shape
    features, depth, *kernel = weights.shape
    message = f"weights {shape_text(weights.shape)} don't fit {shape_text(x.shape[1:2])} channels"
    x.builder.host.require_equal(channels, depth * groups, f"{message} in {groups} groups")
    counts, rank = [window.places for window in slides], len(slides)
    feature_shape = [features] if groups == 1 else [groups, features // groups]
    if groups > 1:
        x = arrays.reshape(x, [batch, groups, depth, *padded_sizes])
        weights = arrays.reshape(weights, [*feature_shape, depth, *kernel])
    shape = [batch, *feature_shape, *counts]
    loops = dims(len(shape) + 1 + rank)
    image, *feature = loops[: -2 * rank - 1]
    places, (channel, *taps) = loops[-2 * rank - 1 : -rank - 1], loops[-rank - 1 :]
    positions = map(Window.position, slides, places, taps)
    result = reducing.contract(
        shape,
        [depth, *kernel],
        x.at(image, *feature[:-1], channel, *positions),
        weights.at(*feature, channel, *taps),
    )
    return arrays.reshape(result, [batch, features, *counts])


def group_count(node: Node) -> int:
    groups = node.int("group", 1)
    if groups < 1:
        raise CompileError(f"group {groups} must be positive")
    return groups


def convolve(node: Node, x: Tensor, weights: Tensor) -> Tensor:
    if any(node.ints("pads", [])):
        # Padding an axis that may be empty is slower, so that case gets a form of its own.
        for axis in range(2, x.rank):
            message = f"axis {axis} of the input is empty"
            exists = node.host.less(0, x.shape[axis])
            if not node.guess(exists, True, message, label=axis, is_doubtful=False):
                x = node.builder.full(arrays.replaced(x.shape, axis, 0), 0, x.dtype)
                return _convolve(node, x, weights, least=0)
    return _convolve(node, x, weights, least=1)


def _convolve(node: Node, x: Tensor, weights: Tensor, least: int) -> Tensor:
    slides = sliding_windows(node, x.shape[2:], weights.shape[2:], least)
    return slide(padded(x, slides, 0), weights, slides, group_count(node))


def overlap_add(blocks: Tensor, slides: Sequence[Window]) -> Tensor:
    """Adds [batch, channels, *taps, *places] into an image, each block where its window lies."""
    builder, front, rank = blocks.builder, blocks.shape[:2], len(slides)
    # Without dilation, a tap lands on pixels of one phase of the stride. Each phase sums its own.
    axes = [(each, each.stride if each.dilation == 1 else 1) for each in slides]
    steps = [step for _, step in axes]
    counts = [ceildiv(each.size + each.before % step, step) for each, step in axes]

    def accumulate(total: Scalar) -> Scalar:
        image, channel, *index = builder.index(2 + 3 * rank)
        tap, place = [], []
        lands = channel.equals(channel)
        for axis, (each, step) in enumerate(axes):
            phase, at, turn = index[axis::rank]
            distance = at + each.before // step - turn * each.dilation
            place.append((distance / (each.stride // step)).clamp(0, each.places - 1))
            lands &= distance.equals(place[-1] * (each.stride // step))
            tap.append(turn * step + phase)
            if each.taps % step != 0:
                lands &= tap[-1] < each.taps
                tap[-1] = tap[-1].minimum(each.taps - 1)
        return total + lands.select(blocks[[image, channel, *tap, *place]], 0)

    turns = [ceildiv(each.taps, step) for each, step in axes]
    phases = builder.reduce([*front, *steps, *counts], turns, [], 0, blocks.dtype, accumulate)
    order = [each for axis in range(2, 2 + rank) for each in (axis + rank, axis)]
    extents = [count * step for count, step in zip(counts, steps, strict=True)]
    result = arrays.reshape(arrays.transpose(phases, [0, 1, *order]), [*front, *extents])
    for axis, (each, step) in enumerate(axes, 2):
        result = arrays.narrow(result, axis, each.before % step, each.size)
    return result
