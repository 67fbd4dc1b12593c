"""NonMaxSuppression: the best boxes of each class that don't overlap a better one."""

from typing import NamedTuple

import numpy as np

from variform.builder import Scalar, Tensor, arrays, control, passes, reducing, sequential
from variform.builder.control import Step
from variform.builder.dtypes import BOOL, INT32, INT64, extremes
from variform.builder.procedures import Procedure, either_form, procedure
from variform.builder.reducing import MAXIMUM
from variform.builder.sorting import SortedList, ordinal
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.reductions import position_of_extreme
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import Size

OPERATORS = OperatorTable()

# A box is compared with so many of those that were kept before it looks whether one beats it.
_BLOCK = 64


class _Problem(NamedTuple):
    boxes: Tensor
    scores: Tensor
    least_score: Tensor | None
    most: Size
    most_overlap: Tensor
    is_centered: bool

    def corners(self, batch: Scalar, number: Scalar) -> list[Scalar]:
        """A box's two lowest coordinates, its two highest, and its area."""
        box = [self.boxes[[batch, number, part]] for part in range(4)]
        pairs = (box[0], box[2]), (box[1], box[3])
        if self.is_centered:
            spans = [(center - size / 2, center + size / 2) for center, size in pairs]
        else:
            spans = [(a.minimum(b), a.maximum(b)) for a, b in pairs]
        (top, bottom), (left, right) = spans
        return [top, left, bottom, right, (bottom - top).maximum(0) * (right - left).maximum(0)]


def _is_candidate(score: Scalar, least: Scalar | None = None) -> Scalar:
    return ~score.is_nan() if least is None else score > least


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
    builder, host = node.builder, node.host
    arrays.require_rank(scores, "the scores", 3)
    batches, _, count = scores.shape
    arrays.require_shape(boxes, [batches, count, 4], "the boxes")
    most_kept = host.clamp(0 if most is None else most.size(), 0, count)
    if host.same(most_kept, 0) or 0 in scores.shape:
        return builder.full([0, 3], 0, INT64)

    zero = builder.constant(0, scores.dtype)
    problem = _Problem(
        boxes,
        scores,
        None if least_score is None else arrays.reshape(least_score, []),
        most_kept,
        arrays.reshape(zero if most_overlap is None else most_overlap, []),
        node.flag("center_point_box"),
    )
    return either_form(scores, lambda: [_in_order(problem)], lambda: [_in_passes(problem)])[0]


def _in_order(problem: _Problem) -> Tensor:
    """Each class tries its candidates, best first. The best few are often enough, so it sorts
    the others only once those have run out."""
    _, scores, least_score, most, *_ = problem
    builder, (batches, classes, count) = scores.builder, scores.shape
    with procedure(builder, batches * classes) as p:
        batch, kind = arrays.position_of(p.row, [batches, classes])
        kept = _Kept(p, problem, batch)
        best = SortedList(p, count, dtype := INT64 if scores.dtype.itemsize == 8 else INT32)
        size, least = p.index(count), p.variable(p.body.number(int(extremes(dtype)[0]), dtype))
        threshold, lowest = None if least_score is None else least_score[()], least.value

        def is_candidate(box: Scalar) -> Scalar:
            return _is_candidate(scores[[batch, kind, box]], threshold)

        def key_at(box: Scalar) -> Scalar:
            return sequential.signed_key(ordinal(scores[[batch, kind, box]]))

        def key_of_candidate(box: Scalar) -> Scalar:
            return is_candidate(box).select(key_at(box), lowest)

        none, few = p.body.number(0, INT32), p.index(most) * 2 + _BLOCK
        total = p.reduce(0, size, none, Scalar.__add__, lambda i: is_candidate(i).astype(INT32))
        with p.when(few * 8 <= total.as_index()):
            least.value = best.least_worth_taking(key_of_candidate, size, few)
        tried = p.variable(0)
        with p.repeat_while(lambda: (tried.value < total.as_index()) & (kept.count.value < most)):
            best.take(key_at, size, lambda box: is_candidate(box) & (key_at(box) >= least.value))
            with p.repeat_while(
                lambda: (tried.value < best.length.value) & (kept.count.value < most)
            ):
                kept.offer(best.position(tried.value))
                tried.value += 1
            least.value = lowest
        counts = p.output([batches * classes], INT32)
        counts[p.row] = kept.count.value
    return _listed(*p.results, batches=batches, classes=classes)


class _Kept:
    """The boxes that one class has kept. Their positions are the procedure's first result."""

    def __init__(self, p: Procedure, problem: _Problem, batch: Scalar) -> None:
        batches, classes, _ = problem.scores.shape
        self._p, self._problem, self._batch = p, problem, batch
        self._corners = p.scratch([5, problem.most], problem.boxes.dtype)
        self._picks = p.output([batches * classes, problem.most], INT32)
        self.count = p.variable(0)

    def offer(self, box: Scalar) -> None:
        p, count, limit = self._p, self.count.value, self._problem.most_overlap[()]
        own = self._problem.corners(self._batch, box)

        def overlaps(at: Scalar) -> Scalar:
            return _overlap(own, [self._corners[part, at] for part in range(5)]) > limit

        checked, is_beaten = p.variable(0), p.variable(no := p.body.number(False, BOOL))
        with p.repeat_while(lambda: (checked.value < count) & ~is_beaten.value):
            stop = (checked.value + _BLOCK).minimum(count)
            is_beaten.value = p.reduce(checked.value, stop, no, Scalar.__or__, overlaps)
            checked.value = stop
        with p.when(~is_beaten.value):
            for part in range(5):
                self._corners[part, count] = own[part]
            self._picks[p.row, count] = box
            self.count.value += 1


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
    _, scores, least_score, most, most_overlap, _ = problem
    builder, (batches, classes, _) = scores.builder, scores.shape

    def pick(_: Size, is_left: Tensor) -> Step:
        lowest = np.finfo(scores.dtype).min
        best = position_of_extreme(MAXIMUM, is_left.select(scores.maximum(lowest), -np.inf), 2)

        def stays(is_left: Scalar, best: Scalar, limit: Scalar) -> Scalar:
            batch, _, box = builder.index(3)
            own, other = (problem.corners(batch, each) for each in (box, best))
            return is_left & ~(_overlap(own, other) > limit) & box.differs(best.as_index())

        picked = reducing.reduce(MAXIMUM, is_left, [2]).select(best, -1)
        is_left = is_left.map(stays, best, most_overlap)
        goes_on = reducing.reduce(MAXIMUM, is_left, range(3)).holds()
        return Step([is_left], [arrays.squeeze(picked, 2)], goes_on)

    is_candidate = scores.map(_is_candidate, *([] if least_score is None else [least_score]))
    _, (picks,) = control.loop(builder, most, [is_candidate], pick)
    picks = arrays.move_axis(picks, 0, 2)
    offsets = passes.true_positions(arrays.flatten(picks >= 0))

    def entry(number: Scalar, part: Scalar) -> Scalar:
        place = arrays.position_of(offsets[number].as_index(), [batches, classes, picks.shape[2]])
        return arrays.choose(part, [*place[:2], picks[place].as_index()])

    return builder.generate([*offsets.shape, 3], entry)
