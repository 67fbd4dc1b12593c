"""Integer products with weights of a few bits, in blocks that share a scale.

The other factor is rounded to bytes in runs of 32, each with its own scale, so an outlier costs
only its neighbours their precision. One step of the product takes a whole run.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from variform.builder import arrays, reducing
from variform.builder.core import Tensor, TensorBuilder
from variform.builder.dtypes import FLOAT32, INT32
from variform.builder.scalars import Scalar
from variform.dialects import nn
from variform.dialects.arith import Array
from variform.ir.affine import dims

RUN = 32
# Byte `t` of a run's word `j` is its element `j + 8 * t`, so that whole vectors make the words.
_WORDS = RUN // 4
_LARGEST_STEP = 127
# Keeps the inverse of a scale finite.
LEAST_SCALE = 1e-36


class Blocks(NamedTuple):
    """`codes[column, k]` stands for `(code - zero) * scale`. The other two are by column and
    block, or `zeros` is one number."""

    codes: Array
    bits: int
    scales: Tensor
    zeros: Tensor | int


def times_blocks(a: Tensor, weights: Blocks) -> Tensor:
    """`a[..., k]` in f32 by `weights[column, k]`. A block must be whole runs."""
    builder, bits, zeros = a.builder, weights.bits, weights.zeros
    (width, depth), blocks = weights.codes.shape, weights.scales.shape[1]
    assert isinstance(blocks, int)
    extent = blocks, depth // blocks // RUN
    words, scales, sums = _rounded(arrays.reshape(a, [*a.shape[:-1], *extent, RUN]))
    *rows, column, block, run = dims(a.rank + 2)
    planes = _planes(weights.codes.reshape(width, *extent, RUN), bits)
    if isinstance(zeros, int):
        corrections = [(sums * -zeros).at(*rows, block, run)]
    else:
        offsets = -zeros * weights.scales.astype(FLOAT32)
        real_sums = sums.astype(FLOAT32) * scales
        corrections = [real_sums.at(*rows, block, run), offsets.at(column, block)]
    inputs = [
        scales.at(*rows, block, run),
        weights.scales.at(column, block),
        *(words.at(*rows, block, run, word) for word in range(_WORDS)),
        *(builder.constant(plane).at(column, block, run) for plane in planes),
        *corrections,
    ]

    def add_run(total: Scalar, own_scale: Scalar, scale: Scalar, *rest: Scalar) -> Scalar:
        own, packed, correction = rest[:_WORDS], rest[_WORDS:][:bits], rest[_WORDS + bits :]
        if isinstance(zeros, int):
            real = _dot(own, packed, correction[0]).astype(FLOAT32) * own_scale
        else:
            real = _dot(own, packed, own[0].like(0)).astype(FLOAT32) * own_scale
            total += correction[0] * correction[1]
        return total + real * scale.astype(FLOAT32, elidable=False)

    return builder.reduce([*a.shape[:-1], width], extent, inputs, 0, FLOAT32, add_run)


def byte_at(builder: TensorBuilder, weights: Blocks, column: Scalar, term: Scalar) -> Scalar:
    """One weight of 8 bits in blocks of a run, from the very constants that its product reads."""
    assert isinstance(weights.zeros, int)
    planes = _planes(weights.codes.reshape(len(weights.codes), -1, RUN), 8)
    run, place = term / RUN, (term % RUN).astype(INT32)
    word = arrays.choose(place % _WORDS, [builder.constant(each)[column, run] for each in planes])
    code = (word >> place / _WORDS * 8 & 0xFF) - weights.zeros
    return code.astype(FLOAT32) * weights.scales[column, run].astype(FLOAT32, elidable=False)


def _dot(words: Sequence[Scalar], planes: Sequence[Scalar], total: Scalar) -> Scalar:
    bits = len(planes)
    for number, word in enumerate(words):
        codes = planes[number % bits]
        if bits < 8:
            codes = (codes >> number // bits * bits) & 0x01010101 * ((1 << bits) - 1)
        op = nn.DotBytesOp(codes.value, word.value, total.value, small_pairs=bits < 8)
        total = total.emit(op, INT32)
    return total


def _planes(codes: Array, bits: int) -> list[Array]:
    """A run's codes as `bits` words. A byte holds those that meet that byte of several words."""
    fields = codes.reshape(*codes.shape[:-1], 4, 8 // bits, bits)
    packed = np.zeros_like(fields[..., 0, :])
    for field in range(8 // bits):
        packed |= fields[..., field, :] << field * bits
    return [np.ascontiguousarray(packed[..., plane]).view("<i4")[..., 0] for plane in range(bits)]


def _rounded(runs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each run's words, its scale, and the sum of its bytes."""
    builder, (*shape, _) = runs.builder, runs.shape
    largest = reducing.reduce(reducing.MAXIMUM, abs(runs), [-1], keep=False)
    scales = (largest * (1 / _LARGEST_STEP)).maximum(LEAST_SCALE)
    *run, place = dims(runs.rank)

    def steps(element: Scalar, scale: Scalar) -> Scalar:
        return (element * (1 / scale)).round().astype(INT32)

    def word(scale: Scalar, *elements: Scalar) -> Scalar:
        first, *others = ((steps(x, scale) & 0xFF) << 8 * t for t, x in enumerate(elements))
        for other in others:
            first |= other
        return first

    def add(total: Scalar, scale: Scalar, element: Scalar) -> Scalar:
        return total + steps(element, scale)

    by_byte = arrays.reshape(runs, [*shape, 4, _WORDS])
    quarters = [by_byte.at(*run, byte, place) for byte in range(4)]
    words = builder.parallel([*shape, _WORDS], [scales.at(*run), *quarters], word)
    sums = builder.reduce(shape, [RUN], [scales.at(*run), runs.at(*run, place)], 0, INT32, add)
    return words, scales, sums
