"""Rotary position embedding."""

from variform.builder import Scalar, Tensor, arrays
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.microsoft.heads import is_on, merge_heads, positions, split_heads
from variform.frontends.onnx.table import MICROSOFT, OperatorTable

OPERATORS = OperatorTable()


def _check_tables(cosines: Tensor, sines: Tensor) -> None:
    arrays.require_rank(cosines, "cos_cache", 2)
    arrays.require_shape(sines, cosines.shape, "sin_cache")


def rotate(
    x: Tensor, places: Tensor, cosines: Tensor, sines: Tensor, is_interleaved: bool
) -> Tensor:
    """Turns pairs among the first features of each head by the angles for its position."""
    _check_tables(cosines, sines)
    batch, _, length, depth = x.shape
    half = cosines.shape[1]
    x.builder.host.require_at_least(depth, 2 * half, "cos_cache is wider than half a head")
    places = arrays.expand(places, [batch, length])
    arrays.require_shape(places, [batch, length], "position_ids")
    cosines, sines = (arrays.take(table, places, 0, wraps=False) for table in (cosines, sines))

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
    if rotated_count := node.int("rotary_embedding_dim", 0):
        if rotated_count < 0 or rotated_count % 2:
            raise CompileError(f"rotary_embedding_dim {rotated_count} must be even and positive")
        cosines, sines = (_in_rows_of(table, rotated_count // 2) for table in (cosines, sines))
    if places.rank < 2:
        first = arrays.flatten(places)
        arrays.require_shape(first, [1], "position_ids without a batch axis")
        places = positions(x, heads.shape[2]).astype(places.dtype) + arrays.reshape(first, [])
    rotated = rotate(heads, places, cosines, sines, is_on(node, "interleaved"))
    return merge_heads(rotated) if x.rank == 3 else rotated
