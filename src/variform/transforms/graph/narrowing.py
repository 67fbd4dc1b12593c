"""Quantizing an f32 model, into the IR of one that arrives quantized."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from variform.builder import Scalar, Tensor, TensorBuilder, arrays, reducing
from variform.builder.blockwise import LEAST_SCALE, RUN, Blocks, times_blocks
from variform.builder.codes import dequantized, quantized
from variform.builder.dtypes import FLOAT32, UINT8
from variform.builder.generics import Access
from variform.builder.views import is_known_at_load, replace_op
from variform.dialects import linalg, nn, tensor
from variform.dialects.arith import Array
from variform.dialects.interfaces import shaped_type
from variform.ir.affine import dim, dims
from variform.ir.attributes import Blob, ElementsAttr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.ir.types import F32
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.graph.constants import contents_of
from variform.transforms.graph.integer_products import MOST_TERMS, multiplied, pads_with_zeros
from variform.transforms.graph.nests import Nest, at_loops, renumbered
from variform.transforms.graph.weight_rounding import NIBBLE_ZERO, to_bytes, to_nibbles

# Smaller weights stay as they are: rounding the other factor would take longer than it saves.
# So do those for the few channels of an image.
_FEWEST_WEIGHTS, _FEWEST_CHANNELS = 4096, 16
# A table of embeddings is this large and this wide, unlike one of positions' angles.
_SMALLEST_TABLE, _NARROWEST_TABLE = 1 << 18, 128


@dataclass(frozen=True)
class NarrowToIntegers(Pass):
    """Rounds the weights of products to 8 or 4 bits, and their other factors to bytes at each call.

    Windows, tables of embeddings and the products that are tied to those keep 8 bits.
    """

    name = "narrow-to-integers"
    bits: int = 8

    def run(self, root: Operation) -> None:
        generics = root.find_all(linalg.GenericOp)
        tables = {table for op in generics if not op.reduction_loops for table in _narrow_rows(op)}
        for op in generics:
            nest = Nest.of(op) if op.reduction_loops and op.block is not None else None
            if nest and multiplied(nest) and not is_known_at_load(nest.result):
                _Product.narrow(_without_units(nest), self.bits, tables)
        eliminate_dead_code(root)


def _real_weights(value: Value) -> Array | None:
    """The elements of f32 weights, if they are finite."""
    type = shaped_type(value)
    if type.element is not F32 or not type.is_static or not is_known_at_load(value):
        return None
    if type.element_count < _FEWEST_WEIGHTS or not _is_learned(value):
        return None
    array = contents_of(value)
    return array if array is not None and np.abs(array).max() < 1e37 else None


def _is_learned(value: Value) -> bool:
    """Whether weights come from stored floats, unlike quantized ones or a Fourier matrix."""
    pending, seen = [value], {value}
    while pending and (op := pending.pop().producer):
        if op.find_all(nn.DequantizeOp):
            continue
        stored = constant_of(op.results[0])
        if isinstance(stored, ElementsAttr) and stored.blob.array.size >= _FEWEST_WEIGHTS:
            return stored.blob.array.dtype.kind not in "iu"
        pending += [each for each in (*op.operands, *op.captured_values()) if each not in seen]
        seen.update(pending)
    return False


def _narrow_rows(op: linalg.GenericOp) -> list[Blob]:
    """Has an op gather whole rows from bytes. Gives the tables that they were."""
    nest, tables = Nest.of(op) if op.find_all(tensor.ExtractOp) else None, []
    for key, read in nest.reads.items() if nest else ():
        extract, type = key.producer, shaped_type(read.tensor)
        if not nest or not isinstance(extract, tensor.ExtractOp) or len(type.shape) != 2:
            continue
        is_table = type.shape[1] >= _NARROWEST_TABLE and nest.whole_axes(read) == [False, True]
        if not is_table or not type.is_static or type.element_count < _SMALLEST_TABLE:
            continue
        if (table := _real_weights(read.tensor)) is None:
            continue
        codes, scales = map(TensorBuilder(Builder.before(op)).constant, to_bytes(table))
        at, place = Builder.before(extract), extract.operands[1:]
        code = at.emit(tensor.ExtractOp(codes.value, place))
        scale = at.emit(tensor.ExtractOp(scales.value, place[:1]))
        extract.replace_with(at.emit(nn.DequantizeOp(code, scale, type=F32)))
        tables.append(Blob(table))
    return tables


def _without_units(nest: Nest) -> Nest:
    """A sum of one term is in no index, so that a window of one tap is no window."""
    places = [0 if n >= nest.rank and size == 1 else dim(n) for n, size in enumerate(nest.sizes)]
    return nest.reindexed(nest.sizes, nest.rank, places)


@dataclass(frozen=True)
class _Product:
    """`matrix` has a row for each step of the loop `channel`, and in it the loops of `summed`."""

    nest: Nest
    builder: TensorBuilder
    other: Access
    matrix: Array
    channel: int
    summed: Sequence[int]

    @staticmethod
    def narrow(nest: Nest, bits: int, tables: set[Blob]) -> None:
        other, read = sorted(nest.reads.values(), key=lambda each: is_known_at_load(each.tensor))
        loops = sorted(read.loops)
        summed = [loop for loop in nest.reductions if nest.sizes[loop] != 1]
        axes = list(zip(read.positions, nest.whole_axes(read), read.indices, strict=True))
        if not summed or loops[1:] != summed or loops[0] in other.loops or loops[0] >= nest.rank:
            return
        if len(loops) != sum(whole for _, whole, _ in axes) or not other.loops >= set(summed):
            return
        if not all(whole or isinstance(index, int) for _, whole, index in axes):
            return
        if not nest.is_linear(other) or (array := _real_weights(read.tensor)) is None:
            return
        # Bytes are multiplied along the first of a window's loops, so their pairs lie along it.
        summed = [*summed[1:], summed[0]] if nest.has_window else summed
        own = [loop for loop, whole, _ in axes if whole]
        place: list[Any] = [slice(None) if whole else index for _, whole, index in axes]
        array = array[tuple(place)]
        array = array.transpose([own.index(loop) for loop in (loops[0], *summed)])
        matrix = np.ascontiguousarray(array).reshape(len(array), -1)
        if array.shape[-1] < _FEWEST_CHANNELS or matrix.shape[1] > MOST_TERMS:
            return
        builder = TensorBuilder(Builder.before(nest.op))
        for value in nest.op.operands:
            builder.adopt(value)
        product = _Product(nest, builder, other, matrix, loops[0], summed)
        if nest.has_window:
            result = product.over_windows()
        else:
            is_tied = any(table.array.size == matrix.size for table in tables)
            is_tied = is_tied and Blob(matrix) in tables
            result = product.over_rows(bits == 4 and matrix.shape[1] % RUN == 0 and not is_tied)
        replace_op(nest.op, [result.value])

    def over_rows(self, in_nibbles: bool) -> Tensor:
        """Each row of the other factor, such as a token or a pixel, has its own scales."""
        nest, builder = self.nest, self.builder
        rows = [loop for loop in range(nest.rank) if loop != self.channel]
        order = [*rows, *self.summed]
        places = renumbered(order, len(nest.sizes))
        read = builder.adopt(self.other.tensor).at(
            *(at_loops(i, places) for i in self.other.indices)
        )
        a = builder.parallel([nest.sizes[loop] for loop in order], [read], lambda x: x)
        a = arrays.reshape(a, [*a.shape[: len(rows)], self.matrix.shape[1]])
        if in_nibbles:
            codes, scales = to_nibbles(self.matrix)
            result = times_blocks(a, Blocks(codes, 4, builder.constant(scales), NIBBLE_ZERO))
        else:
            *row, column, term = dims(a.rank + 1)
            factors = _in_bytes(a, by_rows=True).at(*row, term), self._weights().at(column, term)
            result = reducing.contract([*a.shape[:-1], len(self.matrix)], a.shape[-1:], *factors)
        return arrays.move_axis(result, len(rows), self.channel)

    def over_windows(self) -> Tensor:
        """The whole image has one scale, since a window spans pixels. It is padded afterwards."""
        nest, builder, source = self.nest, self.builder, self.other.tensor
        padding = Nest.of(source.producer)
        if padding and pads_with_zeros(padding):
            (read,) = (op := padding.op.clone()).find_all(tensor.ExtractOp)
            read.tensor = _in_bytes(builder.adopt(read.tensor), by_rows=False).value
            a = builder.emit(op, FLOAT32, padding.shape)
        else:
            a = _in_bytes(builder.adopt(source), by_rows=False)
        loops = [self.channel, *self.summed]
        weights = self._weights([nest.sizes[loop] for loop in self.summed])
        # Loops of one trip are left out, so that the channels' comes first.
        kept = [*range(nest.rank), *sorted(self.summed)]
        places = renumbered(kept, len(nest.sizes))
        lhs = a.at(*(at_loops(index, places) for index in self.other.indices))
        extent = [nest.sizes[loop] for loop in sorted(self.summed)]
        return reducing.contract(nest.shape, extent, lhs, weights.at(*(places[n] for n in loops)))

    def _weights(self, extent: Sequence[Any] = (-1,)) -> Tensor:
        codes, scales = to_bytes(self.matrix)
        shaped = self.builder.constant(codes.reshape(len(codes), *extent))
        inputs = [shaped.at(*dims(shaped.rank)), self.builder.constant(scales).at(dim(0))]
        return self.builder.parallel(shaped.shape, inputs, dequantized)


def _in_bytes(x: Tensor, by_rows: bool) -> Tensor:
    """As it is after a round trip through 256 steps, which span its values or each row's."""
    if 0 in x.shape:
        return x
    of_rows = (reducing.reduce(each, x, [-1]) for each in (reducing.MINIMUM, reducing.MAXIMUM))
    least, greatest = of_rows if by_rows else reducing.bounds(x)
    low, high = least.minimum(0), greatest.maximum(0)
    scale = (high * (1 / 255) - low * (1 / 255)).maximum(LEAST_SCALE)

    def code(steps: Scalar, *zero: Scalar) -> Scalar:
        return quantized(UINT8, steps, steps.like(1), *zero)

    zero = (-low / scale).map(code)
    return (x * (1 / scale)).map(code, zero).map(dequantized, scale, zero)
