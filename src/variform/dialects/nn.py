"""Neural-network ops that are worth knowing whole, before they are taken apart."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from variform.dialects.arith import Array, Elementwise, UnaryOp
from variform.dialects.interfaces import KnowsShape, shaped_type
from variform.dialects.mixed import Mixed
from variform.ir.attributes import FloatAttr
from variform.ir.context import Dialect
from variform.ir.core import Value
from variform.ir.declaration import Codec
from variform.ir.fields import INT64, Attr, Flag, Operand, OptionalOperand, Result, instance_of
from variform.ir.inlining import INLINE_ANYWHERE
from variform.ir.interning import Type
from variform.ir.traits import Pure, SameOperandsAndResultType
from variform.ir.types import (
    F32,
    F64,
    I8,
    I16,
    I32,
    FloatType,
    TensorType,
    bit_width,
    dtype_of,
    with_element,
)

GELU_TANH_SCALE = math.sqrt(2 / math.pi)
GELU_TANH_CUBIC = 0.044715

_DOUBLE: Codec[float] = Codec(
    "float", instance_of(FloatAttr).accepts, lambda v: FloatAttr.of(v, F64), lambda a: a.value
)


class GeluOp(UnaryOp):
    """`x * P(X <= x)` for a standard normal X, or with `tanh` the usual approximation of that."""

    name = "nn.gelu"
    tanh = Flag()

    def evaluate(self, *operands: Array) -> Any:
        x = operands[0].astype(np.float64)
        # These forms of `1 + tanh` and `1 + erf` don't cancel for a negative x.
        if self.tanh:
            below = 1 / (1 + np.exp(-2 * GELU_TANH_SCALE * (x + GELU_TANH_CUBIC * x**3)))
        else:
            tails = map(math.erfc, (x * -math.sqrt(0.5)).ravel().tolist())
            below = 0.5 * np.fromiter(tails, np.float64, x.size).reshape(x.shape)
        return np.asarray(x * below).astype(operands[0].dtype)


class ScaleOp(Elementwise, SameOperandsAndResultType):
    """`input * 2^exponent`, rounded once. Both are `f32`, and the exponent is a whole number."""

    name = "nn.scale"
    input = Operand()
    exponent = Operand()

    def evaluate(self, *operands: Array) -> Any:
        number, exponent = operands
        return np.asarray(number * np.exp2(exponent.astype(np.float64))).astype(number.dtype)


class DotBytesOp(Elementwise, SameOperandsAndResultType):
    """Adds to an `i32` the four products of one word's unsigned bytes and another's signed ones.

    With `small_pairs`, the first two products are known to sum to 16 bits, and so are the last two.
    """

    name = "nn.dot_bytes"
    unsigned = Operand()
    signed = Operand()
    total = Operand()
    small_pairs = Flag()

    def evaluate(self, *operands: Array) -> Any:
        return _dot_bytes(*operands)


class DotPairsOp(Elementwise, SameOperandsAndResultType):
    """Adds to each 16-bit half of an `i32` the two products of the unsigned and the signed bytes
    in that half of two words. Each pair of products, and each sum, is known to fit."""

    name = "nn.dot_pairs"
    unsigned = Operand()
    signed = Operand()
    halves = Operand()

    def evaluate(self, *operands: Array) -> Any:
        unsigned, signed, halves = operands
        low, high = (_dot_bytes(unsigned >> n & 0xFFFF, signed >> n, halves >> n) for n in (0, 16))
        return high << 16 | low & 0xFFFF


class SumHalvesOp(Elementwise, SameOperandsAndResultType):
    """Adds to an `i32` both signed 16-bit halves of another."""

    name = "nn.sum_halves"
    halves = Operand()
    total = Operand()

    def evaluate(self, *operands: Array) -> Any:
        halves, total = operands
        return total + (halves >> 16) + (halves << 16 >> 16)


def _dot_bytes(*operands: Array) -> Array:
    unsigned, signed, total = operands
    for shift in range(0, 32, 8):
        total = total + (unsigned >> shift & 0xFF) * (signed << (24 - shift) >> 24)
    return total


class DotOddBytesOp(Elementwise, SameOperandsAndResultType):
    """Adds to an `i32` the two products of one word's 16-bit halves and another's odd bytes.

    All are signed.
    """

    name = "nn.dot_odd_bytes"
    halves = Operand()
    bytes = Operand()
    total = Operand()

    def evaluate(self, *operands: Array) -> Any:
        halves, word, total = operands
        return total + (halves >> 16) * (word >> 24) + (halves << 16 >> 16) * (word << 16 >> 24)


class DotBf16Op(Elementwise):
    """Adds to an `f32` the two products of the `bf16` halves of two `i32` words.

    Hardware may take subnormal numbers as zero, and chooses the order and rounding of the sums.
    """

    name = "nn.dot_bf16"
    lhs = Operand()
    rhs = Operand()
    total = Operand()

    syntax = "$lhs `,` $rhs `,` $total attr-dict `:` functional-type(operands, results)"

    def check(self) -> None:
        words = with_element(self.result.type, I32)
        types = [value.type for value in (*self.operands, self.result)]
        if types != [words, words, *[with_element(words, F32)] * 2]:
            self.fail("needs two i32 words, and an f32 total and result, of one shape")

    def evaluate(self, *operands: Array) -> Any:
        *words, total = operands
        for shift in (0, 16):
            lhs, rhs = (np.asarray(word >> shift << 16).view(np.float32) for word in words)
            total = total + lhs * rhs
        return total


class QuantizationOp(Elementwise):
    """A code is an integer that stands for `(code - zero) * scale`. `zero` has the code's type.

    These are ops on scalars. Indexing maps say whether a scale serves a tensor, an axis or a block.
    """

    input = Operand()
    scale = Operand()
    zero = OptionalOperand()
    unsigned = Flag()

    syntax = "$input `,` $scale (`,` $zero^)? attr-dict `:` functional-type(operands, results)"

    def _check_types(
        self, code: Type, real: Type, codes: Sequence[Type], reals: Sequence[Type]
    ) -> None:
        if code not in codes or (self.zero is not None and self.zero.type is not code):
            self.fail(f"needs a code and a zero point of one type: {', '.join(map(str, codes))}")
        if real not in reals or self.scale.type is not real:
            self.fail(f"needs a number and a scale of one type: {', '.join(map(str, reals))}")

    def _number(self, code: Array) -> Array:
        return (code.view(f"u{code.itemsize}") if self.unsigned else code).astype(np.int32)


class QuantizeOp(QuantizationOp):
    """`round(input / scale) + zero`, clamped to what a code can hold. Halves round to even."""

    name = "nn.quantize"

    def check(self) -> None:
        self._check_types(self.result.type, self.input.type, (I8, I16), (F32, F64))

    @property
    def extremes(self) -> tuple[int, int]:
        count = 1 << bit_width(self.result.type)
        return (0, count - 1) if self.unsigned else (-count // 2, count // 2 - 1)

    def evaluate(self, *operands: Array) -> Any:
        real, scale, *zero = operands
        steps = np.rint(real / scale) + sum(map(self._number, zero))
        return np.clip(steps, *self.extremes).astype(np.int32).astype(dtype_of(self.result.type))


class DequantizeOp(QuantizationOp):
    """`(input - zero) * scale`, in the type of `scale`: a float, or `i32` for exact arithmetic."""

    name = "nn.dequantize"

    def check(self) -> None:
        self._check_types(self.input.type, self.result.type, (I8, I16, I32), (F32, F64, I32))

    def evaluate(self, *operands: Array) -> Any:
        code, scale, *zero = operands
        steps = self._number(code) - sum(map(self._number, zero))
        return steps.astype(scale.dtype) * scale


class LayerNormOp(Pure, KnowsShape):
    """`(x - mean) / sqrt(variance + epsilon)`, over the dimensions from `axis` on.

    A scale and a bias are separate elementwise ops. Narrow floats are computed in `f32`.
    """

    name = "nn.layer_norm"
    input = Operand(TensorType)
    axis = Attr(INT64)
    epsilon = Attr(_DOUBLE)
    result = Result(TensorType, like="input")

    def result_shape(self, index: int) -> list[Mixed] | Value:
        return self.input

    def check(self) -> None:
        source = shaped_type(self.input)
        if source is not self.result.type or not isinstance(source.element, FloatType):
            self.fail("needs an input and a result of one floating-point type")
        if not 0 <= self.axis < source.rank:
            self.fail(f"has axis {self.axis}, but its input has rank {source.rank}")


NN = Dialect.of_module("nn", globals(), INLINE_ANYWHERE)
