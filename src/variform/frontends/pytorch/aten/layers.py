"""Matrix products, determinants, attention and normalizations."""

from collections.abc import Sequence

import numpy as np

from variform.builder import Tensor, arrays, reducing
from variform.builder.dtypes import BOOL
from variform.frontends.onnx.ops.linear import fold_pivots
from variform.frontends.onnx.ops.normalization import moments
from variform.frontends.onnx.ops.random import uniform
from variform.frontends.onnx.ops.reductions import log_sum_exp
from variform.frontends.pytorch.aten.calls import AtenTable, Call, Operand
from variform.frontends.pytorch.aten.elementwise import promoted, sign
from variform.frontends.pytorch.aten.reductions import masked_softmax
from variform.ir.expressions import Size, product

ATEN = AtenTable()


@ATEN.define("mm", "bmm", "matmul")
def matmul(call: Call, a: Tensor, b: Tensor) -> Tensor:
    return call.standard("MatMul", call.cast(a), call.cast(b))


@ATEN.define("addmm", "baddbmm")
def add_product(
    call: Call, bias: Tensor, a: Tensor, b: Tensor, beta: Operand, alpha: Operand
) -> Tensor:
    result = call.standard("MatMul", a.widened(), b.widened())
    if alpha != 1:
        result *= promoted(call, alpha)
    if beta != 0:
        result += bias.widened() if beta == 1 else bias.widened() * promoted(call, beta)
    return result.astype(call.dtype)


@ATEN.define("linear")
def linear(call: Call, x: Tensor, weights: Tensor, bias: Tensor | None) -> Tensor:
    if weights.rank == 2:
        return call.standard("Gemm", x, weights, bias, transB=1)
    return matmul(call, x, weights) if bias is None else matmul(call, x, weights) + bias


@ATEN.define("_linalg_det", "_linalg_slogdet")
def determinant(call: Call, x: Tensor) -> list[Tensor]:
    """The last two results serve gradients."""
    unused = [call.builder.full([0], 0, x.dtype)] * 2
    if call.name == "_linalg_det":
        return [call.standard("Det", x), *unused]
    signs = fold_pivots(x, 1, lambda signs, factors: signs * factors.map(sign))
    return [signs, fold_pivots(x, 0, lambda logs, factors: logs + abs(factors).log()), *unused]


def _repeat_heads(x: Tensor, heads: Size) -> Tensor:
    *batch, own, length, width = x.shape
    if x.builder.host.same(own, heads):
        return x
    copies = arrays.expand(arrays.unsqueeze(x, -3), [*batch, own, heads // own, length, width])
    return arrays.reshape(copies, [*batch, heads, length, width])


def _scores(
    call: Call, query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float | None
) -> Tensor:
    query, key = query.widened(), arrays.move_axis(key.widened(), -1, -2)
    width = call.cast(call.scalar(query.shape[-1]), query.dtype)
    factor = 1 / width.maximum(1).sqrt() if scale is None else call.cast(scale, query.dtype)
    scores = reducing.matmul(query, key) * factor
    if causal:
        allowed = call.builder.generate(scores.shape[-2:], lambda row, column: column <= row)
        scores = allowed.select(scores, -np.inf)
    if mask is None:
        return scores
    return (
        mask.select(scores, -np.inf) if mask.dtype == BOOL else scores + mask.astype(scores.dtype)
    )


def _mix(call: Call, scores: Tensor, value: Tensor, has_mask: bool, dropout: float) -> Tensor:
    shares = masked_softmax(scores, -1) if has_mask else reducing.softmax(scores, -1)
    if dropout:
        is_kept = uniform(call.node, shares.shape) >= dropout
        shares = is_kept.select(shares / (1 - dropout), 0)
    return reducing.matmul(shares, value.widened()).astype(call.dtype)


@ATEN.define("scaled_dot_product_attention")
def attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    if enable_gqa:
        key, value = (_repeat_heads(x, query.shape[-3]) for x in (key, value))
    scores = _scores(call, query, key, mask, causal, scale)
    return _mix(call, scores, value, mask is not None, dropout)


@ATEN.define("_scaled_dot_product_flash_attention_for_cpu")
def flash_attention(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float,
    causal: bool,
    attn_mask: Tensor | None,
    scale: float | None,
) -> list[Tensor]:
    key, value = (_repeat_heads(x, query.shape[-3]) for x in (key, value))
    scores = _scores(call, query, key, attn_mask, causal, scale)
    result = _mix(call, scores, value, attn_mask is not None, dropout)
    return [result, log_sum_exp(scores, [-1], False)]


def _scaled(x: Tensor, weights: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weights is None else x * weights.astype(x.dtype)
    return x if bias is None else x + bias.astype(x.dtype)


def _statistics(call: Call, x: Tensor, axis: int, epsilon: float) -> list[Tensor]:
    mean, variance = moments(x, range(axis, x.rank))
    return [each.astype(call.dtype) for each in (mean, 1 / (variance + epsilon).sqrt())]


@ATEN.define("native_layer_norm")
def layer_norm(
    call: Call,
    x: Tensor,
    shape: Sequence[Size],
    weights: Tensor | None,
    bias: Tensor | None,
    epsilon: float,
) -> list[Tensor]:
    x, axis = x.widened(), x.rank - len(shape)
    result = _scaled(reducing.standardize(x, axis, epsilon), weights, bias)
    return [result.astype(call.dtype), *_statistics(call, x, axis, epsilon)]


@ATEN.define("native_group_norm")
def group_norm(
    call: Call,
    x: Tensor,
    weights: Tensor | None,
    bias: Tensor | None,
    images: Size,
    channels: Size,
    area: Size,
    groups: int,
    epsilon: float,
) -> list[Tensor]:
    rows = arrays.reshape(x.widened(), [x.shape[0], groups, product(x.shape[1:]) // groups])
    normal = arrays.reshape(reducing.standardize(rows, 2, epsilon), x.shape)
    weights, bias = (p if p is None else arrays.along(p, 1, x.rank) for p in (weights, bias))
    statistics = [arrays.squeeze(each, 2) for each in _statistics(call, rows, 2, epsilon)]
    return [_scaled(normal, weights, bias).astype(call.dtype), *statistics]


@ATEN.define("_native_batch_norm_legit_no_training")
def batch_norm(
    call: Call,
    x: Tensor,
    weights: Tensor | None,
    bias: Tensor | None,
    mean: Tensor,
    variance: Tensor,
    momentum: float,
    epsilon: float,
) -> list[Tensor]:
    weights = call.builder.full(mean.shape, 1, x.dtype) if weights is None else weights
    bias = call.builder.full(mean.shape, 0, x.dtype) if bias is None else bias
    inputs = (x, weights, bias, mean, variance)
    nothing = call.builder.full([0], 0, x.dtype)
    return [call.standard("BatchNormalization", *inputs, epsilon=float(epsilon)), nothing, nothing]
