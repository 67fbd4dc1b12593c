"""Running several trips of a host loop in one segment."""

import math
from collections.abc import Sequence
from typing import Any

from variform.dialects import arith, flow, scf, tensor
from variform.dialects.sizes import SizeEmitter, size_of
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Expr, Size, maximum, substitute
from variform.ir.passes import Pass
from variform.ir.types import INDEX

# How many trips a segment takes at once. The smaller number serves what the larger leaves over.
_TRIPS = (16, 4)
# A segment of this many dispatches takes far longer than the host does to submit it.
_MOST_DISPATCHES = 96


class UnrollHostLoops(Pass):
    """Unroll counted loops of a few dispatches, such as an LSTM's. The kernels aren't copied."""

    name = "hal-unroll-loops"

    def run(self, root: Operation) -> None:
        for loop in root.find_all(scf.ForOp):
            dispatches = sum(isinstance(op, flow.DispatchOp) for op in loop.body)
            most = _most_trips(loop)
            factors = [
                trips
                for trips in _TRIPS
                if 0 < trips * dispatches <= _MOST_DISPATCHES and 2 * trips <= most
            ]
            if factors and _counts_by_one(loop) and not any(map(_ends_segment, loop.body)):
                _unroll(loop, factors)


def _most_trips(loop: scf.ForOp) -> float:
    """A guess, for a count that is made of choices between constants, as a logarithm is."""

    def greater_side(atom: Any) -> int | None:
        choice = atom.producer if isinstance(atom, Value) else None
        sides = [*map(size_of, choice.operands[1:])] if isinstance(choice, arith.SelectOp) else []
        match sides:
            case int(first), int(second):
                return max(first, second)
        return None

    count = size_of(loop.upper_bound) - size_of(loop.lower_bound)
    most = substitute(count, greater_side)
    return most if isinstance(most, int) and not isinstance(count, int) else math.inf


def _counts_by_one(loop: scf.ForOp) -> bool:
    return loop.step.type is INDEX and size_of(loop.step) == 1 and not loop.is_unsigned


def _ends_segment(op: Operation) -> bool:
    return bool(op.regions) or isinstance(op, tensor.ExtractOp)


def _unroll(loop: scf.ForOp, factors: Sequence[int]) -> None:
    builder, start = Builder.before(loop), size_of(loop.lower_bound)
    left = maximum(size_of(loop.upper_bound) - start, 0)
    values: Sequence[Value] = loop.inits
    for factor in (*factors, 1):
        if isinstance(left, int) and left < 2 * factors[0]:
            values = _trips(builder, loop, start, left, values)
            break
        lower, upper, step = map(SizeEmitter(builder).value, (0, left // factor, 1))
        rounds = builder.insert(scf.ForOp.build(lower, upper, step, values))
        inner = Builder(rounds.body, loop.location)
        first = start + Expr.of(rounds.induction_variable) * factor
        inner.insert(scf.YieldOp(_trips(inner, loop, first, factor, rounds.carried)))
        start, left, values = start + left // factor * factor, left % factor, rounds.results
    loop.replace_with(*values)


def _trips(
    builder: Builder, loop: scf.ForOp, first: Size, count: int, values: Sequence[Value]
) -> Sequence[Value]:
    emitter = SizeEmitter(builder)
    for trip in range(count):
        values = builder.inline(loop.body, [emitter.value(first + trip), *values])
    return values
