"""Taking tensors apart, joining them and padding them."""

from collections.abc import Sequence
from functools import partial, reduce

from variform.builder import Scalar, Tensor, arrays, control
from variform.builder.dtypes import INT64
from variform.builder.host import LARGEST_SIZE, HostSizes
from variform.dialects import arith
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import Size, ceildiv

OPERATORS = OperatorTable()


@OPERATORS.define("Concat")
def concat(node: Node, *parts: Tensor) -> Tensor:
    return arrays.concatenate(parts, node.int("axis"))


@OPERATORS.define("Split")
def split(node: Node, x: Tensor, sizes: Tensor | None = None) -> list[Tensor]:
    axis, count = x.axis(node.int("axis")), node.output_count
    parts: Sequence[Size] = node.ints("split", []) if sizes is None else sizes.sizes()
    if not parts:
        whole = x.shape[axis]
        each = ceildiv(whole, count)
        last = whole - each * (count - 1) if node.has("num_outputs") else each
        parts = [*[each] * (count - 1), last]
    if len(parts) != count:
        raise CompileError(f"has {len(parts)} sizes for {count} outputs")
    return arrays.split(x, axis, parts)


def _span(
    host: HostSizes, size: Size, start: Size, end: Size, step: Size
) -> tuple[Size, Size, Size]:
    """The first position, the count and the step of a Python slice."""
    start, end, step = (
        host.clamp(each, -LARGEST_SIZE - 1, LARGEST_SIZE) for each in (start, end, step)
    )
    start, end = (host.select(host.less(each, 0), each + size, each) for each in (start, end))
    stride = host.maximum(step, -step)
    host.require_at_least(stride, 1, "a step is 0")
    is_backward = host.less(step, 0)
    back = host.select(is_backward, 1, 0)
    start, end = host.clamp(start, 0, size - back), host.clamp(end, -back, size - back)
    distance = host.select(is_backward, start - end, end - start)
    return start, host.maximum(ceildiv(distance, host.maximum(stride, 1)), 0), step


@OPERATORS.define("Slice")
def slice_by_attributes(node: Node, x: Tensor) -> Tensor:
    starts = node.ints("starts")
    axes = node.ints("axes", range(len(starts)))
    return _slice(x, axes, starts, node.ints("ends"), [1] * len(starts))


@OPERATORS.define("Slice", since=10)
def slice_by_inputs(
    node: Node,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    firsts = starts.sizes()
    chosen = range(len(firsts)) if axes is None else axes.numbers("axes")
    strides = [1] * len(firsts) if steps is None else steps.sizes()
    return _slice(x, chosen, firsts, ends.sizes(), strides)


def _slice(
    x: Tensor,
    axes: Sequence[int],
    starts: Sequence[Size],
    ends: Sequence[Size],
    steps: Sequence[Size],
) -> Tensor:
    if not len(axes) == len(starts) == len(ends) == len(steps):
        raise CompileError("starts, ends, axes and steps differ in length")
    spans: list[tuple[Size, Size, Size]] = [(0, size, 1) for size in x.shape]
    for axis, *bounds in zip(arrays.distinct_axes(axes, x.rank), starts, ends, steps, strict=True):
        spans[axis] = _span(x.builder.host, x.shape[axis], *bounds)
    return arrays.strided(x, *zip(*spans, strict=True)) if spans else x


@OPERATORS.define("Pad")
def pad(
    node: Node,
    x: Tensor,
    pads: Tensor | None = None,
    value: Tensor | None = None,
    axes: Tensor | None = None,
) -> Tensor:
    amounts: Sequence[Size] = node.ints("pads") if pads is None else pads.sizes()
    chosen = range(x.rank) if axes is None else arrays.distinct_axes(axes.numbers("axes"), x.rank)
    if len(amounts) != 2 * len(chosen):
        raise CompileError(f"has {len(amounts)} pads for {len(chosen)} axes")
    before: list[Size] = [0] * x.rank
    after: list[Size] = [0] * x.rank
    for position, axis in enumerate(chosen):
        before[axis], after[axis] = amounts[position], amounts[position + len(chosen)]
    mode = node.choice("mode", "constant", "reflect", "edge", "wrap")
    if mode != "constant":
        return _pad_with_own_elements(*_crop(x, before, after), mode)
    if value is None or 0 in value.shape:
        value = node.builder.constant(node.float("value", 0), x.dtype)
    value = arrays.reshape(value, [])
    sizes = list(zip(before, x.shape, after, strict=True))
    if all(node.host.lowest(size) > 0 or low == high == 0 for low, size, high in sizes):
        return arrays.pad(x, before, after, value)
    # An axis that may be empty has no element to clamp a position to.
    background = arrays.expand(value, [sum(parts) for parts in sizes])
    x, before, _ = _crop(x, before, after)
    return arrays.insert(x, background, list(map(node.host.minimum, before, background.shape)))


def _crop(
    x: Tensor, before: list[Size], after: list[Size]
) -> tuple[Tensor, list[Size], list[Size]]:
    """Applies the negative pads, and gives the others."""
    host = x.builder.host
    front, back = ([host.maximum(-amount, 0) for amount in side] for side in (before, after))
    sizes = [
        host.maximum(n - low - high, 0) for n, low, high in zip(x.shape, front, back, strict=True)
    ]
    before, after = ([host.maximum(amount, 0) for amount in side] for side in (before, after))
    return arrays.strided(x, front, sizes, [1] * x.rank), before, after


def _wrapped(position: Scalar, period: Size) -> Scalar:
    length = position.like(period).maximum(1)
    return position - position.call(arith.FloorDivSIOp, length) * length


def _pad_with_own_elements(x: Tensor, before: list[Size], after: list[Size], mode: str) -> Tensor:
    host = x.builder.host
    axes = list(zip(before, x.shape, after, strict=True))
    for low, size, high in axes:
        exists = host.either(host.less(0, size), host.equal(low + high, 0))
        host.require(exists, f"can't pad an empty axis in mode {mode!r}")

    def source(may_repeat: bool, i: Scalar, low: Size, size: Size, high: Size) -> Scalar:
        if low == high == 0:
            return i
        if mode == "edge":
            return (i - low).clamp(0, size - 1)
        # In minimums, maximums and floor divisions, a kernel can tell the interior from the rest.
        at = i - low
        if mode == "wrap":
            return _wrapped(at, size)
        at, period = at.maximum(-at), 2 * size - 2
        if may_repeat and min(host.lowest(size - low), host.lowest(size - high)) < 1:
            at = _wrapped(at, period)
        return at.minimum(at.like(period).maximum(0) - at)

    def padded(may_repeat: bool) -> list[Tensor]:
        def element(*index: Scalar) -> Scalar:
            return x[[source(may_repeat, i, *axis) for i, axis in zip(index, axes, strict=True)]]

        return [x.builder.generate([sum(axis) for axis in axes], element)]

    if mode != "reflect" or all(isinstance(amount, int) for amount in (*before, *after)):
        return padded(True)[0]
    # Amounts that only a call gives seldom pass the whole axis, and then need no division.
    spare = reduce(host.minimum, (size - each for low, size, high in axes for each in (low, high)))
    is_mild = host.less(0, spare)
    return control.branch(x.builder, is_mild, partial(padded, False), partial(padded, True))[0]


@OPERATORS.define("Trilu")
def trilu(node: Node, x: Tensor, k: Tensor | None = None) -> Tensor:
    offset = node.builder.constant(0, INT64) if k is None else arrays.reshape(k, [])

    def element(value: Scalar, offset: Scalar) -> Scalar:
        *_, row, column = node.builder.index(x.rank)
        diagonal = (column - row).astype(INT64)
        return (diagonal >= offset if node.flag("upper") else diagonal <= offset).select(value, 0)

    return x.map(element, offset)


@OPERATORS.define("ReverseSequence")
def reverse_sequence(node: Node, x: Tensor, lengths: Tensor) -> Tensor:
    time, batch = x.axis(node.int("time_axis")), x.axis(node.int("batch_axis"))
    arrays.require_shape(lengths, [x.shape[batch]], "the sequence lengths")

    def element(*index: Scalar) -> Scalar:
        length = arrays.checked_position(lengths[index[batch]], x.shape[time] + 1, wraps=False)
        step = (index[time] < length).select(length - 1 - index[time], index[time])
        return x[arrays.replaced(index, time, step)]

    return x.builder.generate(x.shape, element)
