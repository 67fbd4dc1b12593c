"""Convolutions."""

from collections.abc import Sequence

from variform.builder import Scalar, Tensor, arrays, reducing
from variform.dialects.flow import PANEL
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops import windows
from variform.frontends.onnx.ops.windows import Window
from variform.frontends.onnx.table import OperatorTable
from variform.ir.affine import dims
from variform.ir.expressions import Size, ceildiv, estimate, product

OPERATORS = OperatorTable()

# With so many channels, a product outweighs adding its results into the image.
_DEEP_PRODUCT = 48


def add_bias(x: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return x
    arrays.require_shape(bias, x.shape[1:2], "the bias")
    loops = dims(x.rank)
    return x.builder.parallel(x.shape, [x.at(*loops), bias.at(loops[1])], Scalar.__add__)


@OPERATORS.define("Conv", widen=True)
def conv(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    return add_bias(windows.convolve(node, x, weights), bias)


def _transposed_windows(node: Node, sizes: Sequence[Size], kernel: Sequence[Size]) -> list[Window]:
    """The windows of the convolution that is being transposed: from the output to the input."""
    rank, mode = len(sizes), windows.padding_mode(node)
    strides, dilations = (windows.per_axis(node, n, 1, rank) for n in ("strides", "dilations"))
    extra = windows.per_axis(node, "output_padding", 0, rank, 0)
    pads = windows.per_axis(node, "pads", 0, 2 * rank, 0) if mode == "NOTSET" else [0] * 2 * rank
    wanted = node.ints("output_shape", [])[-rank:]
    found = []
    for axis, (size, taps, stride) in enumerate(zip(sizes, kernel, strides, strict=True)):
        node.host.require_at_least(size, 1, f"axis {axis + 2} of the input is empty")
        full = (size - 1) * stride + (taps - 1) * dilations[axis] + 1 + extra[axis]
        before: Size = pads[axis]
        result = full - before - pads[axis + rank]
        if wanted or mode.startswith("SAME"):
            result = wanted[axis] if wanted else size * stride
            before, _ = windows.split_padding(node.host.maximum(full - result, 0), mode)
        found.append(Window(result, taps, stride, dilations[axis], before, 0, size))
    return found


@OPERATORS.define("ConvTranspose", widen=True)
def conv_transpose(node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.rank < 3 or weights.rank != x.rank:
        raise CompileError(f"weights of rank {weights.rank} don't fit an input of rank {x.rank}")
    groups = windows.group_count(node)
    channels, group_features, *kernel = weights.shape
    arrays.require_shape(x, [x.shape[0], channels, *x.shape[2:]], "the input")
    axes = _transposed_windows(node, x.shape[2:], kernel)
    if groups == 1 and _suits_blocks(channels, group_features, axes):
        taps, places = ([f"{kind}{axis}" for axis in range(len(axes))] for kind in "tp")
        labels = ["n", "f", *taps, *places]
        blocks = reducing.einsum(x, ["n", "c", *places], weights, ["c", "f", *taps], labels)
        return add_bias(windows.overlap_add(blocks, axes), bias)
    return add_bias(_in_phases(x, weights, axes, groups), bias)


def _phase_dilation(axis: Window) -> int:
    """Without a stride there is one phase, and a dilation can stay one."""
    return axis.dilation if axis.stride == 1 else 1


def _phase_taps(axis: Window) -> Size:
    return ceildiv((axis.taps - 1) * axis.dilation + 1, axis.stride * _phase_dilation(axis))


def _suits_blocks(channels: Size, features: Size, axes: Sequence[Window]) -> bool:
    """Whether phases would mostly multiply zeros, or have too few features to fill a vector."""
    phases, taps = product(axis.stride for axis in axes), product(axis.taps for axis in axes)
    padded = phases * product(map(_phase_taps, axes))
    if not (isinstance(channels, int) and isinstance(features, int) and isinstance(taps, int)):
        return False
    is_wasteful = estimate(padded) > 1.5 * taps or features * estimate(phases) < PANEL
    return phases != 1 and channels >= _DEEP_PRODUCT and is_wasteful


def _in_phases(x: Tensor, weights: Tensor, axes: Sequence[Window], groups: int) -> Tensor:
    """Each phase of the stride is a plain convolution with the taps that land on it.

    The phases are computed as further features, and then interleaved.
    """
    builder, (channels, group_features) = x.builder, weights.shape[:2]
    rank, depth = len(axes), channels // groups
    steps, taps = list(map(_phase_dilation, axes)), list(map(_phase_taps, axes))

    def phase_weight(group: Scalar, *index: Scalar) -> Scalar:
        phases, (feature, channel, *backward) = index[:rank], index[rank:]
        exists, place = builder.body.index(0).equals(0), []
        for axis, step, count, phase, tap in zip(axes, steps, taps, phases, backward, strict=True):
            offset = (-tap + (count - 1)) * (step * axis.stride) + phase
            source = offset / axis.dilation
            exists &= (offset % axis.dilation).equals(0) & (source < axis.taps)
            place.append(source.minimum(axis.taps - 1))
        return exists.select(weights[[group * depth + channel, feature, *place]], 0)

    strides = [axis.stride for axis in axes]
    phased = builder.generate([groups, *strides, group_features, depth, *taps], phase_weight)
    phased = arrays.reshape(phased, [None, depth, *taps])
    slides = []
    for axis, step, count in zip(axes, steps, taps, strict=True):
        reached, lead = ceildiv(axis.size + axis.before, axis.stride), (count - 1) * step
        slides.append(Window(axis.places, count, 1, step, lead, reached - axis.places, reached))
    result = windows.slide(windows.padded(x, slides, 0), phased, slides, groups)
    front, places = [x.shape[0], groups * group_features], result.shape[2:]
    result = arrays.reshape(result, [x.shape[0], groups, *strides, group_features, *places])
    order = [axis for spatial in range(rank) for axis in (3 + rank + spatial, 2 + spatial)]
    result = arrays.transpose(result, [0, 1, 2 + rank, *order])
    result = arrays.reshape(
        result, [*front, *(n * s for n, s in zip(places, strides, strict=True))]
    )
    starts, sizes = [0, 0, *(axis.before for axis in axes)], [axis.size for axis in axes]
    return arrays.strided(result, starts, [*front, *sizes], [1] * x.rank)
