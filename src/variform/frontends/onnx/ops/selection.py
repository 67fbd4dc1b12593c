"""Operators that pick and order elements by their values."""

import numpy as np

from variform.builder import Scalar, Tensor, arrays, control, reducing, sequential
from variform.builder.control import Step
from variform.builder.dtypes import BOOL, INT32, INT64, extremes, is_float
from variform.builder.reducing import MAXIMUM
from variform.builder.sequential import permuted, sorted_positions, true_positions
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.reductions import position_of_extreme
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import Size, product

OPERATORS = OperatorTable()


def _ordinal(x: Scalar) -> Scalar:
    """An integer that orders as a number does. Zeros are equal, and NaN is greatest."""
    if not is_float(x.dtype):
        return x
    bits = x.bitcast(np.dtype(f"i{x.dtype.itemsize}"))
    greatest = extremes(bits.dtype)[1]
    return x.is_nan().select(greatest, (bits < 0).select(-(bits & int(greatest)), bits))


@OPERATORS.define("TopK")
def top_k(node: Node, x: Tensor, k: Tensor | None = None) -> list[Tensor]:
    axis = x.axis(node.int("axis"))
    count = node.int("k") if k is None else k.size()
    node.host.require_at_least(count, 0, "k is negative")
    node.host.require_at_least(x.shape[axis], count, f"k is greater than the size of axis {axis}")

    keys = arrays.move_axis(x.widened().map(_ordinal), axis, -1)
    order = sequential.greatest_positions(keys if node.flag("largest", True) else ~keys, count)
    order = arrays.move_axis(order, -1, axis)
    return [sequential.picked(x, order, axis), order.astype(INT64)]


@OPERATORS.define("NonZero")
def non_zero(node: Node, x: Tensor) -> Tensor:
    offsets = true_positions(arrays.flatten(x.astype(BOOL)))

    def coordinate(axis: Scalar, number: Scalar) -> Scalar:
        return arrays.choose(axis, arrays.position_of(offsets[number].as_index(), x.shape))

    return node.builder.generate([x.rank, *offsets.shape], coordinate)


@OPERATORS.define("Compress")
def compress(node: Node, x: Tensor, condition: Tensor) -> Tensor:
    arrays.require_rank(condition, "the condition", 1)
    source = x if node.has("axis") else arrays.flatten(x)
    return arrays.take(source, true_positions(condition), node.int("axis", 0))


@OPERATORS.define("Unique")
def unique(node: Node, x: Tensor) -> list[Tensor]:
    source = x if node.has("axis") else arrays.flatten(x)
    axis, builder = source.axis(node.int("axis", 0)), node.builder
    size, width = source.shape[axis], product(arrays.replaced(source.shape, axis))
    keys = source.widened_as_stored().map(_ordinal)
    rows = arrays.reshape(arrays.move_axis(keys, axis, 0), [size, width])

    def precedes(a: list[Scalar], b: list[Scalar]) -> Scalar:
        def compare(column: Scalar, is_less: Scalar, is_decided: Scalar) -> list[Scalar]:
            first, second = rows[[*a, column]], rows[[*b, column]]
            below, above = first < second, second < first
            return [is_decided.select(is_less, below), is_decided | below | above]

        no = builder.body.number(False, BOOL)
        return builder.body.loop(0, width, [no, no], compare)[0]

    def ascending(keys: Tensor) -> Tensor:
        return sequential.greatest_positions(-keys, keys.shape[0])

    order = sorted_positions(builder.empty([size], BOOL), 0, precedes)
    is_new = builder.generate(
        [size], lambda i: i.equals(0) | precedes([order[(i - 1).maximum(0)]], [order[i]])
    )
    starts = true_positions(is_new)
    firsts = permuted(order, starts)
    inverse = permuted(
        sequential.scan(Scalar.__add__, is_new.astype(INT32), 0) - 1, ascending(order)
    )
    counts = arrays.pad(starts, [-1], [1], size) - starts
    if not node.flag("sorted"):
        by_appearance = ascending(firsts)
        firsts, counts = permuted(firsts, by_appearance), permuted(counts, by_appearance)
        inverse = permuted(ascending(by_appearance), inverse)
    return [
        permuted(source, firsts, axis),
        *(each.astype(INT64) for each in (firsts, inverse, counts)),
    ]


def _overlap(first: list[Scalar], second: list[Scalar], is_centered: bool) -> Scalar:
    """The intersection of two boxes over their union."""

    def spans(box: list[Scalar]) -> list[tuple[Scalar, Scalar]]:
        pairs = ((box[0], box[2]), (box[1], box[3]))
        if is_centered:
            return [(center - size / 2, center + size / 2) for center, size in pairs]
        return [(a.minimum(b), a.maximum(b)) for a, b in pairs]

    def area(box: list[tuple[Scalar, Scalar]]) -> Scalar:
        height, width = ((high - low).maximum(0) for low, high in box)
        return height * width

    a, b = spans(first), spans(second)
    shared = area([(p[0].maximum(q[0]), p[1].minimum(q[1])) for p, q in zip(a, b, strict=True)])
    return shared / (area(a) + area(b) - shared)


@OPERATORS.define("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    most_overlap: Tensor | None = None,
    least_score: Tensor | None = None,
) -> Tensor:
    """Each pass picks the best box that is left, for every class at once."""
    builder, host = node.builder, node.host
    arrays.require_rank(scores, "the scores", 3)
    batches, classes, count = scores.shape
    arrays.require_shape(boxes, [batches, count, 4], "the boxes")
    zero = builder.constant(0, scores.dtype)
    overlap_limit = arrays.reshape(zero if most_overlap is None else most_overlap, [])
    is_left = ~scores.is_nan() if least_score is None else scores > arrays.reshape(least_score, [])

    def pick(_: Size, is_left: Tensor) -> Step:
        lowest = np.finfo(scores.dtype).min
        best = position_of_extreme(MAXIMUM, is_left.select(scores.maximum(lowest), -np.inf), 2)

        def stays(is_left: Scalar, best: Scalar, limit: Scalar) -> Scalar:
            batch, _, box = builder.index(3)
            own, other = ([boxes[[batch, b, part]] for part in range(4)] for b in (box, best))
            overlaps = _overlap(own, other, node.flag("center_point_box")) > limit
            return is_left & ~overlaps & box.differs(best.as_index())

        picked = reducing.reduce(MAXIMUM, is_left, [2]).select(best, -1)
        is_left = is_left.map(stays, best, overlap_limit)
        goes_on = reducing.reduce(MAXIMUM, is_left, range(3)).holds()
        return Step([is_left], [arrays.squeeze(picked, 2)], goes_on)

    passes = host.clamp(0 if most is None else most.size(), 0, count)
    if host.same(passes, 0):
        return builder.full([0, 3], 0, INT64)
    _, (picks,) = control.loop(builder, passes, [is_left], pick)
    picks = arrays.move_axis(picks, 0, 2)
    offsets = true_positions(arrays.flatten(picks >= 0))

    def entry(number: Scalar, part: Scalar) -> Scalar:
        place = arrays.position_of(offsets[number].as_index(), [batches, classes, picks.shape[2]])
        return arrays.choose(part, [*place[:2], picks[place].as_index()])

    return builder.generate([*offsets.shape, 3], entry)
