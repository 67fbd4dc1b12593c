"""Keeping long sums of floats accurate.

A running total rounds each term to its own, far coarser, precision: the mean of a large image can
lose every digit that a normalization needs. So terms are summed in short blocks, and what is lost
in adding each block to the total is kept, and added at the end.
"""

import math as numbers
from collections.abc import Sequence

from variform.dialects import arith, math, scf, vector
from variform.dialects.linalg import GenericOp
from variform.dialects.sizes import size_of
from variform.ir.attributes import IntegerAttr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size
from variform.ir.types import VectorType, element_type
from variform.transforms.kernel.structure import accumulation_of, read_inputs

# On a loop that carries nothing but sums: how many of its trips make a block.
_BLOCK_TRIPS = "sum.block_trips"
_BLOCK_TERMS = 64


def is_plain_sum(op: GenericOp) -> bool:
    """Whether an op sums floats, and isn't a contraction, which has no registers for this."""
    found = [accumulation_of(op, output) for output in range(len(op.outputs))]
    if not all(each is not None and isinstance(each.combiner, arith.AddFOp) for each in found):
        return False
    walked = {frozenset(map.used_dims) for _, map in read_inputs(op)}
    return sum(not loops.isdisjoint(op.reduction_loops) for loops in walked) <= 1


def mark_sum(loop: scf.ForOp, terms_per_trip: Size) -> None:
    trips = _BLOCK_TERMS // max(terms_per_trip, 1) if isinstance(terms_per_trip, int) else 1
    loop.attributes[_BLOCK_TRIPS] = IntegerAttr(max(trips, 1))


def sum_in_blocks(root: Operation) -> None:
    """Rewrites the marked loops. This comes last: threads can't share a loop once it is split."""
    for loop in root.find_all(scf.ForOp):
        trips = loop.attributes.pop(_BLOCK_TRIPS, None)
        if isinstance(trips, IntegerAttr):
            end, span = size_of(loop.upper_bound), size_of(loop.step) * trips.value
            if isinstance(span, int) and not (isinstance(end, int) and end <= 2 * span):
                _split(loop, span)


def _split(loop: scf.ForOp, span: int) -> None:
    builder, count = Builder.before(loop), len(loop.inits)
    step = builder.emit(arith.constant(span, loop.step.type))
    zeros = [_splat(builder, -0.0, like) for like in loop.inits]
    starts = [*loop.inits, *zeros]
    blocks = builder.insert(scf.ForOp.build(loop.lower_bound, loop.upper_bound, step, starts))
    for position, old in enumerate(loop.results):
        total, lost = blocks.results[position::count]
        old.replace_uses(_restored(builder, total, lost))

    inner, first = Builder(blocks.body, loop.location), blocks.induction_variable
    following = inner.emit(arith.AddIOp(first, step))
    loop.upper_bound = inner.emit(arith.MinSIOp(following, loop.upper_bound))
    loop.lower_bound, loop.inits = first, zeros
    blocks.body.extend([loop])
    added = [
        _add(inner, part, *blocks.carried[position::count])
        for position, part in enumerate(loop.results)
    ]
    inner.insert(scf.YieldOp([pair[side] for side in (0, 1) for pair in added]))


def _add(builder: Builder, part: Value, total: Value, lost: Value) -> Sequence[Value]:
    rounded = builder.emit(arith.AddFOp(total, part))
    error = builder.emit(arith.AddFOp(builder.emit(arith.SubFOp(total, rounded)), part))
    return rounded, builder.emit(arith.AddFOp(lost, error))


def _restored(builder: Builder, total: Value, lost: Value) -> Value:
    """Adds the rounding error back, unless an infinite total has made that infinite or NaN."""
    size, infinity = builder.emit(math.AbsFOp(lost)), _splat(builder, numbers.inf, lost)
    is_finite = builder.emit(arith.CmpFOp("olt", size, infinity))
    return builder.emit(arith.SelectOp(is_finite, builder.emit(arith.AddFOp(total, lost)), total))


def _splat(builder: Builder, number: float, like: Value) -> Value:
    scalar = builder.emit(arith.constant(number, element_type(like.type)))
    if not isinstance(like.type, VectorType):
        return scalar
    return builder.emit(vector.BroadcastOp(scalar, type=like.type))
