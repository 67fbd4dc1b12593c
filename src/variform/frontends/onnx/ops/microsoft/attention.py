"""Attention with as many heads of keys as of queries."""

from collections.abc import Sequence

from variform.builder import Tensor, arrays, reducing
from variform.builder.dtypes import INT32
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.microsoft.heads import (
    LOWEST,
    is_on,
    merge_heads,
    positions,
    scaled_products,
    split_heads,
    weighted_sums,
)
from variform.frontends.onnx.table import MICROSOFT, OperatorTable
from variform.ir.expressions import Size, product

OPERATORS = OperatorTable()


def _is_attended(mask: Tensor, batch: Size, total: Size) -> Tensor:
    """A mask of ones, or of each sequence's end and perhaps its start, as booleans of rank 4."""
    host = mask.builder.host
    arrays.require_rank(mask, "the mask", 1, 2, 3)
    if mask.rank > 1:
        # A matrix of one column counts as no mask.
        limit = host.select(mask.rank == 2 and host.equal(mask.shape[1], 1), -1, 0)
        return arrays.unsqueeze(mask.astype(INT32) > limit, *range(1, 5 - mask.rank))
    # In the longest form, what follows the ends is only for GPU kernels.
    is_short, has_starts, is_long = (
        host.equal(mask.shape[0], count) for count in (batch, 2 * batch, 3 * batch + 2)
    )
    message = "a mask of rank 1 must have batch, 2 * batch or 3 * batch + 2 elements"
    host.require(host.either(is_short, host.either(has_starts, is_long)), message)

    def bounds(offset: Size) -> Tensor:
        return arrays.along(arrays.narrow(mask.astype(INT32), 0, offset, batch), 0, 4)

    is_early = positions(mask, total) < bounds(0)
    if has_starts is False:
        return is_early
    starts = bounds(host.select(has_starts, batch, 0)) * host.select(has_starts, 1, 0)
    return is_early & (positions(mask, total) >= starts)


def _is_causal(like: Tensor, length: Size, held: Size, total: Size) -> Tensor:
    """Queries line up with the first new keys, but the last query sees every key."""
    steps = arrays.unsqueeze(positions(like, length), 1)
    latest = steps + held
    if not like.builder.host.same(held + length, total):
        latest = latest.map(lambda own, step: (step < length - 1).select(own, total), steps)
    return positions(like, total) <= latest


def _with_past(past: Tensor, new: Tensor, held: Size | None) -> tuple[Tensor, Tensor]:
    """The entries to attend to, and the cache. A buffer that has only `held` keeps its size."""
    if held is None:
        both = arrays.concatenate([past, new], 2)
        return both, both
    host, total = past.builder.host, held + new.shape[2]
    arrays.require_shape(past, arrays.replaced(new.shape, 2, past.shape[2]), "the past")
    host.require_at_least(held, 0, "past_sequence_length is negative")
    host.require_at_least(past.shape[2], total, "the past has no room for the new keys")
    cache = arrays.insert(new, past, [0, 0, held, 0])
    return arrays.narrow(cache, 2, 0, total), cache


def _multi_head(
    node: Node,
    heads: Sequence[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    past: Sequence[Tensor],
    held: Size | None = None,
) -> list[Tensor]:
    """The result, the caches of keys and of values, and the scores."""
    queries, keys, values = heads
    new, caches = keys.shape[2], [keys, values]
    if past:
        keys, caches[0] = _with_past(past[0], keys, held)
        values, caches[1] = _with_past(past[1], values, held)
    scores = scaled_products(node, queries, keys)
    batch, _, length, total = scores.shape
    # What is added to the scores. A row with every key hidden depends on how it rounds.
    offsets = None
    zero = node.builder.full([], 0, scores.dtype)
    if mask is not None:
        filler = node.float("mask_filter_value", -10000)
        offsets = _is_attended(mask, batch, total).select(zero, filler)
    if is_on(node, "unidirectional"):
        is_causal = _is_causal(scores, length, total - new, total)
        offsets = is_causal.select(zero if offsets is None else offsets, LOWEST)
    if bias is not None:
        offsets = bias if offsets is None else offsets + bias
    if offsets is not None:
        scores = scores + offsets
    return [merge_heads(weighted_sums(reducing.softmax(scores, -1), values)), *caches, scores]


@OPERATORS.define("MultiHeadAttention", domain=MICROSOFT, widen=True)
def multi_head_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    score_bias: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    past_length: Tensor | None,
) -> list[Tensor]:
    parts = [each for each in (query, key, value) if each is not None]
    if parts[-1].rank == 5:
        *parts, packed = parts
        for number in range(3 - len(parts)):
            parts.append(arrays.reshape(arrays.row(packed, number, 3), [*packed.shape[:2], None]))
    if len(parts) < 3:
        raise CompileError("needs a key and a value")
    if bias is not None:
        widths = [x.shape[2] if x.rank == 3 else product(x.shape[1::2]) for x in parts]
        biases = arrays.split(bias, 0, widths)
        parts = [x + own if x.rank == 3 else x for x, own in zip(parts, biases, strict=True)]
    heads = [split_heads(x, node.int("num_heads")) if x.rank == 3 else x for x in parts]
    past = [each for each in (past_key, past_value) if each is not None]
    if len(past) == 1:
        raise CompileError("needs both past_key and past_value, or neither")
    held = past_length.size() if past and past_length is not None else None
    return _multi_head(node, heads, mask, score_bias, past, held)


@OPERATORS.define("Attention", domain=MICROSOFT, widen=True)
def projected_attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
) -> list[Tensor | None]:
    projected = reducing.matmul(x, weights)
    projected = projected if bias is None else projected + bias
    return attend_projected(node, projected, mask, past, score_bias)


def attend_projected(
    node: Node,
    projected: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    score_bias: Tensor | None,
) -> list[Tensor | None]:
    """`projected` holds the queries, the keys and the values side by side."""
    widths: Sequence[Size] = node.ints("qkv_hidden_sizes", [])
    parts = arrays.split(projected, 2, widths or [projected.shape[-1] // 3] * 3)
    heads = [split_heads(part, node.int("num_heads")) for part in parts]
    earlier = [] if past is None else [arrays.row(past, 0), arrays.row(past, 1)]
    result, *present, _ = _multi_head(node, heads, mask, score_bias, earlier)
    return [result, arrays.stack(present, 0) if node.wants(1) else None]
