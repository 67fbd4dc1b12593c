"""`nn.quantize` and `nn.dequantize`, as rules over elements."""

from variform.builder import dtypes
from variform.builder.dtypes import DType
from variform.builder.scalars import Scalar
from variform.dialects import nn


def quantized(code: DType, x: Scalar, scale: Scalar, *zero: Scalar) -> Scalar:
    return _emit(nn.QuantizeOp, code, code, x, scale, *zero)


def dequantized(x: Scalar, scale: Scalar, *zero: Scalar) -> Scalar:
    return _emit(nn.DequantizeOp, x.dtype, scale.dtype, x, scale, *zero)


def _emit(kind: type[nn.QuantizationOp], code: DType, result: DType, *elements: Scalar) -> Scalar:
    values = (each.value for each in elements)
    op = kind(*values, unsigned=code.kind == "u", type=dtypes.ir_type(result))
    return elements[0].emit(op, result)
