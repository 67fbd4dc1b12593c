"""Quotients that decide a whole number, for devices whose division is only nearly right.

A GPU multiplies by a reciprocal, so `n / n` can be just below 1, and its floor 0.
"""

from math import inf

from variform.dialects import arith, math
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.types import F32, F64
from variform.transforms.math.extended import Extended
from variform.transforms.math.scalar import Scalar, where

_ROUNDINGS = (
    math.FloorOp,
    math.CeilOp,
    math.TruncOp,
    math.RoundOp,
    math.RoundEvenOp,
    arith.FPToSIOp,
    arith.FPToUIOp,
)
# A quotient that is whole, or a tie, can still be one after these.
_SHIFTS = (
    arith.AddFOp,
    arith.SubFOp,
    arith.MulFOp,
    arith.NegFOp,
    arith.SelectOp,
    arith.MaximumFOp,
    arith.MinimumFOp,
    arith.ExtFOp,
    math.AbsFOp,
)


def correct_rounded_quotients(root: Operation) -> None:
    """Gives each division that is rounded to an integer the result that IEEE 754 defines."""
    for op in _rounded_divisions(root):
        builder = Builder.before(op)
        if op.result.type in (F32, F64):
            op.replace_with(quotient(*(Scalar(builder, x) for x in op.operands)).value)


def quotient(dividend: Scalar, divisor: Scalar) -> Scalar:
    """One step of refinement, from a remainder that is exact."""
    estimate = dividend / divisor
    product = Extended.product(estimate, divisor)
    correction = ((dividend - product.high) - product.low) / divisor
    # It is NaN or infinite where an operand or the estimate is, and a zero keeps its sign.
    is_needed = (abs(correction) < inf) & correction.differs(0)
    return where(is_needed, estimate + correction, estimate)


def _rounded_divisions(root: Operation) -> list[arith.DivFOp]:
    reached: dict[Value, None] = {}
    for op in reversed(list(root.walk())):
        if isinstance(op, _ROUNDINGS) or (isinstance(op, _SHIFTS) and op.result in reached):
            reached.update(dict.fromkeys(op.operands))
    return [value.producer for value in reached if isinstance(value.producer, arith.DivFOp)]
