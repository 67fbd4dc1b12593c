"""Reductions along axes, and running totals."""

from collections.abc import Callable, Sequence

import numpy as np

from variform.builder import Scalar, Tensor, arrays, sequential
from variform.builder.dtypes import FLOAT64, INT32, INT64, is_float
from variform.builder.reducing import (
    MAXIMUM,
    MINIMUM,
    PRODUCT,
    SUM,
    Monoid,
    mean,
    reduce,
)
from variform.dialects import math
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable

OPERATORS = OperatorTable()

Reduction = Callable[[Tensor, Sequence[int], bool], Tensor]


def _real(x: Tensor) -> Tensor:
    return x if is_float(x.dtype) else x.astype(FLOAT64)


def log_sum_exp(x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
    x = _real(x)
    peak = reduce(MAXIMUM, x, axes).map(lambda peak: (abs(peak) < np.inf).select(peak, 0))
    result = reduce(SUM, (x - peak).exp(), axes).log() + peak
    return result if keep else arrays.squeeze(result, *axes)


_REDUCTIONS: dict[str, Reduction] = {
    "ReduceL1": lambda x, axes, keep: reduce(SUM, abs(x), axes, keep),
    "ReduceL2": lambda x, axes, keep: _real(reduce(SUM, x * x, axes, keep)).sqrt(),
    "ReduceLogSum": lambda x, axes, keep: _real(reduce(SUM, x, axes, keep)).log(),
    "ReduceLogSumExp": log_sum_exp,
    "ReduceMax": lambda x, axes, keep: reduce(MAXIMUM, x, axes, keep),
    "ReduceMean": mean,
    "ReduceMin": lambda x, axes, keep: reduce(MINIMUM, x, axes, keep),
    "ReduceProd": lambda x, axes, keep: reduce(PRODUCT, x, axes, keep),
    "ReduceSum": lambda x, axes, keep: reduce(SUM, x, axes, keep),
    "ReduceSumSquare": lambda x, axes, keep: reduce(SUM, x * x, axes, keep),
}


@OPERATORS.define(*_REDUCTIONS, widen=True)
def reduction(node: Node, x: Tensor, axes: Tensor | None = None) -> Tensor:
    chosen = node.ints("axes", []) if axes is None else axes.numbers("axes")
    if not chosen and not node.flag("noop_with_empty_axes"):
        chosen = list(range(x.rank))
    chosen = sorted(set(map(x.axis, chosen)))
    return _REDUCTIONS[node.op_type](x, chosen, node.flag("keepdims")).astype(x.dtype)


def position_of_extreme(monoid: Monoid, x: Tensor, axis: int, last: bool = False) -> Tensor:
    """Where on an axis, which stays, the greatest or least element is. A NaN beats any number."""
    axis = x.axis(axis)
    size = x.shape[axis]

    def candidate(element: Scalar, extreme: Scalar) -> Scalar:
        position = x.builder.index(x.rank)[axis].astype(INT32)
        matches = element.equals(extreme)
        if is_float(x.dtype):
            matches |= element.is_nan()
        return matches.select(position, 0 if last else size)

    candidates = x.map(candidate, reduce(monoid, x, [axis]))
    return reduce(MAXIMUM if last else MINIMUM, candidates, [axis])


@OPERATORS.define("ArgMax", "ArgMin", widen=True)
def arg_extreme(node: Node, x: Tensor) -> Tensor:
    axis = x.axis(node.int("axis"))
    node.host.require_at_least(x.shape[axis], 1, f"axis {axis} is empty")
    monoid = MAXIMUM if node.op_type == "ArgMax" else MINIMUM
    found = position_of_extreme(monoid, x, axis, node.flag("select_last_index")).astype(INT64)
    return found if node.flag("keepdims") else arrays.squeeze(found, axis)


@OPERATORS.define("CumSum", "CumProd", widen=True)
def cumulative(node: Node, x: Tensor, axis: Tensor) -> Tensor:
    monoid = SUM if node.op_type == "CumSum" else PRODUCT
    (along,) = map(x.axis, axis.numbers("axis"))
    x = arrays.flip(x, along) if node.flag("reverse") else x
    if node.flag("exclusive"):
        before, after = (arrays.replaced([0] * x.rank, along, shift) for shift in (1, -1))
        x = arrays.pad(x, before, after, monoid.identity(x.dtype))
    totals = sequential.scan(monoid.combine, x, along)
    return arrays.flip(totals, along) if node.flag("reverse") else totals


def _log_add_exp(a: Scalar, b: Scalar) -> Scalar:
    gap = a.equals(b).select(0, -abs(a - b))
    return a.maximum(b) + gap.exp().call(math.Log1pOp)


@OPERATORS.define("LogCumSumExp", widen=True)
def log_cumulative_sum_exp(node: Node, x: Tensor) -> Tensor:
    return sequential.scan(_log_add_exp, x, node.int("axis"))
