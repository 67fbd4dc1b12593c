"""Weights of a few bits each, in blocks that share a scale."""

from collections.abc import Sequence

import numpy as np

from variform.builder import Scalar, Tensor, arrays, reducing
from variform.builder.blockwise import RUN, Blocks, times_blocks
from variform.builder.dtypes import FLOAT32, INT32, UINT8
from variform.dialects import math
from variform.dialects.arith import Array
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.quantized import dequantize, spread
from variform.frontends.onnx.table import MICROSOFT, OperatorTable
from variform.ir.affine import dims
from variform.ir.expressions import Size, ceildiv

OPERATORS = OperatorTable()

# The `accuracy_level` that lets the input be rounded to bytes.
_INT8_LEVEL = 4


def _unpack(packed: Tensor, row: Sequence[Scalar], column: Scalar, bits: int) -> Scalar:
    """One of the codes in a row of bytes, each of which holds its first in the lowest bits."""
    per_byte = 8 // bits
    byte = packed[[*row, column / per_byte]].astype(INT32)
    return (byte >> (column % per_byte * bits).astype(INT32)) & ((1 << bits) - 1)


@OPERATORS.define("MatMulNBits", domain=MICROSOFT, widen=True)
def matmul_n_bits(
    node: Node,
    a: Tensor,
    packed: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    block_numbers: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    depth, width = node.int("K"), node.int("N")
    bits, block = node.int("bits", 4), node.int("block_size")
    if bits not in (2, 4, 8) or block < 8 or packed.dtype != UINT8:
        raise CompileError("needs uint8 weights of 2, 4 or 8 bits, in blocks of at least 8")
    arrays.require_shape(a, [*a.shape[:-1], depth], "A")
    if 0 in packed.shape:
        # Empty weights stand for a projection that is left out.
        nothing = node.builder.full([*a.shape[:-1], width], 0, a.dtype)
        return nothing if bias is None else nothing + bias
    blocks = ceildiv(depth, block)
    packed = arrays.reshape(packed, [width, blocks * block * bits // 8])
    scales = arrays.reshape(scales, [width, blocks])
    if zeros is None:
        zeros = node.builder.full([], 1 << bits - 1, a.dtype)
    elif zeros.dtype == UINT8:
        zeros = _unpacked(arrays.reshape(zeros, [width, ceildiv(blocks * bits, 8)]), bits, blocks)
    else:
        zeros = arrays.reshape(zeros, [width, blocks])
    zeros = zeros.astype(a.dtype)
    is_regular = block_numbers is None and packed.constant is not None and depth % block == 0
    allows_bytes = node.int("accuracy_level", 0) == _INT8_LEVEL and a.dtype == FLOAT32
    if is_regular and allows_bytes and block % RUN == 0:
        codes = _codes(np.asarray(packed.constant), bits)
        given = zeros if zeros.rank else 1 << bits - 1
        result = times_blocks(a, Blocks(codes, bits, scales, given))
        return result if bias is None else result + bias

    def weight(k: Scalar, n: Scalar) -> Scalar:
        own = k / block if order is None else arrays.checked_position(order[k], blocks, False)
        zero = zeros[[n, own][: zeros.rank]]
        return (_unpack(packed, [n], k, bits).astype(a.dtype) - zero) * scales[[n, own]]

    order = None if block_numbers is None else arrays.flatten(block_numbers)
    if order is not None:
        node.host.require_at_least(order.shape[0], depth, "g_idx is too short")
    if is_regular and block * bits % 32 == 0:
        words = node.builder.constant(np.ascontiguousarray(packed.constant).view(np.int32))
        result = _times_words(a, arrays.reshape(words, [width, blocks, None]), scales, zeros, bits)
    else:
        result = reducing.matmul(a, node.builder.generate([depth, width], weight))
    return result if bias is None else result + bias


def _codes(packed: Array, bits: int) -> Array:
    fields = [packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.stack(fields, -1).reshape(len(packed), -1)


def _times_words(a: Tensor, words: Tensor, scales: Tensor, zeros: Tensor, bits: int) -> Tensor:
    """A product that takes each code out of its 32-bit word as it goes, so they stay packed."""
    width, *extent = (*words.shape, 32 // bits)
    *rows, column, block, word, code = dims(a.rank + 3)
    inputs = [
        arrays.reshape(a, [*a.shape[:-1], *extent]).at(*rows, block, word, code),
        words.at(column, block, word),
        zeros.at(*(column, block)[: zeros.rank]),
        scales.at(column, block),
    ]

    def add_product(total: Scalar, *elements: Scalar) -> Scalar:
        x, codes, zero, scale = elements
        shift = (a.builder.index(a.rank + 3)[-1] * bits).astype(INT32)
        steps = ((codes >> shift) & (1 << bits) - 1).astype(x.dtype)
        return total + x * steps.call(math.FmaOp, scale, -zero * scale)

    return a.builder.reduce([*a.shape[:-1], width], extent, inputs, 0, a.dtype, add_product)


def _unpacked(packed: Tensor, bits: int, count: Size) -> Tensor:
    """The first `count` codes of each row."""
    message = f"a row of bytes is too short for its codes of {bits} bits"
    packed.builder.host.require_at_least(packed.shape[-1] * (8 // bits), count, message)
    shape = [*packed.shape[:-1], count]
    return packed.builder.generate(shape, lambda *at: _unpack(packed, at[:-1], at[-1], bits))


@OPERATORS.define("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantized(
    node: Node, codes: Tensor, indices: Tensor, scales: Tensor, zeros: Tensor | None = None
) -> Tensor:
    axis, blocked = codes.axis(node.int("gather_axis", 0)), codes.axis(node.int("quantize_axis", 1))
    bits, block = node.int("bits", 4), node.int("block_size", 128) or codes.shape[blocked]
    if bits not in (2, 4, 8) or not isinstance(block, int) or block < 1:
        raise CompileError("needs codes of 2, 4 or 8 bits, and a positive block_size")
    is_packed = codes.dtype == UINT8
    if not is_packed:
        blocks = arrays.replaced(codes.shape, blocked, ceildiv(codes.shape[blocked], block))
        scales = arrays.expand(scales, blocks)
    count, rank = codes.shape[axis], codes.rank
    # An index that is out of range gives zeros.
    exists = (indices >= -count) & (indices < count)
    indices = exists.select(indices, 0)
    # Where it can, it gathers first, so that the whole table is never held as floats.
    gathers_first = axis != blocked and not (is_packed and axis == codes.rank - 1)
    if gathers_first:
        codes, scales = (arrays.take(each, indices, axis) for each in (codes, scales))
        zeros = None if zeros is None else arrays.take(zeros, indices, axis)
        blocked += indices.rank - 1 if blocked > axis else 0
    if is_packed:
        codes = _unpacked(codes, bits, codes.shape[-1] * (8 // bits))
        middle = node.builder.full(scales.shape, 1 << bits - 1, INT32)
        zeros = middle if zeros is None else _unpacked(zeros, bits, scales.shape[-1])
    zeros = None if zeros is None else spread(zeros, codes, blocked, block)
    real = dequantize(codes, spread(scales, codes, blocked, block), zeros).astype(scales.dtype)
    real = real if gathers_first else arrays.take(real, indices, axis)
    return arrays.reshape(exists, [*indices.shape, *[1] * (rank - 1 - axis)]).select(real, 0)
