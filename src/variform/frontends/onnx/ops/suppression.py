"""NonMaxSuppression: the best boxes of each class that don't overlap a better one."""

from typing import NamedTuple

import numpy as np

from variform.builder import Scalar, Tensor, arrays, control, passes, reducing, sequential
from variform.builder.control import Step
from variform.builder.dtypes import BOOL, INT32, INT64
from variform.builder.procedures import either_form, procedure
from variform.builder.reducing import MAXIMUM
from variform.builder.sorting import SortedList, ordinal
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.reductions import position_of_extreme
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import Size

OPERATORS = OperatorTable()

# So many scores, or boxes that were kept, are looked at at once.
_BLOCK = 64


class _Problem(NamedTuple):
    """`corners` has each box's two lowest coordinates, its two highest, and its area."""

    corners: Tensor
    scores: Tensor
    is_candidate: Tensor
    most: Size
    most_overlap: Tensor


def _corners(box: list[Scalar], is_centered: bool) -> list[Scalar]:
    pairs = (box[0], box[2]), (box[1], box[3])
    if is_centered:
        spans = [(center - size / 2, center + size / 2) for center, size in pairs]
    else:
        spans = [(a.minimum(b), a.maximum(b)) for a, b in pairs]
    (top, bottom), (left, right) = spans
    return [top, left, bottom, right, (bottom - top).maximum(0) * (right - left).maximum(0)]


def _overlap(a: list[Scalar], b: list[Scalar]) -> Scalar:
    """The intersection of two boxes over their union. It is NaN if either area is."""

    def shared(axis: int) -> Scalar:
        (low, other_low), (high, other_high) = ((a[at], b[at]) for at in (axis, axis + 2))
        start = (low < other_low).select(other_low, low)
        return ((high < other_high).select(high, other_high) - start).maximum(0)

    area = shared(0) * shared(1)
    return area / (a[4] + b[4] - area)


@OPERATORS.define("NonMaxSuppression")
def non_max_suppression(
    node: Node,
    boxes: Tensor,
    scores: Tensor,
    most: Tensor | None = None,
    most_overlap: Tensor | None = None,
    least_score: Tensor | None = None,
) -> Tensor:
    builder, host, is_centered = node.builder, node.host, node.flag("center_point_box")
    arrays.require_rank(scores, "the scores", 3)
    batches, _, count = scores.shape
    arrays.require_shape(boxes, [batches, count, 4], "the boxes")
    most_kept = host.clamp(0 if most is None else most.size(), 0, count)
    if host.same(most_kept, 0) or 0 in scores.shape:
        return builder.full([0, 3], 0, INT64)

    def corner(part: Scalar, batch: Scalar, box: Scalar) -> Scalar:
        return arrays.choose(
            part, _corners([boxes[[batch, box, n]] for n in range(4)], is_centered)
        )

    zero = builder.constant(0, scores.dtype)
    problem = _Problem(
        builder.tabulate([5, batches, count], corner),
        scores,
        ~scores.is_nan() if least_score is None else scores > arrays.reshape(least_score, []),
        most_kept,
        arrays.reshape(zero if most_overlap is None else most_overlap, []),
    )
    return either_form(scores, lambda: [_in_order(problem)], lambda: [_in_passes(problem)])[0]


def _in_order(problem: _Problem) -> Tensor:
    """Each class sorts its candidates, and tries them in turn against those that it has kept."""
    corners, scores, is_candidate, most, most_overlap = problem
    builder, (batches, classes, count) = scores.builder, scores.shape
    with procedure(builder, batches * classes) as p:
        best = SortedList(p, count, INT64 if scores.dtype.itemsize == 8 else INT32)
        kept_corners, kept = p.scratch([5, most], corners.dtype), p.variable(0)
        picks = p.output([batches * classes, most], INT32)
        counts = p.output([batches * classes], INT32)
        batch, kind = arrays.position_of(p.row, [batches, classes])
        no, limit = p.body.number(False, BOOL), most_overlap[()]
        with p.count(0, (p.index(count) + _BLOCK - 1) / _BLOCK) as block:
            start, stop = block * _BLOCK, ((block + 1) * _BLOCK).minimum(count)
            has_any = p.reduce(
                start, stop, no, Scalar.__or__, lambda i: is_candidate[[batch, kind, i]]
            )
            with p.when(has_any), p.count(start, stop) as box:
                key = sequential.signed_key(ordinal(scores[[batch, kind, box]]))
                best.append(key, box, is_candidate[[batch, kind, box]])
        best.sort()
        tried = p.variable(0)
        with p.repeat_while(lambda: (tried.value < best.length.value) & (kept.value < most)):
            box = best.position(tried.value)
            own = [corners[[part, batch, box]] for part in range(5)]

            def overlaps(at: Scalar) -> Scalar:
                return _overlap(own, [kept_corners[part, at] for part in range(5)]) > limit

            checked, is_beaten = p.variable(0), p.variable(no)
            with p.repeat_while(lambda: (checked.value < kept.value) & ~is_beaten.value):
                stop = (checked.value + _BLOCK).minimum(kept.value)
                is_beaten.value = p.reduce(checked.value, stop, no, Scalar.__or__, overlaps)
                checked.value = stop
            for part in range(5):
                kept_corners[part, kept.value] = own[part]
            picks[p.row, kept.value] = box
            kept.value += (~is_beaten.value).as_index()
            tried.value += 1
        counts[p.row] = kept.value
    return _listed(*p.results, batches=batches, classes=classes)


def _listed(picks: Tensor, counts: Tensor, *, batches: Size, classes: Size) -> Tensor:
    starts, total = sequential.offsets_of(counts)
    with procedure(picks.builder, batches * classes) as p:
        entries, place = p.output([total, 3], INT64), arrays.position_of(p.row, [batches, classes])
        with p.count(0, counts[p.row]) as at:
            for part, number in enumerate([*place, picks[[p.row, at]]]):
                entries[starts[p.row].as_index() + at, part] = number
    return p.results[0]


def _in_passes(problem: _Problem) -> Tensor:
    """Each pass picks the best box that is left, for every class at once."""
    corners, scores, is_candidate, most, most_overlap = problem
    builder, (batches, classes, _) = scores.builder, scores.shape

    def pick(_: Size, is_left: Tensor) -> Step:
        lowest = np.finfo(scores.dtype).min
        best = position_of_extreme(MAXIMUM, is_left.select(scores.maximum(lowest), -np.inf), 2)

        def stays(is_left: Scalar, best: Scalar, limit: Scalar) -> Scalar:
            batch, _, box = builder.index(3)
            own, other = ([corners[[part, batch, b]] for part in range(5)] for b in (box, best))
            return is_left & ~(_overlap(own, other) > limit) & box.differs(best.as_index())

        picked = reducing.reduce(MAXIMUM, is_left, [2]).select(best, -1)
        is_left = is_left.map(stays, best, most_overlap)
        goes_on = reducing.reduce(MAXIMUM, is_left, range(3)).holds()
        return Step([is_left], [arrays.squeeze(picked, 2)], goes_on)

    _, (picks,) = control.loop(builder, most, [is_candidate], pick)
    picks = arrays.move_axis(picks, 0, 2)
    offsets = passes.true_positions(arrays.flatten(picks >= 0))

    def entry(number: Scalar, part: Scalar) -> Scalar:
        place = arrays.position_of(offsets[number].as_index(), [batches, classes, picks.shape[2]])
        return arrays.choose(part, [*place[:2], picks[place].as_index()])

    return builder.generate([*offsets.shape, 3], entry)
