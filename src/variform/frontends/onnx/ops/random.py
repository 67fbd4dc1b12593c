"""Random numbers, as a hash of each element's position and of a seed or of fresh entropy."""

import math
import zlib
from collections.abc import Sequence

from variform.builder import Scalar, Tensor, arrays, reducing, sequential
from variform.builder.dtypes import BOOL, FLOAT32, INT32, UINT32
from variform.dialects import flow
from variform.dialects.math import CosOp
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import Size, product

OPERATORS = OperatorTable()


def _mix(bits: Scalar) -> Scalar:
    """The finalizer of MurmurHash3."""
    bits = (bits ^ (bits >> 16)) * 0x85EBCA6B
    bits = (bits ^ (bits >> 13)) * 0xC2B2AE35
    return bits ^ (bits >> 16)


def uniform(node: Node, shape: Sequence[Size], stream: int = 0) -> Tensor:
    """float32s in [0, 1). Streams are independent."""
    builder, seed = node.builder, node.attributes.get("seed")
    name = node.proto.output[0] if seed is None else (seed.f, seed.i)
    keys = builder.constant([zlib.crc32(f"{name} {stream} {n}".encode()) for n in (0, 1)], UINT32)
    if seed is None:
        keys ^= builder.wrap(builder.ops.emit(flow.EntropyOp()), UINT32)
    else:
        for position in builder.place.passes:
            keys = keys.map(lambda key, n: _mix(key + n), builder.constant([position], UINT32))

    def draw(offset: Scalar) -> Scalar:
        bits = _mix(_mix(offset.astype(UINT32) + keys[[0]]) ^ keys[[1]])
        return (bits >> 8).astype(FLOAT32) * 2**-24

    return arrays.reshape(builder.generate([product(shape)], draw), shape)


@OPERATORS.define("RandomUniform", "RandomUniformLike", "RandomNormal", "RandomNormalLike")
def random(node: Node, like: Tensor | None = None) -> Tensor:
    shape: Sequence[Size] = node.ints("shape") if like is None else like.shape
    draws = uniform(node, shape)
    if "Uniform" in node.op_type:
        draws = draws * (node.float("high") - node.float("low")) + node.float("low")
    else:
        radius = ((1 - draws).log() * -2).sqrt()
        normal = radius * (uniform(node, shape, stream=1) * math.tau).call(CosOp)
        draws = normal * node.float("scale") + node.float("mean")
    return draws.astype(node.dtype("dtype", FLOAT32 if like is None else like.dtype))


@OPERATORS.define("Bernoulli")
def bernoulli(node: Node, chances: Tensor) -> Tensor:
    hits = uniform(node, chances.shape) < chances.astype(FLOAT32)
    return hits.astype(node.dtype("dtype", chances.dtype))


@OPERATORS.define("Multinomial")
def multinomial(node: Node, logits: Tensor) -> Tensor:
    batch, classes = logits.shape
    bounds = sequential.scan(Scalar.__add__, reducing.softmax(logits.astype(FLOAT32), 1), 1)
    draws = uniform(node, [batch, node.int("sample_size"), 1])
    passed = (arrays.unsqueeze(bounds, 1) <= draws).astype(INT32)
    chosen = reducing.reduce(reducing.SUM, passed, [2], keep=False).minimum(classes - 1)
    return chosen.astype(node.dtype("dtype"))


@OPERATORS.define("Dropout")
def dropout(
    node: Node, x: Tensor, ratio: Tensor | None = None, is_training: Tensor | None = None
) -> list[Tensor]:
    builder = node.builder
    if is_training is None or (is_training.constant is not None and not is_training.holds()):
        return [x, builder.full(x.shape, 1, BOOL if node.opset >= 10 else x.dtype)]
    ratio = builder.constant(0.5, FLOAT32) if ratio is None else ratio.astype(FLOAT32)
    ratio = arrays.reshape(is_training.select(ratio, 0), [])
    stays = uniform(node, x.shape) >= ratio
    return [stays.select(x / (1 - ratio).astype(x.dtype), 0), stays]
