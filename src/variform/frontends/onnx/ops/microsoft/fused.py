"""Chains of standard operators, as one node."""

from collections.abc import Sequence

from variform.builder import Scalar, Tensor, arrays, reducing
from variform.builder.dtypes import FLOAT32, INT32
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.activations import FUNCTIONS, gelu, sigmoid
from variform.frontends.onnx.ops.convolution import conv
from variform.frontends.onnx.ops.linear import gemm
from variform.frontends.onnx.ops.normalization import inverse_rms, layer_norm, rms_norm
from variform.frontends.onnx.table import MICROSOFT, OperatorTable

OPERATORS = OperatorTable()


def _plus(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias


@OPERATORS.define("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT, widen=True)
def bias_gelu(node: Node, x: Tensor, bias: Tensor | None = None) -> Tensor:
    return gelu(_plus(x, bias), tanh=node.op_type == "FastGelu")


@OPERATORS.define("QuickGelu", domain=MICROSOFT, widen=True)
def quick_gelu(node: Node, x: Tensor) -> Tensor:
    return x.map(lambda x: x * sigmoid(x * node.float("alpha", 1.702)))


def _skip_sum(x: Tensor, skip: Tensor, bias: Tensor | None) -> Tensor:
    total = _plus(x.widened(), None if bias is None else bias.widened()) + skip.widened()
    arrays.require_shape(total, x.shape, "the sum with skip")
    return total


# These two widen their own inputs, because their statistics stay float32.
@OPERATORS.define("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, shift: Tensor | None, bias: Tensor | None
) -> list[Tensor | None]:
    total, epsilon = _skip_sum(x, skip, bias), node.float("epsilon", 1e-12)
    shift = None if shift is None else shift.widened()
    result = layer_norm(total, scale.widened(), shift, -1, epsilon)
    mean = inverse = None
    if node.wants(1) or node.wants(2):
        mean = reducing.mean(total, [-1])
        mean, inverse = mean.astype(FLOAT32), inverse_rms(total - mean, -1, epsilon)
    return [result.astype(x.dtype), mean, inverse, total.astype(x.dtype)]


@OPERATORS.define("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None
) -> list[Tensor | None]:
    total, epsilon = _skip_sum(x, skip, bias), node.float("epsilon", 1e-12)
    result = rms_norm(total, scale.widened(), -1, epsilon)
    mean = node.builder.full([*x.shape[:-1], 1], 0, FLOAT32) if node.wants(1) else None
    inverse = inverse_rms(total, -1, epsilon) if node.wants(2) else None
    return [result.astype(x.dtype), mean, inverse, total.astype(x.dtype)]


@OPERATORS.define("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    node: Node,
    tokens: Tensor,
    segments: Tensor | None,
    token_table: Tensor,
    position_table: Tensor,
    segment_table: Tensor | None,
    scale: Tensor,
    shift: Tensor,
    mask: Tensor | None,
    positions: Tensor | None = None,
) -> list[Tensor]:
    def rows(table: Tensor, ids: Tensor) -> Tensor:
        return arrays.take(table, ids, 0, wraps=False)

    batch, length = tokens.shape
    if positions is None:
        positions = node.builder.generate([length], lambda i: i.astype(INT32))
    total = rows(token_table, tokens) + rows(position_table, positions)
    if segment_table is not None:
        segments = node.builder.full([1], 0, INT32) if segments is None else segments
        total = total + rows(segment_table, segments)
    elif segments is not None:
        raise CompileError("segment_ids needs segment_embedding")
    if mask is None:
        lengths = node.builder.full([batch], 0, INT32)
    else:
        lengths = reducing.reduce(reducing.SUM, mask.equals(1).astype(INT32), [1], keep=False)
    return [layer_norm(total, scale, shift, -1, node.float("epsilon", 1e-12)), lengths, total]


_ACTIVATIONS = {
    **FUNCTIONS,
    "Clip": (Scalar.clamp, ("min", "max")),
    "Tanh": (Scalar.tanh, ()),
}


def _activated(node: Node, x: Tensor, numbers: Sequence[float]) -> Tensor:
    name = node.choice("activation", "", *_ACTIVATIONS)
    if not name:
        return x
    function, attributes = _ACTIVATIONS[name]
    if len(numbers) != len(attributes):
        raise CompileError(f"{name} takes {len(attributes)} parameters, not {len(numbers)}")
    return x.map(lambda element: function(element, *numbers))


@OPERATORS.define("FusedConv", domain=MICROSOFT, widen=True)
def fused_conv(
    node: Node, x: Tensor, weights: Tensor, bias: Tensor | None = None, skip: Tensor | None = None
) -> Tensor:
    total = _plus(conv(node, x, weights, bias), skip)
    return _activated(node, total, node.floats("activation_params", []))


@OPERATORS.define("FusedGemm", domain=MICROSOFT, widen=True)
def fused_gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    _, parameters = _ACTIVATIONS.get(node.string("activation", ""), (None, ()))
    numbers = [node.float(f"activation_{name}") for name in parameters]
    return _activated(node, gemm(node, a, b, c), numbers)


@OPERATORS.define("FusedMatMul", domain=MICROSOFT, widen=True)
def fused_matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    def arranged(x: Tensor, name: str) -> Tensor:
        x = arrays.move_axis(x, 0, -2) if node.flag(f"transBatch{name}") else x
        return arrays.move_axis(x, -1, -2) if node.flag(f"trans{name}") and x.rank > 1 else x

    if node.flag("transA") and a.rank > b.rank == 1:
        # ONNX Runtime reshapes the matrix here, where its own optimizer meant a transpose.
        raise CompileError("transA is not supported when B is a vector")
    return reducing.matmul(arranged(a, "A"), arranged(b, "B")) * node.float("alpha", 1)
