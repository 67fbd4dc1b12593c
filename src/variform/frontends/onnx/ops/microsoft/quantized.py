"""Operators on 8-bit activations."""

from collections.abc import Callable, Sequence
from typing import Any

from variform.builder import Tensor, arrays, reducing
from variform.builder.dtypes import FLOAT32
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops import activations, pooling, recurrent, windows
from variform.frontends.onnx.ops.microsoft.attention import attend_projected
from variform.frontends.onnx.ops.microsoft.fused import embed_layer_norm
from variform.frontends.onnx.ops.quantized import (
    centered,
    dequantize,
    dynamic_quantize,
    matmul_integer,
    quantize,
    to_grid,
)
from variform.frontends.onnx.table import MICROSOFT, OperatorTable
from variform.ir.expressions import product

OPERATORS = OperatorTable()


@OPERATORS.define("QLinearAdd", "QLinearMul", domain=MICROSOFT)
def qlinear_binary(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None,
) -> Tensor:
    first, second = dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)
    result = first + second if node.op_type == "QLinearAdd" else first * second
    return quantize(result, scale, zero, a.dtype)


def _average_pool(node: Node, x: Tensor) -> Tensor:
    """Unlike AveragePool, it rounds up under VALID too, and counts the overhang with the pads."""
    if windows.padding_mode(node) == "VALID":
        unpadded = {k: v for k, v in node.attributes.items() if k not in ("auto_pad", "pads")}
        node = Node(node.proto, node.opset, unpadded, node.scope)
    is_last = node.flag("channels_last")
    x = arrays.move_axis(x, -1, 1) if is_last else x
    if node.flag("count_include_pad"):
        kernel = node.ints("kernel_shape")
        slides = windows.sliding_windows(node, x.shape[2:], kernel)
        means = pooling.pool(reducing.SUM, x, slides) / product(kernel)
    else:
        means = pooling.average_pool(node, x)
    return arrays.move_axis(means, 1, -1) if is_last else means


_IN_FLOATS: dict[str, Callable[[Node, Tensor], Tensor]] = {
    "QLinearAveragePool": _average_pool,
    "QLinearLeakyRelu": lambda node, x: (x < 0).select(x * node.float("alpha", 0.01), x),
    "QLinearSigmoid": lambda node, x: x.map(activations.sigmoid),
}


@OPERATORS.define(*_IN_FLOATS, domain=MICROSOFT)
def qlinear_unary(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None,
) -> Tensor:
    result = _IN_FLOATS[node.op_type](node, dequantize(x, x_scale, x_zero))
    return quantize(result, scale, zero, x.dtype)


@OPERATORS.define("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    node: Node, x: Tensor, x_scale: Tensor, x_zero: Tensor | None, scale: Tensor, zero: Tensor
) -> Tensor:
    axis = x.axis(node.int("axis", -1))
    shape = x.shape if node.int("opset") >= 13 else [*x.shape[:axis], product(x.shape[axis:])]
    weights = reducing.softmax(arrays.reshape(dequantize(x, x_scale, x_zero), shape), axis)
    # The kernel puts a whole number of steps between 0 and 1.
    return to_grid(arrays.reshape(weights, x.shape) * (1 / scale).floor(), zero, x.dtype)


def _dequantized(triples: Sequence[Tensor]) -> list[Tensor]:
    """Each operand comes with its scale and its zero point."""
    if len(triples) % 3:
        raise CompileError("needs a scale and a zero point for each operand")
    return list(map(dequantize, triples[::3], triples[1::3], triples[2::3]))


@OPERATORS.define("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(node: Node, scale: Tensor, zero: Tensor, *triples: Tensor) -> Tensor:
    parts = [quantize(part, scale, zero, zero.dtype) for part in _dequantized(triples)]
    return arrays.concatenate(parts, node.int("axis"))


@OPERATORS.define("QLinearWhere", domain=MICROSOFT)
def qlinear_where(node: Node, condition: Tensor, *inputs: Tensor) -> Tensor:
    *triples, scale, zero = inputs
    if_true, if_false = _dequantized(triples)
    return quantize(condition.select(if_true, if_false), scale, zero, zero.dtype)


@OPERATORS.define("QLinearGlobalAveragePool", domain=MICROSOFT)
def qlinear_global_average_pool(
    node: Node, x: Tensor, x_scale: Tensor, x_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    axes = range(1, x.rank - 1) if node.flag("channels_last") else range(2, x.rank)
    sums = reducing.reduce(reducing.SUM, centered(x, x_zero), axes)
    factor = x_scale / (scale * product(x.shape[axis] for axis in axes))
    return to_grid(sums.astype(FLOAT32) * factor, zero, x.dtype)


@OPERATORS.define("QGemm", domain=MICROSOFT)
def qgemm(
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
) -> Tensor:
    a, b = (
        arrays.transpose(x, (1, 0)) if node.flag(f) else x
        for x, f in ((a, "transA"), (b, "transB"))
    )
    sums = matmul_integer(node, a, b, a_zero, b_zero)
    sums = (sums if bias is None else sums + bias).astype(FLOAT32)
    factor = a_scale * node.float("alpha", 1) * b_scale
    if scale is not None:
        factor = factor / scale
    elif zero is not None:
        raise CompileError("y_zero_point needs y_scale")
    return sums * factor if zero is None else to_grid(sums * factor, zero, zero.dtype)


@OPERATORS.define("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    node: Node,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    if bias is not None:
        # The kernel applies the scales of rows last, so to the bias too.
        for scale in (a_scale, b_scale):
            bias = bias * scale if scale.rank > 1 and scale.shape[-2] != 1 else bias
    sums = matmul_integer(node, a, b, a_zero, b_zero).astype(FLOAT32)
    result = (sums * (a_scale.widened() * b_scale.widened())).astype(a_scale.dtype)
    return result if bias is None else result + bias


@OPERATORS.define("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantize_matmul(
    node: Node,
    a: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    codes, scale, zero = dynamic_quantize(node, a)
    return matmul_integer_to_float(node, codes, b, scale, b_scale, zero, b_zero, bias)


@OPERATORS.define("QAttention", domain=MICROSOFT)
def quantized_attention(
    node: Node,
    x: Tensor,
    weights: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    past: Tensor | None = None,
) -> list[Tensor | None]:
    projected = matmul_integer_to_float(
        node, x, weights, x_scale, weight_scale, x_zero, weight_zero, bias
    )
    return attend_projected(node, projected, mask, past, None)


@OPERATORS.define("QEmbedLayerNormalization", domain=MICROSOFT)
def quantized_embed_layer_norm(
    node: Node, tokens: Tensor, segments: Tensor | None, *inputs: Any
) -> list[Tensor]:
    tables, mask, scales, zeros = inputs[:5], inputs[5], inputs[6:11], inputs[11:]
    words, places, kinds, gamma, beta = zip(tables, scales, zeros, strict=True)
    if (kinds[0] is None) != (kinds[1] is None):
        raise CompileError("needs both segment_embedding and its scale, or neither")
    segment_table = None if kinds[0] is None else dequantize(*kinds)
    embeddings = dequantize(*words), dequantize(*places), segment_table
    norm = dequantize(*gamma), dequantize(*beta)
    return embed_layer_norm(node, tokens, segments, *embeddings, *norm, mask)[:2]


@OPERATORS.define("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    node: Node, x: Tensor, weights: Tensor, recurrence: Tensor, *inputs: Any
) -> list[Tensor]:
    """Rounds what each product reads to 8 bits."""
    usual, parameters = inputs[:5], inputs[5:]

    def decoded(codes: Tensor, which: int, direction: int) -> Tensor:
        grid = parameters[2 * which : 2 * which + 2]
        grids = (arrays.reshape(each, [weights.shape[0], None, 1]) for each in grid)
        return dequantize(codes, *(arrays.row(each, direction) for each in grids))

    def rounded(factor: Tensor) -> Tensor:
        return dequantize(*dynamic_quantize(node, factor))

    kind = recurrent.LSTM._replace(rounded=rounded, decoded=decoded)
    matrices = (arrays.transpose(each, (0, 2, 1)) for each in (weights, recurrence))
    return recurrent.layer(node, kind, x, *matrices, *usual)
