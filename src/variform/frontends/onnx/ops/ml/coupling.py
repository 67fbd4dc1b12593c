"""Probabilities of classes from those of pairs: the second method of Wu, Lin and Weng (2004).

It minimizes p·Qp, one class at a time. libsvm stops well before that converges, so each row takes
just the steps that it takes there.
"""

from variform.builder import Scalar, Tensor, arrays, control, reducing
from variform.builder.control import Step
from variform.builder.dtypes import FLOAT32, INT32
from variform.ir.expressions import Size

_MOST_SWEEPS = 100
_TOLERANCE = 0.005


def coupled(chances: Tensor) -> Tensor:
    """`chances[i, j, row]` is that of class i against class j, and 0 where they are the same."""
    builder, (classes, _, rows) = chances.builder, chances.shape
    assert isinstance(classes, int)
    squares = reducing.reduce(reducing.SUM, chances * chances, [0], keep=False)

    def entry(i: Scalar, j: Scalar, row: Scalar) -> Scalar:
        return i.equals(j).select(squares[[i, row]], -chances[[i, j, row]] * chances[[j, i, row]])

    q = builder.generate(chances.shape, entry)

    def energy(p: Tensor, qp: Tensor) -> Tensor:
        return reducing.reduce(reducing.SUM, p * qp, [0])

    def sweep(_: Size, p: Tensor) -> Step:
        qp = reducing.reduce(reducing.SUM, q * p, [1], keep=False)
        error = reducing.reduce(reducing.MAXIMUM, abs(qp - energy(p, qp)), [0])
        is_open = error >= _TOLERANCE / classes

        def adjust(own: Size, p: Tensor, qp: Tensor) -> Step:
            def change(energy: Scalar, is_open: Scalar) -> Scalar:
                place = [own, builder.index(2)[1]]
                return is_open.select((energy - qp[place]) / squares[place], 0)

            def moved(old: Scalar, by: Scalar) -> Scalar:
                return builder.index(1)[0].equals(own).select(old + by, old) / (by + 1)

            changes = energy(p, qp).map(change, is_open)
            return Step(
                [p.map(moved, changes), (qp + changes * arrays.row(q, own)) / (changes + 1)]
            )

        goes_on = reducing.reduce(reducing.SUM, is_open.astype(INT32), [1]).holds()
        return Step(control.loop(builder, classes, [p, qp], adjust)[0][:1], goes_on=goes_on)

    start = builder.full([classes, rows], 1 / classes, FLOAT32)
    (found,), _ = control.loop(builder, _MOST_SWEEPS, [start], sweep)
    return arrays.transpose(found, [1, 0])
