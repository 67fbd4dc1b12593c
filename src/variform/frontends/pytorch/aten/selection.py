"""Operators that order, find and count elements by their values."""

from typing import Any

from variform.builder import Scalar, Tensor, arrays, passes, reducing, sequential
from variform.builder.dtypes import BOOL, INT32, INT64
from variform.builder.host import LARGEST_SIZE
from variform.builder.reducing import MAXIMUM
from variform.frontends.pytorch.aten.calls import AtenTable, Call, like_rank, with_axis
from variform.ir.expressions import Size, product

ATEN = AtenTable()


@ATEN.define("topk")
def top_k(call: Call, x: Tensor, k: Size, axis: int, largest: bool, _: bool) -> list[Tensor]:
    keys = with_axis(x.astype(INT32) if x.dtype == BOOL else x)
    values, positions = call.standard_all(
        "TopK", 2, keys, call.vector([k]), axis=axis, largest=largest
    )
    return [like_rank(values.astype(x.dtype), x), like_rank(positions, x)]


@ATEN.define("sort.default")
def sort(call: Call, x: Tensor, dim: int, descending: bool) -> list[Tensor]:
    return top_k(call, x, with_axis(x).shape[dim], dim, descending, True)


@ATEN.define("sort.stable")
def stable_sort(call: Call, x: Tensor, stable: bool, dim: int, descending: bool) -> list[Tensor]:
    return sort(call, x, dim, descending)


@ATEN.define("nonzero")
def nonzero(call: Call, x: Tensor) -> Tensor:
    found = arrays.transpose(call.standard("NonZero", with_axis(x)), [1, 0])
    return found if x.rank else call.builder.full([found.shape[0], 0], 0, INT64)


@ATEN.define("nonzero_static")
def nonzero_static(call: Call, x: Tensor, size: Size, fill_value: int) -> Tensor:
    if 0 in x.shape:
        return call.builder.full([size, x.rank], fill_value, INT64)
    running = sequential.scan(Scalar.__add__, arrays.flatten(x.astype(BOOL).astype(INT32)), 0)
    offsets = passes.count_below(running - 1, size)

    def coordinate(number: Scalar, axis: Scalar) -> Scalar:
        offset = offsets[number].as_index()
        found = arrays.choose(axis, arrays.position_of(offset, x.shape)).astype(INT64)
        return (offset < product(x.shape)).select(found, fill_value)

    return call.builder.generate([size, x.rank], coordinate)


@ATEN.define("searchsorted.Tensor")
def search_sorted(
    call: Call,
    ascending: Tensor,
    x: Tensor,
    out_int32: bool,
    right: bool,
    side: str | None,
    sorter: Tensor | None,
) -> Tensor:
    ascending, size = ascending.astype(call.common), ascending.shape[-1]
    if sorter is not None:
        ascending = call.standard("GatherElements", ascending, sorter, axis=-1)
    arrays.require_readable(ascending, [-1], product(x.shape) if size != 0 else 0)

    def element(value: Scalar) -> Scalar:
        row, start = call.builder.index(ascending.rank - 1), call.builder.body.index(0)

        def is_early(at: Scalar) -> Scalar:
            bound = ascending[[*row, at.minimum(size - 1)]]
            return ~(bound > value if right or side == "right" else bound >= value)

        return passes.bisect(start, start.like(size), steps, is_early).astype(call.dtype)

    steps = call.host.log2_ceiling(size + 1)
    return x.astype(call.common).map(element)


def _runs(call: Call, x: Tensor, axis: int) -> list[Tensor]:
    """The first of each run of equal slices, the run of each slice, and the runs' lengths."""
    size = x.shape[axis]
    if size == 0:
        return [x, *[call.builder.full([0], 0, INT64)] * 2]

    def changes(own: Scalar) -> Scalar:
        index = call.builder.index(x.rank)
        before = x[arrays.replaced(index, axis, (index[axis] - 1).maximum(0))]
        return own.differs(before).astype(INT32)

    differs = reducing.reduce(MAXIMUM, x.map(changes), arrays.replaced(range(x.rank), axis), False)
    is_new = differs.map(lambda differs: (differs > 0) | call.builder.index(1)[0].equals(0))
    starts = sequential.true_positions(is_new)
    runs = sequential.scan(Scalar.__add__, is_new.astype(INT32), 0) - 1
    lengths = arrays.pad(starts, [-1], [1], size) - starts
    return [passes.permuted(x, starts, axis), runs.astype(INT64), lengths.astype(INT64)]


@ATEN.define("unique_consecutive")
def unique_consecutive(
    call: Call, x: Tensor, inverse: bool, counts: bool, axis: int | None
) -> list[Tensor]:
    if axis is not None and x.rank:
        return _runs(call, x, x.axis(axis))
    values, runs, lengths = _runs(call, arrays.flatten(x), 0)
    return [values, arrays.reshape(runs, x.shape), lengths]


@ATEN.define("_unique", "_unique2")
def unique(call: Call, x: Tensor, *wanted: Any) -> list[Tensor]:
    """Each NaN is a value of its own, where ONNX counts them as one."""
    ascending, order = sort(call, arrays.flatten(x), 0, False)
    values, runs, lengths = _runs(call, ascending, 0)
    inverse = passes.permuted(runs, sequential.inverse_permutation(order.astype(INT32)))
    return [values, arrays.reshape(inverse, x.shape), lengths][: call.node.output_count]


@ATEN.define("unique_dim")
def unique_slices(call: Call, x: Tensor, axis: int, *wanted: Any) -> list[Tensor]:
    values, _, inverse, counts = call.standard_all("Unique", 4, x, axis=axis)
    return [values, inverse, counts]


@ATEN.define("repeat_interleave.Tensor")
def repeat_positions(call: Call, counts: Tensor, output_size: Size | None) -> Tensor:
    counts = counts.astype(INT32)
    size = reducing.reduce(reducing.SUM, counts, [0]).size() if output_size is None else output_size
    ends = sequential.scan(Scalar.__add__, counts, 0)
    return passes.count_below(ends - 1, size).astype(call.dtype)


@ATEN.define("bincount")
def count_bins(call: Call, x: Tensor, weights: Tensor | None, least: Size) -> Tensor:
    x = x.astype(INT64).map(lambda i: arrays.checked_position(i, LARGEST_SIZE, False))
    size = call.host.maximum(reducing.reduce(MAXIMUM, x.astype(INT32), [0]).size() + 1, least)
    terms = arrays.expand(call.cast(1 if weights is None else weights), x.shape)
    zeros = call.builder.full([size], 0, call.dtype)
    return call.standard("ScatterElements", zeros, x, terms, reduction="add")
