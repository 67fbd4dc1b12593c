"""Rotary position embedding, as ONNX Runtime defines it and as ONNX does."""

from variform.builder import Scalar, Tensor, arrays
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.microsoft.heads import is_on, merge_heads, positions, split_heads
from variform.frontends.onnx.table import MICROSOFT, OperatorTable

OPERATORS = OperatorTable()


def _check_tables(cosines: Tensor, sines: Tensor) -> None:
    arrays.require_rank(cosines, "cos_cache", 2)
    arrays.require_shape(sines, cosines.shape, "sin_cache")


def _rotated_count(node: Node) -> int:
    """0 stands for a whole head."""
    count = node.int("rotary_embedding_dim", 0)
    if count < 0 or count % 2:
        raise CompileError(f"rotary_embedding_dim {count} must be even and positive")
    return count


def _turn(x: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: bool) -> Tensor:
    """Turns pairs among the first features of each head. The tables have a row for each token."""
    *leading, depth = x.shape
    half = cosines.shape[2]
    x.builder.host.require_at_least(depth, 2 * half, "cos_cache is wider than half a head")
    # With an axis for the two sides of a pair, every read has a fixed pattern.
    shape = [*leading, *((half, 2) if is_interleaved else (2, half))]
    pairs = arrays.reshape(arrays.narrow(x, 3, 0, 2 * half), shape)

    def element(own: Scalar) -> Scalar:
        image, head, step, outer, inner = x.builder.index(5)
        if is_interleaved:
            angle, side, partner = outer, inner, pairs[[image, head, step, outer, 1 - inner]]
        else:
            angle, side, partner = inner, outer, pairs[[image, head, step, 1 - outer, inner]]
        cross = partner * sines[[image, step, angle]]
        return own * cosines[[image, step, angle]] + side.equals(0).select(-cross, cross)

    turned = arrays.reshape(pairs.map(element), [*leading, 2 * half])
    if x.builder.host.same(depth, 2 * half):
        return turned
    return arrays.concatenate([turned, arrays.narrow(x, 3, 2 * half, depth - 2 * half)], 3)


def rotate(
    x: Tensor, places: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: bool
) -> Tensor:
    """Turns each head by the angles for its position."""
    _check_tables(cosines, sines)
    batch, _, length, _ = x.shape
    places = arrays.expand(places, [batch, length])
    arrays.require_shape(places, [batch, length], "position_ids")
    cosines, sines = (arrays.take(table, places, 0, wraps=False) for table in (cosines, sines))
    return _turn(x, cosines, sines, is_interleaved)


def _in_rows_of(table: Tensor, width: int) -> Tensor:
    """The kernel reads a wider table as if its rows were only as long as it needs."""
    rows, host = table.shape[0], table.builder.host
    host.require_at_least(table.shape[1], width, "cos_cache is narrower than what is rotated")
    if host.same(table.shape[1], width):
        return table
    return arrays.reshape(arrays.narrow(arrays.flatten(table), 0, 0, rows * width), [rows, width])


@OPERATORS.define("RotaryEmbedding", domain=MICROSOFT, widen=True)
def rotary_embedding(
    node: Node, x: Tensor, places: Tensor, cosines: Tensor, sines: Tensor
) -> Tensor:
    arrays.require_rank(x, "the input", 3, 4)
    _check_tables(cosines, sines)
    heads = x
    if x.rank == 3:
        heads = split_heads(x, node.int("num_heads", 0) or x.shape[2] // (2 * cosines.shape[1]))
    if rotated_count := _rotated_count(node):
        cosines, sines = (_in_rows_of(table, rotated_count // 2) for table in (cosines, sines))
    if places.rank < 2:
        first = arrays.flatten(places)
        arrays.require_shape(first, [1], "position_ids without a batch axis")
        places = positions(x, heads.shape[2]).astype(places.dtype) + arrays.reshape(first, [])
    rotated = rotate(heads, places, cosines, sines, is_on(node, "interleaved"))
    return merge_heads(rotated) if x.rank == 3 else rotated


@OPERATORS.define("RotaryEmbedding", widen=True)
def standard_rotary_embedding(
    node: Node, x: Tensor, cosines: Tensor, sines: Tensor, places: Tensor | None = None
) -> Tensor:
    """The function body would compute each side of the pairs in a pass of its own."""
    arrays.require_rank(x, "the input", 3, 4)
    heads = x
    if x.rank == 3:
        if (count := node.int("num_heads", 0)) < 1:
            raise CompileError("an input of rank 3 needs num_heads")
        heads = split_heads(x, count)
    batch, _, length, depth = heads.shape
    rotated_count = _rotated_count(node) or depth
    half = rotated_count // 2
    node.host.require_equal(2 * half, rotated_count, "the size of a head must be even")

    def by_token(table: Tensor, role: str) -> Tensor:
        arrays.require_rank(table, role, 3 if places is None else 2)
        node.host.require_at_least(table.shape[-1], half, f"{role} is too narrow")
        rows = table if places is None else arrays.take(table, places, 0)
        arrays.require_rank(rows, f"{role} at position_ids", 3)
        rows = arrays.expand(arrays.narrow(rows, 2, 0, half), [batch, length, half])
        arrays.require_shape(rows, [batch, length, half], f"{role}, for each token,")
        return rows

    cosines, sines = by_token(cosines, "cos_cache"), by_token(sines, "sin_cache")
    rotated = _turn(heads, cosines, sines, node.flag("interleaved"))
    return merge_heads(rotated) if x.rank == 3 else rotated
