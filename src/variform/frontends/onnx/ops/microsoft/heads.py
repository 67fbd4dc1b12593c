"""The steps that attention operators share, on tensors of [batch, heads, sequence, depth]."""

from variform.builder import Tensor, arrays, reducing
from variform.builder.dtypes import INT32
from variform.frontends.onnx.node import Node
from variform.ir.expressions import Size

# ONNX Runtime hides a key with the least float32, not with an infinity.
LOWEST = -3.4028234663852886e38


def is_on(node: Node, name: str) -> bool:
    """These kernels take any value but 1 as off."""
    return node.int(name, 0) == 1


def positions(like: Tensor, size: Size) -> Tensor:
    return like.builder.generate([size], lambda i: i.astype(INT32))


def split_heads(x: Tensor, heads: Size) -> Tensor:
    batch, length, width = x.shape
    return arrays.transpose(arrays.reshape(x, [batch, length, heads, width // heads]), (0, 2, 1, 3))


def merge_heads(x: Tensor) -> Tensor:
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


def scaled_products(node: Node, queries: Tensor, keys: Tensor) -> Tensor:
    products, scale = _per_group(queries, keys, "nk"), node.float("scale", 0)
    return products.map(lambda x: x * (scale or 1 / x.like(queries.shape[-1]).sqrt()))


def weighted_sums(weights: Tensor, values: Tensor) -> Tensor:
    return _per_group(weights, values, "kn")
