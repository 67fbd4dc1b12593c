"""Chains of standard operators, as one node."""

from collections.abc import Sequence

from variform.errors import CompileError
from variform.frontends.onnx.builder import Scalar, Tensor, arrays, reducing
from variform.frontends.onnx.builder.dtypes import INT32
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.activations import FUNCTIONS, gelu, sigmoid
from variform.frontends.onnx.ops.convolution import conv
from variform.frontends.onnx.ops.linear import gemm
from variform.frontends.onnx.ops.normalization import layer_norm, rms_norm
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


@OPERATORS.define("SkipLayerNormalization", domain=MICROSOFT, widen=True)
def skip_layer_norm(
    node: Node,
    x: Tensor,
    skip: Tensor,
    scale: Tensor,
    shift: Tensor | None = None,
    bias: Tensor | None = None,
) -> list[Tensor | None]:
    total = _plus(x, bias) + skip
    return [layer_norm(total, scale, shift, -1, node.float("epsilon", 1e-12)), None, None, total]


@OPERATORS.define("SkipSimplifiedLayerNormalization", domain=MICROSOFT, widen=True)
def skip_rms_norm(
    node: Node, x: Tensor, skip: Tensor, scale: Tensor, bias: Tensor | None = None
) -> list[Tensor | None]:
    total = _plus(x, bias) + skip
    return [rms_norm(total, scale, -1, node.float("epsilon", 1e-12)), None, None, total]


@OPERATORS.define("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    node: Node,
    tokens: Tensor,
    segments: Tensor | None = None,
    token_table: Tensor | None = None,
    position_table: Tensor | None = None,
    segment_table: Tensor | None = None,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
) -> list[Tensor]:
    node.ignore("mask_index_type")
    if token_table is None or position_table is None or scale is None:
        raise CompileError("needs word and position embeddings, and gamma")
    batch, length = tokens.shape
    if positions is None:
        positions = node.builder.generate([length], lambda i: i.astype(INT32))
    total = arrays.take(token_table, tokens, 0) + arrays.take(position_table, positions, 0)
    if segments is not None and segment_table is not None:
        total = total + arrays.take(segment_table, segments, 0)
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
    node.ignore("kernel_shape")
    total = _plus(conv(node, x, weights, bias), skip)
    return _activated(node, total, node.floats("activation_params", []))


@OPERATORS.define("FusedGemm", domain=MICROSOFT, widen=True)
def fused_gemm(node: Node, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    node.ignore("beta")
    names = [f"activation_{name}" for name in ("alpha", "beta", "gamma")]
    return _activated(node, gemm(node, a, b, c), list(map(node.float, filter(node.has, names))))


@OPERATORS.define("FusedMatMul", domain=MICROSOFT, widen=True)
def fused_matmul(node: Node, a: Tensor, b: Tensor) -> Tensor:
    def arranged(x: Tensor, name: str) -> Tensor:
        x = arrays.move_axis(x, 0, -2) if node.flag(f"transBatch{name}") else x
        return arrays.move_axis(x, -1, -2) if node.flag(f"trans{name}") and x.rank > 1 else x

    return reducing.matmul(arranged(a, "A"), arranged(b, "B")) * node.float("alpha", 1)
