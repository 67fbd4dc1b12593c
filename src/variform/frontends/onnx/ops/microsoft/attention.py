"""ONNX Runtime's attention operators. The standard ones expand to their function bodies.

Queries, keys and values are held as [batch, heads, sequence, depth].
"""

import math
from collections.abc import Sequence

from variform.errors import CompileError
from variform.frontends.onnx.builder import Scalar, Tensor, arrays, reducing
from variform.frontends.onnx.builder.dtypes import INT32
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import MICROSOFT, OperatorTable
from variform.ir.expressions import Size, product

OPERATORS = OperatorTable()


def _split_heads(x: Tensor, heads: Size) -> Tensor:
    batch, length, width = x.shape
    return arrays.transpose(arrays.reshape(x, [batch, length, heads, width // heads]), (0, 2, 1, 3))


def _merge_heads(x: Tensor) -> Tensor:
    batch, heads, length, depth = x.shape
    return arrays.reshape(arrays.transpose(x, (0, 2, 1, 3)), [batch, length, heads * depth])


def _per_group(x: Tensor, shared: Tensor, labels: str) -> Tensor:
    """Multiplies each head of `x` by the one of `shared` that serves its group."""
    batch, heads, length, depth = x.shape
    groups = shared.shape[1]
    batch = x.builder.host.require_equal(batch, shared.shape[0], "the batch sizes differ")
    grouped = arrays.reshape(x, [batch, groups, heads // groups, length, depth])
    result = reducing.einsum(grouped, "bghmk", shared, f"bg{labels}", "bghmn")
    return arrays.reshape(result, [batch, heads, length, result.shape[-1]])


def _scores(node: Node, queries: Tensor, keys: Tensor) -> Tensor:
    products, scale = _per_group(queries, keys, "nk"), node.float("scale", 0)
    return products.map(lambda x: x * (scale or 1 / x.like(queries.shape[-1]).sqrt()))


def _attend(scores: Tensor, values: Tensor) -> Tensor:
    return _merge_heads(_per_group(reducing.softmax(scores, -1), values, "kn"))


def _positions(like: Tensor, size: Size) -> Tensor:
    return like.builder.generate([size], lambda i: i.astype(INT32))


def _is_attended(mask: Tensor, batch: Size, total: Size) -> Tensor:
    """A mask of ones, or of each sequence's end and perhaps its start, as booleans of rank 4."""
    if mask.rank in (2, 3):
        return arrays.unsqueeze(mask > 0, *range(1, 5 - mask.rank))
    arrays.require_rank(mask, "the mask", 1)
    has_starts = mask.builder.host.same(mask.shape[0], 2 * batch)
    bounds = arrays.reshape(mask.astype(INT32), [1 + has_starts, batch, 1, 1, 1])
    is_early = _positions(mask, total) < arrays.row(bounds, 0)
    return is_early & (_positions(mask, total) >= arrays.row(bounds, 1)) if has_starts else is_early


def _multi_head(
    node: Node,
    heads: Sequence[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    past: Sequence[Tensor],
) -> list[Tensor]:
    queries, keys, values = heads
    if past:
        keys, values = (arrays.concatenate(pair, 2) for pair in zip(past, heads[1:], strict=True))
    scores, filler = _scores(node, queries, keys), node.float("mask_filter_value", -10000)
    batch, _, length, total = scores.shape
    if bias is not None:
        scores = scores + bias
    if mask is not None:
        scores = _is_attended(mask, batch, total).select(scores, scores + filler)
    if node.flag("unidirectional"):
        latest = arrays.unsqueeze(_positions(scores, length), 1) + (past[0].shape[2] if past else 0)
        scores = (_positions(scores, total) <= latest).select(scores, -math.inf)
    return [_attend(scores, values), keys, values]


@OPERATORS.define("MultiHeadAttention", domain=MICROSOFT, widen=True)
def multi_head_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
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
    heads = [_split_heads(x, node.int("num_heads")) if x.rank == 3 else x for x in parts]
    past = [each for each in (past_key, past_value) if each is not None]
    return _multi_head(node, heads, mask, score_bias, past)


@OPERATORS.define("Attention", domain=MICROSOFT, widen=True)
def projected_attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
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
    heads = [_split_heads(part, node.int("num_heads")) for part in parts]
    earlier = [] if past is None else [arrays.row(past, 0), arrays.row(past, 1)]
    result, *present = _multi_head(node, heads, mask, score_bias, earlier)
    return [result, arrays.stack(present, 0) if node.wants(1) else None]


def _rotate(
    x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: bool
) -> Tensor:
    """Turns pairs among the first features of each head by the angles for its position."""
    arrays.require_rank(cosines, "cos_cache", 2)
    arrays.require_shape(sines, cosines.shape, "sin_cache")
    batch, _, length, depth = x.shape
    half = cosines.shape[1]
    x.builder.host.require_at_least(depth, 2 * half, "cos_cache is wider than half a head")
    positions = arrays.expand(positions, [batch, length])
    cosines, sines = (arrays.take(table, positions, 0) for table in (cosines, sines))

    def element(own: Scalar) -> Scalar:
        image, head, step, feature = x.builder.index(4)
        turned = feature.minimum(2 * half - 1)
        if is_interleaved:
            angle, is_first, partner = turned >> 1, (turned & 1).equals(0), turned ^ 1
        else:
            is_first = turned < half
            angle = is_first.select(turned, turned - half)
            partner = is_first.select(turned + half, angle)
        cross = x[[image, head, step, partner]] * sines[[image, step, angle]]
        rotated = own * cosines[[image, step, angle]] + is_first.select(-cross, cross)
        return (feature < 2 * half).select(rotated, own)

    return x.map(element)


@OPERATORS.define("RotaryEmbedding", domain=MICROSOFT, widen=True)
def rotary_embedding(
    node: Node, x: Tensor, positions: Tensor, cosines: Tensor, sines: Tensor
) -> Tensor:
    node.ignore("rotary_embedding_dim", "num_heads")
    if node.float("scale", 1) != 1:
        raise CompileError("a scale is not supported")
    heads = x
    if x.rank == 3:
        heads = _split_heads(x, node.int("num_heads", 0) or x.shape[2] // (2 * cosines.shape[-1]))
    if positions.rank < 2:
        positions = _positions(x, heads.shape[2]).astype(positions.dtype) + positions
    rotated = _rotate(heads, positions, cosines, sines, node.flag("interleaved"))
    return _merge_heads(rotated) if x.rank == 3 else rotated


def _appended(past: Tensor | None, new: Tensor, starts: Tensor, size: Size) -> Tensor:
    """A cache of `size` entries: each sequence's past up to its start, the new ones, then zeros."""
    both = new if past is None else arrays.concatenate([past, new], 2)
    length = new.shape[2]
    held = both.shape[2] - length

    def element(image: Scalar, head: Scalar, step: Scalar, feature: Scalar) -> Scalar:
        start = arrays.checked_position(starts[image], held + 1, wraps=False)
        source = (step < start).select(step, step - start + held).minimum(held + length - 1)
        return (step < start + length).select(both[[image, head, source, feature]], 0)

    return new.builder.generate(arrays.replaced(both.shape, 2, size), element)


@OPERATORS.define("GroupQueryAttention", domain=MICROSOFT, widen=True)
def group_query_attention(
    node: Node,
    query: Tensor,
    key: Tensor | None = None,
    value: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    last_positions: Tensor | None = None,
    total_length: Tensor | None = None,
    cosines: Tensor | None = None,
    sines: Tensor | None = None,
    positions: Tensor | None = None,
    score_bias: Tensor | None = None,
) -> list[Tensor]:
    if last_positions is None or total_length is None:
        raise CompileError("needs seqlens_k and total_sequence_length")
    host, heads, groups = node.host, node.int("num_heads"), node.int("kv_num_heads")
    if key is None or value is None:
        parts = arrays.split(_split_heads(query, heads + 2 * groups), 1, [heads, groups, groups])
    else:
        parts = list(map(_split_heads, (query, key, value), (heads, groups, groups)))
    queries, keys, values = parts
    batch, _, length, _ = queries.shape
    host.require_at_least(length, 1, "the query is empty")
    total = total_length.size()
    ends = arrays.reshape(last_positions.astype(INT32), [batch]) + 1
    # In a first prompt, shorter sequences are padded on the right.
    starts = (ends - length).maximum(0)
    steps = arrays.unsqueeze(starts, 1) + _positions(query, length)
    is_interleaved = node.flag("rotary_interleaved")
    if node.flag("do_rotary"):
        if cosines is None or sines is None:
            raise CompileError("needs cos_cache and sin_cache")
        angles = steps if positions is None else positions
        queries, keys = (
            _rotate(x, angles, cosines, sines, is_interleaved) for x in (queries, keys)
        )
    size = host.maximum(total, length if past_key is None else past_key.shape[2])
    keys, values = (
        _appended(past_key, keys, starts, size),
        _appended(past_value, values, starts, size),
    )
    scores = _scores(node, queries, keys)
    if cap := node.float("softcap", 0):
        scores = (scores / cap).tanh() * cap
    if score_bias is not None:
        scores = scores + score_bias
    latest = arrays.reshape(ends - 1, [batch, 1, 1, 1])
    if node.flag("causal", True):
        latest = latest.minimum(arrays.unsqueeze(steps, 1, 3))
    is_seen = _positions(query, size) <= latest
    if (window := node.int("local_window_size", -1)) > 0:
        is_seen &= _positions(query, size) > latest - window
    if node.int("smooth_softmax", 0) > 0:
        raise CompileError("smooth_softmax is not supported")
    return [_attend(is_seen.select(scores, -math.inf), values), keys, values]
