"""Attention in which several heads of queries share one of keys, over a cache.

Each sequence has its own end in the cache. A call is a first prompt if the total length is that
of the queries. They then start at position 0, and shorter sequences are padded on the right.
"""

import math

from variform.builder import Scalar, Tensor, arrays, reducing
from variform.builder.dtypes import INT32
from variform.builder.reducing import MAXIMUM, SUM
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
from variform.frontends.onnx.ops.microsoft.rotary import rotate
from variform.frontends.onnx.table import MICROSOFT, OperatorTable
from variform.ir.expressions import Size, product

OPERATORS = OperatorTable()

_SCORES, _WEIGHTS = 1, 2
_NOT_THE_STREAMS_LENGTH = (
    "the attention mask must cover the stream's tokens and the new ones, with no padding between"
)


def _heads(node: Node, query: Tensor, key: Tensor | None, value: Tensor | None) -> list[Tensor]:
    host, heads, groups = node.host, node.int("num_heads"), node.int("kv_num_heads")
    if key is None and value is None:
        parts = arrays.split(split_heads(query, heads + 2 * groups), 1, [heads, groups, groups])
    elif key is None or value is None:
        raise CompileError("needs both key and value, or neither")
    else:
        parts = list(map(split_heads, (query, key, value), (heads, groups, groups)))
    length, new, new_values = (part.shape[2] for part in parts)
    host.require_at_least(length, 1, "the query is empty")
    host.require_equal(new, new_values, "key and value differ in length")
    # A layer that reads another layer's cache brings no keys.
    fits = host.either(host.equal(new, length), host.equal(new, 0))
    host.require(fits, "the key must be as long as the query, or empty")
    return parts


def _starts(ends: Tensor, count: Size, total: Size, size: Size) -> Tensor:
    """Where `count` new entries begin in each sequence of a cache of `size`."""
    host = ends.builder.host
    is_later = host.select(host.equal(count, total), 0, 1)

    def start(end: Scalar) -> Scalar:
        found = (end - count) * is_later
        fits = (found >= 0) & (end > 0) & (end <= size)
        return found.checked(fits, 0, "seqlens_k doesn't fit the query and the cache")

    return ends.map(start)


def _chunk_starts(ends: Tensor, counts: Tensor, length: Size, size: Size) -> Tensor:
    """The same, where each sequence has its own count of new entries and then padding."""

    def start(end: Scalar, count: Scalar) -> Scalar:
        fits = (count >= 0) & (count <= end.minimum(length)) & (end > 0) & (end <= size)
        return (end - count).checked(fits, 0, "query_seqlens and seqlens_k don't fit the cache")

    return ends.map(start, counts)


def _given_places(ids: Tensor, batch: Size, length: Size, is_first: Size) -> Tensor:
    """A first prompt counts up from the first of the ids, and reads no other."""
    ids = arrays.flatten(ids)
    needed = batch * length * (1 - is_first) + is_first
    ids.builder.host.require_at_least(product(ids.shape), needed, "position_ids is too short")

    def place(image: Scalar, step: Scalar) -> Scalar:
        own = ids[(image * length + step) * (1 - is_first)]
        return own + (step * is_first).astype(ids.dtype)

    return ids.builder.generate([batch, length], place)


def _appended(past: Tensor | None, new: Tensor, starts: Tensor, size: Size) -> Tensor:
    """A cache of `size` entries: each sequence's past up to its start, the new ones, then zeros."""
    both = new if past is None else arrays.concatenate([past, new], 2)
    new.builder.host.require_at_least(both.shape[2], 1, "there are no keys, past or new")
    length = new.shape[2]
    held = both.shape[2] - length

    def element(image: Scalar, head: Scalar, step: Scalar, feature: Scalar) -> Scalar:
        start = arrays.checked_position(starts[image], held + 1, wraps=False)
        source = (step < start).select(step, step - start + held).minimum(held + length - 1)
        return (step < start + length).select(both[[image, head, source, feature]], 0)

    return new.builder.generate(arrays.replaced(both.shape, 2, size), element)


def _checked_against_past(steps: Tensor, starts: Tensor, length: Size) -> Tensor:
    """A stream appends at one place for all its sequences."""

    def checked(step: Scalar, start: Scalar) -> Scalar:
        return step.checked(start.equals(length), 0, _NOT_THE_STREAMS_LENGTH)

    return steps.map(checked, arrays.unsqueeze(starts, 1))


def _softmax_with_sinks(scores: Tensor, sinks: Tensor) -> Tensor:
    """Each head has one more score, which takes weight and has no value."""
    peaks = reducing.reduce(MAXIMUM, scores, [-1]).maximum(sinks)
    powers = (scores - peaks).exp()
    return powers / (reducing.reduce(SUM, powers, [-1]) + (sinks - peaks).exp())


def _attend(
    node: Node,
    scores: Tensor,
    values: Tensor,
    ends: Tensor,
    steps: Tensor,
    bias: Tensor | None,
    sinks: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    """The result, and the scores or weights that `qk_output` asks for."""
    _, heads, _, size = scores.shape
    cap, window = node.float("softcap", 0), node.int("local_window_size", -1)
    shown, is_causal = node.int("qk_output", 0), node.flag("causal", True)
    if window >= 0 and not is_causal:
        raise CompileError("local_window_size needs causal attention")
    if sinks is None and is_on(node, "smooth_softmax"):
        sinks = node.builder.full([heads], 0, scores.dtype)
    # ONNX Runtime has a second kernel for this case, which differs on rows of padding.
    is_plain = is_causal and cap <= 0 and sinks is None and not shown
    if cap > 0:
        scores = (scores / cap).tanh() * cap
    if bias is not None:
        bias = arrays.pad(bias, [0] * 4, [0, 0, 0, size - bias.shape[3]], 0)
        scores = scores + bias
    latest, steps = arrays.along(ends - 1, 0, 4), arrays.unsqueeze(steps, 1, 3)
    if is_causal:
        latest = latest.minimum(steps)
    is_seen, sees_any = positions(scores, size) <= latest, None
    if window >= 0:
        before = (steps if is_plain else latest) - window
        is_seen &= positions(scores, size) > before
        sees_any = latest > before
    if bias is not None:
        is_open = is_seen & bias.differs(-math.inf)
        is_open = is_open & bias.differs(LOWEST) if is_plain else is_open
        sees_any = reducing.reduce(MAXIMUM, is_open.astype(INT32), [-1]) > 0

    def zero_if_blind(x: Tensor) -> Tensor:
        return x if sees_any is None else sees_any.select(x, 0)

    masked = is_seen.select(scores, -math.inf)
    if sinks is None:
        weights = reducing.softmax(masked, -1)
    else:
        arrays.require_shape(sinks, [heads], "head_sink")
        weights = _softmax_with_sinks(masked, arrays.along(sinks, 1, 4))
    result = merge_heads(zero_if_blind(weighted_sums(weights, values)))
    if shown == _SCORES:
        return result, is_seen.select(scores, 0)
    return result, zero_if_blind(weights) if shown == _WEIGHTS else None


@OPERATORS.define("GroupQueryAttention", domain=MICROSOFT, widen=True)
def group_query_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    last_positions: Tensor,
    total_length: Tensor,
    cosines: Tensor | None,
    sines: Tensor | None,
    position_ids: Tensor | None,
    bias: Tensor | None,
    sinks: Tensor | None,
    counts: Tensor | None,
) -> list[Tensor | None]:
    if (past_key is None) != (past_value is None):
        raise CompileError("needs both past_key and past_value, or neither")
    queries, keys, values = _heads(node, query, key, value)
    host, total, new = node.host, total_length.size(), keys.shape[2]
    batch, _, length, _ = queries.shape
    size = reach = host.maximum(total, length if past_key is None else past_key.shape[2])
    is_streamed = past_key is not None and {*node.proto.input[3:5]} <= {*node.scope.state}
    if is_streamed and past_key is not None:
        size = reach = past_key.shape[2] + new
        host.require(host.equal(total, size), _NOT_THE_STREAMS_LENGTH)
    if bias is not None:
        arrays.require_rank(bias, "attention_bias", 4)
        host.require_at_least(bias.shape[3], 1, "attention_bias is empty")
        reach = host.minimum(size, bias.shape[3])
    ends = arrays.reshape(last_positions.astype(INT32), [batch]) + 1
    if counts is None:
        starts = _starts(ends, length, total, reach)
        kept = starts if host.same(new, length) else _starts(ends, new, total, reach)
        steps = arrays.unsqueeze(starts, 1) + positions(query, length)
    else:
        host.require_equal(new, length, "query_seqlens needs a key for each query")
        counts = arrays.reshape(counts.astype(INT32), [batch])
        kept = _chunk_starts(ends, counts, length, reach)
        steps = arrays.unsqueeze(kept, 1) + positions(query, length)
        steps = steps.minimum(arrays.unsqueeze(ends - 1, 1))
        is_token = arrays.along(positions(query, length), 2, 4) < arrays.along(counts, 0, 4)
        keys, values = is_token.select(keys, 0), is_token.select(values, 0)
    if is_streamed and past_key is not None:
        steps = _checked_against_past(steps, kept, past_key.shape[2])
    if is_on(node, "do_rotary"):
        if cosines is None or sines is None:
            raise CompileError("needs cos_cache and sin_cache")
        places, is_interleaved = steps, is_on(node, "rotary_interleaved")
        if position_ids is not None:
            is_first = host.select(counts is None and host.equal(length, total), 1, 0)
            places = _given_places(position_ids, batch, length, is_first)
        queries = rotate(queries, places, cosines, sines, is_interleaved)
        keys = rotate(keys, arrays.narrow(places, 1, 0, new), cosines, sines, is_interleaved)
    pairs = (past_key, keys), (past_value, values)
    if is_streamed:
        keys, values = (arrays.concatenate([past, x], 2) for past, x in pairs if past is not None)
    else:
        keys, values = (_appended(past, x, kept, size) for past, x in pairs)
    scores = scaled_products(node, queries, keys)
    result, shown = _attend(node, scores, values, ends, steps, bias, sinks)
    return [result, keys, values, None if shown is None else arrays.narrow(shown, 3, 0, total)]
