"""Pools."""

from collections.abc import Sequence
from math import prod

from variform.builder import Operand, Scalar, Tensor, arrays, dtypes, reducing
from variform.builder.dtypes import INT32, INT64
from variform.builder.host import LARGEST_SIZE
from variform.builder.reducing import MAXIMUM, SUM, Monoid
from variform.dialects import math
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.windows import Window, padded, sliding_windows
from variform.frontends.onnx.table import OperatorTable
from variform.ir.affine import dims
from variform.ir.expressions import product

OPERATORS = OperatorTable()


def _windows(node: Node, x: Tensor) -> list[Window]:
    return sliding_windows(node, x.shape[2:], node.ints("kernel_shape"))


def _taps(x: Tensor, windows: Sequence[Window]) -> Operand:
    """Reads a padded tensor, in the loops of a pool's result and then those of its window."""
    loops, leading = dims(x.rank + len(windows)), x.rank - len(windows)
    positions = map(Window.position, windows, loops[leading:], loops[x.rank :])
    return x.at(*loops[:leading], *positions)


def pool(monoid: Monoid, x: Tensor, windows: Sequence[Window]) -> Tensor:
    """Large windows that overlap are taken one axis at a time, so that they share their work.

    So are those with long strides, so that only the last pass skips along a line.
    """
    taps = [w.taps for w in windows if isinstance(w.taps, int) and w.stride == 1 and w.places != 1]
    overlap = len(taps) == len(windows) and prod(taps) > 2 * sum(taps)
    are_apart = len(windows) > 1 and all(w.stride > 2 and w.places != 1 for w in windows)
    if not overlap and not are_apart:
        return _pool_at_once(monoid, x, windows)
    for axis, window in enumerate(windows):
        whole = [Window(size, 1, 1, 1, 0, 0, size) for size in x.shape[-len(windows) :]]
        x = _pool_at_once(monoid, x, arrays.replaced(whole, axis, window))
    return x


def _reaches_edges(window: Window) -> bool:
    """Whether each window that takes in padding also takes in the element next to that."""
    margins = (window.taps - window.before, window.taps - window.after - window.overhang)
    return window.dilation == 1 and all(isinstance(n, int) and n > 0 for n in margins)


def _pool_at_once(monoid: Monoid, x: Tensor, windows: Sequence[Window]) -> Tensor:
    identity = monoid.identity(x.dtype)
    shape = [*x.shape[: -len(windows)], *(window.places for window in windows)]
    # A maximum may see a line twice, which spares it a test for the border.
    lines = enumerate(windows[:-1], x.rank - len(windows)) if monoid is MAXIMUM else ()
    repeating = [axis for axis, window in lines if _reaches_edges(window)]
    access = _taps(padded(x, windows, identity, repeating), windows)
    extent = [window.taps for window in windows]
    return x.builder.reduce(shape, extent, [access], identity, x.dtype, monoid.combine)


@OPERATORS.define("MaxPool", widen=True)
def max_pool(node: Node, x: Tensor) -> list[Tensor]:
    windows = _windows(node, x)
    peaks = pool(MAXIMUM, x, windows)
    return [peaks, _peak_positions(node, x, peaks, windows)] if node.wants(1) else [peaks]


def _peak_positions(node: Node, x: Tensor, peaks: Tensor, windows: Sequence[Window]) -> Tensor:
    """The offset in `x` of the first tap that holds each window's maximum."""
    builder, spatial = node.builder, x.shape[2:]
    offsets = builder.generate([product(spatial)], lambda i: i.astype(INT32))
    offsets = padded(arrays.reshape(offsets, [1, 1, *spatial]), windows, LARGEST_SIZE)

    def earliest(best: Scalar, element: Scalar, peak: Scalar, offset: Scalar) -> Scalar:
        return best.minimum((element.equals(peak) | element.is_nan()).select(offset, LARGEST_SIZE))

    inputs = [
        _taps(padded(x, windows, dtypes.extremes(x.dtype)[0]), windows),
        peaks.at(*dims(x.rank)),
        offsets.at(0, 0, *_taps(offsets, windows).indices[2:]),
    ]
    extent = [window.taps for window in windows]
    found = builder.reduce(peaks.shape, extent, inputs, LARGEST_SIZE, INT32, earliest)

    def in_whole(offset: Scalar) -> Scalar:
        image, channel = builder.index(2)
        within = offset.as_index()
        if node.flag("storage_order"):
            rest, within = within, within.like(0)
            for size in reversed(spatial):
                rest, within = rest / size, within * size + rest % size
        return ((image * x.shape[1] + channel) * product(spatial) + within).astype(INT64)

    return found.map(in_whole)


def _counting_padding(windows: Sequence[Window]) -> list[Window]:
    """The same windows, over axes that take in whatever `count_include_pad` counts.

    ONNX counts the overhang of `ceil_mode`. PyTorch doesn't, and exports its pools as they are,
    so those that it can write, the ones without dilation, keep its meaning.
    """
    counts_overhang = any(window.dilation > 1 for window in windows)
    counted = []
    for window in windows:
        inner = window.overhang if counts_overhang else 0
        size = window.before + window.size + window.after + inner
        counted.append(
            window._replace(size=size, before=0, after=0, overhang=window.overhang - inner)
        )
    return counted


@OPERATORS.define("AveragePool", widen=True)
def average_pool(node: Node, x: Tensor) -> Tensor:
    windows = _windows(node, x)
    counted = _counting_padding(windows) if node.flag("count_include_pad") else windows
    if all(window.before == window.after == window.overhang == 0 for window in counted):
        return pool(SUM, x, windows) / product(window.taps for window in windows)
    ones = node.builder.full([window.size for window in counted], 1, x.dtype)
    return pool(SUM, x, windows) / pool(SUM, ones, counted)


def _powered(x: Tensor, order: float) -> Tensor:
    return abs(x).call(math.PowFOp, order)


@OPERATORS.define("LpPool", widen=True)
def lp_pool(node: Node, x: Tensor) -> Tensor:
    order = node.int("p")
    return _powered(pool(SUM, _powered(x, order), _windows(node, x)), 1 / order)


@OPERATORS.define("GlobalAveragePool", widen=True)
def global_average_pool(node: Node, x: Tensor) -> Tensor:
    return reducing.mean(x, range(2, x.rank))


@OPERATORS.define("GlobalMaxPool", widen=True)
def global_max_pool(node: Node, x: Tensor) -> Tensor:
    return reducing.reduce(MAXIMUM, x, range(2, x.rank))


@OPERATORS.define("GlobalLpPool", widen=True)
def global_lp_pool(node: Node, x: Tensor) -> Tensor:
    order = node.int("p")
    return _powered(reducing.reduce(SUM, _powered(x, order), range(2, x.rank)), 1 / order)
