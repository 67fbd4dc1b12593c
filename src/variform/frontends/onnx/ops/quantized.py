"""Quantized operators."""

from functools import partial

from variform.builder import Tensor, arrays, dtypes, reducing
from variform.builder.codes import dequantized, quantized
from variform.builder.dtypes import FLOAT32, INT8, INT32, UINT8, DType
from variform.dialects import nn
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops import windows
from variform.frontends.onnx.ops.casts import convert, decoded
from variform.frontends.onnx.ops.convolution import add_bias
from variform.frontends.onnx.table import MICROSOFT, OperatorTable
from variform.ir.expressions import ceildiv, product

OPERATORS = OperatorTable()


def spread(parameter: Tensor, x: Tensor, axis: int, block: int = 0) -> Tensor:
    """A scale or a zero point, for the whole tensor, an axis or blocks, shaped to broadcast."""
    if product(parameter.shape) == 1 and not (block and parameter.rank == x.rank):
        return arrays.reshape(parameter, [])
    axis = x.axis(axis)
    if not block:
        return arrays.along(parameter, axis, x.rank)
    blocks = arrays.replaced(x.shape, axis, ceildiv(x.shape[axis], block))
    arrays.require_shape(parameter, blocks, "a scale or zero point")
    return x.builder.generate(
        x.shape, lambda *i: parameter[arrays.replaced(i, axis, i[axis] / block)]
    )


def _apply(
    kind: type[nn.QuantizationOp], x: Tensor, scale: Tensor, zero: Tensor | None, code: DType
) -> Tensor:
    """Quantizes to codes of a type, or dequantizes from them."""
    is_quantizing = kind is nn.QuantizeOp
    if code.kind not in "iu" or code.itemsize > (2 if is_quantizing else 4):
        raise CompileError(f"{code.name} is not a quantized type")
    zeros = [] if zero is None else [decoded(zero)]
    if any(each.dtype != code for each in zeros):
        raise CompileError(f"the zero point must be {code.name}, not {zeros[0].dtype.name}")
    return x.map(partial(quantized, code) if is_quantizing else dequantized, scale, *zeros)


def centered(x: Tensor, zero: Tensor | None) -> Tensor:
    """The distance from the zero point, as int32 or, for a narrow float, float32."""
    codes = decoded(x)
    if x.dtype in dtypes.NARROW_FLOATS:
        return codes if zero is None else codes - decoded(zero)
    return _apply(nn.DequantizeOp, codes, x.builder.full([], 1, INT32), zero, codes.dtype)


def dequantize(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    scale = decoded(scale).astype(FLOAT32)
    if x.dtype in dtypes.NARROW_FLOATS:
        return centered(x, zero) * scale
    codes = decoded(x)
    return _apply(nn.DequantizeOp, codes, scale, zero, codes.dtype)


def quantize(
    x: Tensor, scale: Tensor, zero: Tensor | None, dtype: DType, saturate: bool = True
) -> Tensor:
    if x.dtype in dtypes.HALVES:
        return to_grid((x / scale).widened(), zero, dtype, saturate)
    scale = scale.astype(x.dtype)
    if dtype in dtypes.NARROW_FLOATS:
        steps = x / scale if zero is None else x / scale + decoded(zero).astype(x.dtype)
        return convert(steps, dtype, saturate)
    if dtype in dtypes.NARROW_INTEGERS:
        low, high = dtypes.extremes(dtype)
        return convert(quantize(x, scale, zero, INT8 if low else UINT8).clamp(low, high), dtype)
    return _apply(nn.QuantizeOp, x, scale, zero, dtype)


def to_grid(steps: Tensor, zero: Tensor | None, dtype: DType, saturate: bool = True) -> Tensor:
    """Real multiples of the scale as quantized values."""
    return quantize(steps, steps.builder.full([], 1, steps.dtype), zero, dtype, saturate)


def _parameters(
    node: Node, x: Tensor, scale: Tensor, zero: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    axis, block = node.int("axis", 1), node.int("block_size", 0)
    if block < 0:
        raise CompileError(f"block_size {block} is negative")
    zero = None if zero is None else spread(zero, x, axis, block)
    return spread(decoded(scale), x, axis, block), zero


@OPERATORS.define("QuantizeLinear")
@OPERATORS.define("QuantizeLinear", domain=MICROSOFT)
def quantize_linear(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    dtype = node.dtype("output_dtype", UINT8 if zero is None else zero.dtype)
    scale, zero = _parameters(node, x, scale, zero)
    precision = node.dtype("precision", scale.dtype if dtypes.is_float(scale.dtype) else FLOAT32)
    if not dtypes.is_float(precision):
        raise CompileError(f"precision must be a floating-point type, not {precision.name}")
    x, scale = x.astype(precision), scale.astype(precision)
    return quantize(x, scale, zero, dtype, node.flag("saturate", True))


@OPERATORS.define("DequantizeLinear")
@OPERATORS.define("DequantizeLinear", domain=MICROSOFT)
def dequantize_linear(node: Node, x: Tensor, scale: Tensor, zero: Tensor | None = None) -> Tensor:
    scale, zero = _parameters(node, x, scale, zero)
    return dequantize(x, scale, zero).astype(node.dtype("output_dtype", scale.dtype))


@OPERATORS.define("DynamicQuantizeLinear")
def dynamic_quantize(node: Node, x: Tensor) -> list[Tensor]:
    least, greatest = reducing.bounds(x)
    low, high = least.minimum(0), greatest.maximum(0)
    scale = high.equals(low).select(1, (high - low) / 255)
    zero = to_grid(-low / scale, None, UINT8)
    return [quantize(x, scale, zero, UINT8), scale, zero]


def _per_row(parameter: Tensor) -> Tensor:
    is_vector = parameter.rank == 1 and parameter.shape != (1,)
    return arrays.unsqueeze(parameter, 1) if is_vector else _per_column(parameter)


def _per_column(parameter: Tensor) -> Tensor:
    return arrays.reshape(parameter, []) if parameter.shape == (1,) else parameter


@OPERATORS.define("MatMulInteger")
def matmul_integer(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a_zero = None if a_zero is None else _per_row(a_zero)
    b_zero = None if b_zero is None else _per_column(b_zero)
    return reducing.matmul(centered(a, a_zero), centered(b, b_zero))


@OPERATORS.define("ConvInteger")
def conv_integer(
    node: Node, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    x_zero = None if x_zero is None else arrays.reshape(x_zero, [])
    w_zero = None if w_zero is None else spread(w_zero, w, 0)
    return windows.convolve(node, centered(x, x_zero), centered(w, w_zero))


@OPERATORS.define("QLinearMatMul", widen=True)
def qlinear_matmul(node: Node, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    factor = _per_row(a_scale) * _per_column(b_scale) / _per_row(scale)
    sums = matmul_integer(node, a, b, a_zero, b_zero)
    return to_grid(sums.astype(FLOAT32) * factor, _per_row(zero), zero.dtype)


@OPERATORS.define("QLinearConv")
def qlinear_conv(node: Node, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    sums = add_bias(conv_integer(node, x, w, x_zero, w_zero), bias[0] if bias else None)
    factor = spread(x_scale * w_scale / scale, sums, 1)
    return to_grid(sums.astype(FLOAT32) * factor, spread(zero, sums, 1), zero.dtype)
