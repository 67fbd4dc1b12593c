"""Writing at positions that come from data."""

from collections.abc import Sequence

from variform.builder import Scalar, Tensor, arrays, passes, sequential
from variform.builder.dtypes import BOOL, INT32, INT64, is_float, widened
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.gathering import require_within, tuple_length
from variform.frontends.onnx.ops.windows import per_axis
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import Size, product

OPERATORS = OperatorTable()

_COMBINERS: dict[str, passes.Combine] = {
    "add": lambda old, new: old | new if old.dtype == BOOL else old + new,
    "mul": Scalar.__mul__,
    "max": Scalar.maximum,
    "min": Scalar.minimum,
}


def _scatter(node: Node, x: Tensor, axes: int, targets: Tensor, updates: Tensor) -> Tensor:
    """`targets` are offsets into the first `axes` axes of `x`."""
    targets = arrays.flatten(targets)
    row = product(x.shape[axes:])
    rows = arrays.reshape(x, [product(x.shape[:axes]), row])
    updates = arrays.reshape(updates, [*targets.shape, row])
    reduction = node.choice("reduction", "none", *_COMBINERS, "mean")
    if reduction != "mean":
        return arrays.reshape(
            sequential.scatter(rows, targets, updates, _COMBINERS.get(reduction)), x.shape
        )
    wide = widened(x.dtype) if is_float(x.dtype) else INT64
    totals = sequential.scatter(rows.astype(wide), targets, updates.astype(wide), Scalar.__add__)
    old, new = (node.builder.full([each.shape[0], 1], 1, wide) for each in (rows, updates))
    counts = sequential.scatter(old, targets, new, Scalar.__add__)
    if not is_float(wide):
        totals = (totals < 0).select(totals - counts + 1, totals)
    return arrays.reshape((totals / counts).astype(x.dtype), x.shape)


@OPERATORS.define("Scatter", "ScatterElements")
def scatter_elements(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    axis = x.axis(node.int("axis"))
    require_within(indices, x, axis)
    arrays.require_shape(updates, indices.shape, "updates")
    arrays.require_readable(x, [axis], product(indices.shape))

    def target(chosen: Scalar) -> Scalar:
        position = arrays.checked_position(chosen, x.shape[axis])
        place = arrays.replaced(node.builder.index(x.rank), axis, position)
        return arrays.offset_of(place, x.shape).astype(INT32)

    return _scatter(node, x, x.rank, indices.map(target), updates)


@OPERATORS.define("ScatterND")
def scatter_nd(node: Node, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    length, outer = tuple_length(indices, x.rank, updates.rank), indices.shape[:-1]
    arrays.require_shape(updates, [*outer, *x.shape[length:]], "updates")
    arrays.require_readable(x, range(length), product(outer))

    def target(*index: Scalar) -> Scalar:
        place = [arrays.checked_position(indices[[*index, a]], x.shape[a]) for a in range(length)]
        origin = node.builder.body.index(0)
        return arrays.offset_of([origin, *place], [1, *x.shape[:length]]).astype(INT32)

    return _scatter(node, x, length, node.builder.generate(outer, target), updates)


@OPERATORS.define("MaxUnpool")
def max_unpool(node: Node, x: Tensor, indices: Tensor, shape: Tensor | None = None) -> Tensor:
    kernel = node.ints("kernel_shape")
    rank = len(kernel)
    strides, pads = per_axis(node, "strides", 1, rank), per_axis(node, "pads", 0, 2 * rank, 0)
    axes = zip(x.shape[2:], kernel, strides, pads[:rank], pads[rank:], strict=True)
    sizes: Sequence[Size] = [
        *x.shape[:2],
        *((n - 1) * s + k - low - high for n, k, s, low, high in axes),
    ]
    sizes = sizes if shape is None else shape.sizes()
    arrays.require_shape(indices, x.shape, "the indices")
    targets = indices.map(lambda i: arrays.checked_position(i, product(sizes), False).astype(INT32))
    return _scatter(node, node.builder.full(sizes, 0, x.dtype), len(sizes), targets, x)


@OPERATORS.define("TensorScatter")
def tensor_scatter(
    node: Node, cache: Tensor, update: Tensor, starts: Tensor | None = None
) -> Tensor:
    axis = cache.axis(node.int("axis"))
    size, length = cache.shape[axis], update.shape[axis]
    arrays.require_shape(update, arrays.replaced(cache.shape, axis, length), "the update")
    node.host.require_at_least(size, length, "the update is longer than the cache")
    if starts is None:
        return arrays.insert(update, cache, [0] * cache.rank)
    arrays.require_shape(starts, cache.shape[:1], "write_indices")
    node.host.require_at_least(length, 1, "the update is empty")
    is_circular = node.choice("mode", "linear", "circular") == "circular"

    def element(old: Scalar) -> Scalar:
        index = node.builder.index(cache.rank)
        start = starts[index[0]]
        if is_circular:
            offset = (index[axis] + size - arrays.checked_position(start % size, size)) % size
        else:
            offset = index[axis] - arrays.checked_position(start, size - length + 1, False)
        new = update[arrays.replaced(index, axis, offset.clamp(0, length - 1))]
        return ((offset >= 0) & (offset < length)).select(new, old)

    return cache.map(element)
