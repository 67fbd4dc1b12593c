"""Operators on 8-bit activations."""

from collections.abc import Callable, Sequence

from variform.errors import CompileError
from variform.frontends.onnx.builder import Tensor, arrays, reducing
from variform.frontends.onnx.builder.dtypes import FLOAT32
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops import activations, pooling, recurrent
from variform.frontends.onnx.ops.integers import centered
from variform.frontends.onnx.ops.microsoft.attention import attend_projected
from variform.frontends.onnx.ops.microsoft.fused import embed_layer_norm
from variform.frontends.onnx.ops.quantized import (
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
    a_zero: Tensor | None = None,
    b: Tensor | None = None,
    b_scale: Tensor | None = None,
    b_zero: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
) -> Tensor:
    if b is None or b_scale is None or scale is None:
        raise CompileError("needs both operands and all three scales")
    first, second = dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)
    result = first + second if node.op_type == "QLinearAdd" else first * second
    return quantize(result, scale, zero, a.dtype)


def _average_pool(node: Node, x: Tensor) -> Tensor:
    if not node.flag("channels_last"):
        return pooling.average_pool(node, x)
    return arrays.move_axis(pooling.average_pool(node, arrays.move_axis(x, -1, 1)), 1, -1)


def _softmax(node: Node, x: Tensor) -> Tensor:
    axis = x.axis(node.int("axis", -1))
    shape = x.shape if node.int("opset") >= 13 else [*x.shape[:axis], product(x.shape[axis:])]
    return arrays.reshape(reducing.softmax(arrays.reshape(x, shape), axis), x.shape)


_IN_FLOATS: dict[str, Callable[[Node, Tensor], Tensor]] = {
    "QLinearAveragePool": _average_pool,
    "QLinearLeakyRelu": lambda node, x: (x < 0).select(x * node.float("alpha", 0.01), x),
    "QLinearSigmoid": lambda node, x: x.map(activations.sigmoid),
    "QLinearSoftmax": _softmax,
}


@OPERATORS.define(*_IN_FLOATS, domain=MICROSOFT)
def qlinear_unary(
    node: Node,
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
) -> Tensor:
    if scale is None:
        raise CompileError("needs the result's scale")
    result = _IN_FLOATS[node.op_type](node, dequantize(x, x_scale, x_zero))
    return quantize(result, scale, zero, x.dtype)


def _dequantized(triples: Sequence[Tensor | None]) -> list[Tensor]:
    """Each operand comes with its scale and its zero point."""
    given = [each for each in triples if each is not None]
    if not given or len(given) < len(triples) or len(given) % 3:
        raise CompileError("needs a scale and a zero point for each operand")
    return list(map(dequantize, given[::3], given[1::3], given[2::3]))


@OPERATORS.define("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(node: Node, scale: Tensor, zero: Tensor, *triples: Tensor | None) -> Tensor:
    parts = [quantize(part, scale, zero, zero.dtype) for part in _dequantized(triples)]
    return arrays.concatenate(parts, node.int("axis"))


@OPERATORS.define("QLinearWhere", domain=MICROSOFT)
def qlinear_where(node: Node, condition: Tensor, *inputs: Tensor | None) -> Tensor:
    *triples, scale, zero = inputs
    if scale is None or zero is None:
        raise CompileError("needs the result's scale and zero point")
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
    if scale is None or zero is None:
        return sums * factor
    return to_grid(sums * (factor / scale), zero, zero.dtype)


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
def quantized_embed_layer_norm(node: Node, tokens: Tensor, *inputs: Tensor | None) -> list[Tensor]:
    if len(inputs) != 17:
        raise CompileError(f"can't take {1 + len(inputs)} inputs")
    segments, tables, mask, scales, zeros = (
        inputs[0],
        inputs[1:6],
        inputs[6],
        inputs[7:12],
        inputs[12:],
    )
    words, places, kinds, gamma, beta = (
        None if table is None or scale is None else dequantize(table, scale, zero)
        for table, scale, zero in zip(tables, scales, zeros, strict=True)
    )
    return embed_layer_norm(node, tokens, segments, words, places, kinds, gamma, beta, mask)


@OPERATORS.define("DynamicQuantizeLSTM", domain=MICROSOFT)
def dynamic_quantize_lstm(
    node: Node, x: Tensor, weights: Tensor, recurrence: Tensor, *inputs: Tensor | None
) -> list[Tensor]:
    """Rounds what each product reads to 8 bits, and multiplies in floats."""
    node.ignore("hidden_size")
    usual, parameters = inputs[:5], [each for each in inputs[5:] if each is not None]
    if len(parameters) != 4:
        raise CompileError("needs the scales and zero points of W and R")

    def real(codes: Tensor, *grid: Tensor) -> Tensor:
        scale, zero = (arrays.reshape(each, [codes.shape[0], None, 1]) for each in grid)
        return dequantize(arrays.transpose(codes, (0, 2, 1)), scale, zero)

    def rounded(factor: Tensor) -> Tensor:
        return dequantize(*dynamic_quantize(node, factor))

    matrices = real(weights, *parameters[:2]), real(recurrence, *parameters[2:])
    return recurrent.layer(node, recurrent.LSTM._replace(rounded=rounded), x, *matrices, *usual)
