"""Convolutions, pools and resizing."""

from collections.abc import Callable, Sequence
from typing import Any

from variform.builder import Scalar, Tensor, arrays, passes
from variform.builder.dtypes import INT32, INT64
from variform.builder.reducing import SUM
from variform.frontends.onnx.ops.pooling import pool
from variform.frontends.onnx.ops.windows import sliding_windows
from variform.frontends.pytorch.aten.calls import AtenTable, Call
from variform.ir.expressions import Size, product

ATEN = AtenTable()

Numbers = Sequence[int] | int


def _per_axis(numbers: Numbers, rank: int) -> list[int]:
    """One number stands for every axis."""
    numbers = [numbers] if isinstance(numbers, int) else list(numbers)
    return numbers * rank if len(numbers) == 1 else numbers


def _spatial_rank(call: Call) -> int:
    """The 2 of `max_pool2d`."""
    return int(next(filter(str.isdecimal, call.name)))


def _batched(x: Tensor, rank: int) -> Tensor:
    return x if x.rank == rank + 2 else arrays.unsqueeze(x, 0)


def _unbatched(result: Tensor, x: Tensor) -> Tensor:
    return result if result.rank == x.rank else arrays.squeeze(result, 0)


@ATEN.define("convolution")
def convolution(
    call: Call,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    strides: Numbers,
    pads: Numbers,
    dilations: Numbers,
    is_transposed: bool,
    output_padding: Numbers,
    groups: int,
) -> Tensor:
    rank = weights.rank - 2
    options: dict[str, Any] = {
        "strides": _per_axis(strides, rank),
        "pads": _per_axis(pads, rank) * 2,
        "dilations": _per_axis(dilations, rank),
    }
    if is_transposed:
        options["output_padding"] = _per_axis(output_padding, rank)
    op_type = "ConvTranspose" if is_transposed else "Conv"
    return call.standard(op_type, x, weights, bias, group=groups, **options)


def _sliding(rank: int, kernel: Numbers, strides: Numbers, pads: Numbers) -> dict[str, Any]:
    return {
        "kernel_shape": _per_axis(kernel, rank),
        "strides": _per_axis(strides or kernel, rank),
        "pads": _per_axis(pads, rank) * 2,
    }


@ATEN.define("avg_pool2d", "avg_pool3d")
def average_pool(
    call: Call,
    x: Tensor,
    kernel: Numbers,
    strides: Numbers,
    pads: Numbers,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    rank = _spatial_rank(call)
    images, options = _batched(x, rank), _sliding(rank, kernel, strides, pads)
    options |= {"ceil_mode": ceil_mode, "count_include_pad": counts_padding}
    if divisor is None:
        return _unbatched(call.standard("AveragePool", images, **options), x)
    node = call.standard_node("AveragePool", **options)
    windows = sliding_windows(node, images.shape[2:], options["kernel_shape"])
    totals = pool(SUM, images.widened(), windows)
    averages = call.standard("Div", totals, call.cast(divisor, totals.dtype))
    return _unbatched(averages.astype(x.dtype), x)


@ATEN.define("max_pool2d_with_indices", "max_pool3d_with_indices")
def max_pool(
    call: Call,
    x: Tensor,
    kernel: Numbers,
    strides: Numbers,
    pads: Numbers,
    dilations: Numbers,
    ceil_mode: bool,
) -> list[Tensor]:
    rank = _spatial_rank(call)
    options = _sliding(rank, kernel, strides, pads)
    options |= {"dilations": _per_axis(dilations, rank), "ceil_mode": ceil_mode}
    peaks, offsets = call.standard_all("MaxPool", 2, _batched(x, rank), **options)
    # ONNX counts from the start of the tensor, and PyTorch from that of the channel.
    return [_unbatched(peaks, x), _unbatched(offsets % product(x.shape[-rank:]), x)]


def _over_bins(
    x: Tensor,
    axis: int,
    bins: Size,
    compute: Callable[[Scalar, Scalar, Callable[..., Any]], Scalar],
) -> Tensor:
    """`compute(start, end, place)` for each bin; `place` turns a position into an index of `x`."""
    size = x.shape[axis]
    x.builder.host.require_at_least(size, 1, f"axis {axis} is empty")

    def element(*index: Scalar) -> Scalar:
        start, end = index[axis] * size / bins, ((index[axis] + 1) * size + (bins - 1)) / bins
        return compute(start, end, lambda at: arrays.replaced(index, axis, at))

    return x.builder.generate(arrays.replaced(x.shape, axis, bins), element)


def _bin_means(x: Tensor, axis: int, bins: Size) -> Tensor:
    def mean(start: Scalar, end: Scalar, place: Callable[..., Any]) -> Scalar:
        zero = start.body.number(0, x.dtype)
        (total,) = start.body.loop(start, end, [zero], lambda at, total: [total + x[place(at)]])
        return total / (end - start).astype(x.dtype)

    return _over_bins(x, axis, bins, mean)


def _even_kernel(x: Tensor, shape: Sequence[Size]) -> list[int] | None:
    """The window of a plain pool that gives this shape, if there is one."""
    pairs = list(zip(x.shape[-len(shape) :], shape, strict=True))
    kernel = [n // m for n, m in pairs if isinstance(n, int) and isinstance(m, int) and not n % m]
    return kernel if len(kernel) == len(shape) else None


@ATEN.define("_adaptive_avg_pool2d", "_adaptive_avg_pool3d")
def adaptive_average_pool(call: Call, x: Tensor, shape: Sequence[Size]) -> Tensor:
    if kernel := _even_kernel(x, shape):
        return average_pool(call, x, kernel, kernel, 0, False, True, None)
    result = x.widened()
    for axis, bins in enumerate(shape, x.rank - len(shape)):
        result = _bin_means(result, axis, bins)
    return result.astype(x.dtype)


def _bin_peaks(x: Tensor, offsets: Tensor, axis: int, bins: Size) -> list[Tensor]:
    def best(start: Scalar, end: Scalar, place: Callable[..., Any]) -> Scalar:
        def compare(at: Scalar, best: Scalar) -> list[Scalar]:
            own = x[place(at)]
            return [((own > x[place(best)]) | own.is_nan()).select(at, best)]

        return start.body.loop(start, end, [start], compare)[0].astype(INT32)

    positions = _over_bins(x, axis, bins, best)
    return [passes.picked(each, positions, axis) for each in (x, offsets)]


@ATEN.define("adaptive_max_pool2d", "adaptive_max_pool3d")
def adaptive_max_pool(call: Call, x: Tensor, shape: Sequence[Size]) -> list[Tensor]:
    if kernel := _even_kernel(x, shape):
        return max_pool(call, x, kernel, kernel, 0, 1, False)
    first = x.rank - len(shape)
    offsets = call.builder.generate(
        x.shape, lambda *i: arrays.offset_of(i[first:], x.shape[first:]).astype(INT32)
    )
    for axis in reversed(range(first, x.rank)):
        x, offsets = _bin_peaks(x, offsets, axis, shape[axis - first])
    return [x, offsets.astype(INT64)]


_MODES = {
    "upsample_bicubic2d.vec": "cubic",
    "upsample_bilinear2d.vec": "linear",
    "upsample_linear1d.vec": "linear",
    "upsample_trilinear3d.vec": "linear",
}


def _resize(call: Call, x: Tensor, shape: Sequence[Size] | None, scales: Any, **how: Any) -> Tensor:
    """Only whole scales come here; the others are decomposed."""
    shape = shape or [size * int(scale) for size, scale in zip(x.shape[2:], scales, strict=True)]
    return call.standard("Resize", x, None, None, call.vector([*x.shape[:2], *shape]), **how)


@ATEN.define(*(f"upsample_nearest{rank}d.vec" for rank in (1, 2, 3)))
def repeat_pixels(call: Call, x: Tensor, shape: Sequence[Size] | None, scales: Any) -> Tensor:
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _resize(call, x, shape, scales, **how)


@ATEN.define(*_MODES)
def interpolate(
    call: Call, x: Tensor, shape: Sequence[Size] | None, aligns_corners: bool, scales: Any
) -> Tensor:
    transform = "align_corners" if aligns_corners else "half_pixel"
    how = {"coordinate_transformation_mode": transform, "mode": _MODES[call.name]}
    return _resize(call, x, shape, scales, **how)


@ATEN.define("_upsample_bilinear2d_aa.default", "_upsample_bicubic2d_aa.default")
def interpolate_smoothly(call: Call, x: Tensor, shape: Sequence[Size], *unused: Any) -> Tensor:
    how = {"antialias": 1, "exclude_outside": 1, "cubic_coeff_a": -0.5}
    return _resize(call, x, shape, None, mode="cubic" if "cubic" in call.name else "linear", **how)


@ATEN.define("grid_sampler_2d", "grid_sampler_3d")
def sample(call: Call, x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool) -> Tensor:
    return call.standard(
        "GridSample",
        x,
        grid,
        mode=("linear", "nearest", "cubic")[mode],
        padding_mode=("zeros", "border", "reflection")[padding],
        align_corners=aligned,
    )
