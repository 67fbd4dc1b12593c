"""Reductions, running totals and softmax."""

from collections.abc import Sequence

import numpy as np

from variform.builder import Scalar, Tensor, arrays, reducing, sequential
from variform.builder.dtypes import BOOL, INT32, INT64, UINT8
from variform.builder.reducing import MAXIMUM, MINIMUM, PRODUCT, SUM
from variform.frontends.onnx.ops.normalization import moments
from variform.frontends.pytorch.aten.calls import AtenTable, Call, Operand, like_rank, with_axis
from variform.ir.expressions import product

ATEN = AtenTable()

Axes = Sequence[int] | int | None

_MONOIDS = {
    "amax": MAXIMUM,
    "amin": MINIMUM,
    "max.default": MAXIMUM,
    "min.default": MINIMUM,
    "prod": PRODUCT,
    "sum": SUM,
    "prims.amax": MAXIMUM,
    "prims.amin": MINIMUM,
    "prims.prod": PRODUCT,
    "prims.sum": SUM,
}


def _axes(x: Tensor, axes: Axes) -> list[int]:
    """No axes stand for all."""
    if not x.rank:
        return []
    return [x.axis(axes)] if isinstance(axes, int) else [*map(x.axis, axes or range(x.rank))]


def _computable(x: Tensor) -> Tensor:
    return x.astype(INT32) if x.dtype == BOOL else x.widened()


@ATEN.define(*_MONOIDS.keys() - {"sum"})
@ATEN.define("sum", linear=True)
def reduce(call: Call, x: Tensor, axes: Axes = None, keep: bool = False) -> Tensor:
    terms = _computable(call.cast(x))
    return reducing.reduce(_MONOIDS[call.name], terms, _axes(x, axes), keep).astype(call.dtype)


@ATEN.define("any")
def any_true(call: Call, x: Tensor, axes: Axes = None, keep: bool = False) -> Tensor:
    chosen = [] if axes == [] else _axes(x, axes)
    return reducing.reduce(MAXIMUM, x.astype(BOOL).astype(UINT8), chosen, keep).astype(call.dtype)


@ATEN.define("mean", linear=True)
def mean(call: Call, x: Tensor, axes: Axes = None, keep: bool = False) -> Tensor:
    return reducing.mean(call.cast(x).widened(), _axes(x, axes), keep).astype(call.dtype)


@ATEN.define("var.correction", "var_mean.correction")
def variance(
    call: Call, x: Tensor, axes: Axes, correction: Operand | None, keepdim: bool
) -> list[Tensor]:
    wide, axes = x.widened(), _axes(x, axes)
    center, spread = moments(wide, axes)
    if correction != 0:
        count = call.cast(call.scalar(product(x.shape[axis] for axis in axes)), wide.dtype)
        freedom = count - call.cast(1 if correction is None else correction, wide.dtype)
        spread = spread * (count / freedom.maximum(0))
    results = (each if keepdim else arrays.squeeze(each, *axes) for each in (spread, center))
    return [each.astype(call.dtype) for each in results][: call.node.output_count]


@ATEN.define("prims.var")
def plain_variance(call: Call, x: Tensor, axes: Axes, correction: float | None) -> list[Tensor]:
    return variance(call, x, axes, correction, False)


@ATEN.define("argmax", "argmin")
def position_of_extreme(call: Call, x: Tensor, axis: int | None, keep: bool) -> Tensor:
    op_type = "ArgMax" if "max" in call.name else "ArgMin"
    if axis is not None and x.rank:
        return call.standard(op_type, _computable(x), axis=axis, keepdims=keep)
    found = call.standard(op_type, arrays.flatten(_computable(x)))
    return arrays.reshape(found, [1] * x.rank if keep else [])


@ATEN.define("max.dim", "min.dim")
def extreme(call: Call, x: Tensor, axis: int, keep: bool) -> list[Tensor]:
    monoid = MAXIMUM if "max" in call.name else MINIMUM
    values = reducing.reduce(monoid, _computable(x), _axes(x, axis), keep)
    return [values.astype(x.dtype), position_of_extreme(call, x, axis, keep)]


_RUNNING = {"cumsum": "CumSum", "cumprod": "CumProd"}


@ATEN.define(*_RUNNING)
def running_total(call: Call, x: Tensor, axis: int) -> Tensor:
    terms = with_axis(_computable(call.cast(x)))
    totals = call.standard(_RUNNING[call.name], terms, call.scalar(axis))
    return like_rank(totals, x).astype(call.dtype)


@ATEN.define("logcumsumexp")
def running_log_sum_exp(call: Call, x: Tensor, axis: int) -> Tensor:
    return like_rank(call.standard("LogCumSumExp", with_axis(x), axis=axis), x)


@ATEN.define("cummax", "cummin")
def running_extreme(call: Call, x: Tensor, axis: int) -> list[Tensor]:
    """Of equal elements the latest counts, and a NaN beats any number."""
    source = with_axis(_computable(x))
    combine = Scalar.maximum if call.name == "cummax" else Scalar.minimum
    values = sequential.scan(combine, source, axis)

    def candidate(own: Scalar, best: Scalar) -> Scalar:
        position = call.builder.index(source.rank)[axis].astype(INT32)
        return (own.equals(best) | own.is_nan()).select(position, 0)

    positions = sequential.scan(Scalar.maximum, source.map(candidate, values), axis)
    return [like_rank(values.astype(x.dtype), x), like_rank(positions.astype(INT64), x)]


@ATEN.define("_softmax", "_log_softmax")
def softmax(call: Call, x: Tensor, axis: int, half_to_float: bool) -> Tensor:
    op_type = "Softmax" if call.name == "_softmax" else "LogSoftmax"
    return like_rank(call.standard(op_type, with_axis(call.cast(x)), axis=axis), x)


@ATEN.define("_safe_softmax")
def safe_softmax(call: Call, x: Tensor, axis: int) -> Tensor:
    scores = with_axis(call.cast(x)).widened()
    return like_rank(masked_softmax(scores, axis), x).astype(call.dtype)


def masked_softmax(x: Tensor, axis: int) -> Tensor:
    """A softmax that gives zeros, and not NaN, for a row that is all minus infinity."""
    is_blind = reducing.reduce(MAXIMUM, x, [axis]).equals(-np.inf)
    return is_blind.select(0, reducing.softmax(x, axis))
