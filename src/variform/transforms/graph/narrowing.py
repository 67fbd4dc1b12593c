"""Quantizing an f32 model, into the IR of one that arrives quantized."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from variform.builder import Scalar, Tensor, TensorBuilder, arrays, reducing
from variform.builder.blockwise import LEAST_SCALE, Blocks, byte_at, times_blocks
from variform.builder.codes import dequantized, quantized
from variform.builder.dtypes import FLOAT32, INT64, UINT8
from variform.builder.generics import BodyBuilder
from variform.builder.scalars import Body
from variform.builder.views import replace_op
from variform.dialects import arith, flow, linalg, nn, tensor
from variform.dialects.arith import Array
from variform.dialects.sizes import shape_of
from variform.ir.affine import dims
from variform.ir.attributes import UNIT
from variform.ir.builder import Builder
from variform.ir.core import Operation
from variform.ir.passes import Pass
from variform.ir.types import F32
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.graph.decisions import observed
from variform.transforms.graph.fixed_scales import FixedScales
from variform.transforms.graph.layers import Layer, layers_in, shared_heads, table_labels, tables_of
from variform.transforms.graph.nests import Nest, at_loops, renumbered
from variform.transforms.graph.precisions import (
    FIXED,
    decide_precision,
    label_of,
    requested_precisions,
)
from variform.transforms.graph.weight_rounding import (
    BYTE_ZERO,
    NIBBLE_ZERO,
    Levelled,
    levelled,
    to_byte_runs,
    to_bytes,
    to_nibbles,
)

# A Hadamard matrix. Its rows have equal sums, so it leaves a row's mean spread out.
_MIXING = np.kron(*[np.eye(4, dtype=np.float32) - 0.5] * 2)
_MIXED = len(_MIXING)
# A product with so many columns scores a vocabulary.
_VOCABULARY = 16384


@dataclass(frozen=True)
class NarrowToIntegers(Pass):
    """Rounds the weights of products to 8 or 4 bits, and their other factors to bytes.

    Windows, tables of embeddings and the products that are tied to those keep 8 bits. With 32
    bits, it takes only the layers for which integers are requested.
    """

    name = "narrow-to-integers"
    bits: int = 8

    def run(self, root: Operation) -> None:
        suggested = {8: FIXED, 4: "int4"}.get(self.bits, "f32")
        if suggested == "f32" and not requested_precisions(root):
            return
        tables, sensitive = table_labels(root), shared_heads(root)
        # For each table that a product shares, whether that takes it in runs.
        tied: dict[str, bool] = {}
        scales, moments = FixedScales(root), observed(root, flow.MOMENTS)
        root.attributes.pop(flow.MOMENTS, None)
        for layer in layers_in(root):
            if is_tied := layer.label in tables:
                tied[layer.label] = layer.takes_steps
            own = "int8" if suggested == "int4" and layer.nest.op in sensitive else suggested
            nearest = partial(_nearest, layer, scales.has(layer), is_tied)
            precision = decide_precision(root, layer.label, own, nearest)
            if precision == "int4" and layer.label in moments:
                root.attributes[flow.STEERED] = UNIT
            if "int" in precision:
                result = narrowed(layer, precision, scales, is_tied, moments.get(layer.label))
                replace_op(layer.nest.op, [result.value])
        _narrow_tables(root, suggested, tied)
        eliminate_dead_code(root)
        scales.spread()


def _nearest(layer: Layer, has_range: bool, is_tied: bool, wanted: str) -> str:
    """The pass for bf16 comes later, and records what it narrows."""
    if "int" not in wanted:
        return "f32"
    if wanted == "int4" and layer.has_runs and not is_tied:
        return wanted
    if layer.needs_fixed_scale:
        return FIXED if has_range and wanted == FIXED else "f32"
    return FIXED if has_range and wanted != "int8" else "int8"


def _nearest_for_table(wanted: str) -> str:
    return "int8" if "int" in wanted else "f32"


def narrowed(
    layer: Layer, precision: str, scales: FixedScales, is_tied: bool, moments: Array | None = None
) -> Tensor:
    """A layer's result, from integers."""
    builder = layer.builder()
    if precision == FIXED:
        return _over_windows(layer, builder.adopt(scales.rounded(layer)), with_units=True)
    if layer.nest.has_window:
        # The whole image has one scale, since a window spans pixels.
        return _over_windows(layer, _in_bytes(builder.adopt(layer.image), by_rows=False))
    a, matrix = layer.rows(builder), layer.matrix
    is_head = precision != "int4" and (is_tied or len(matrix) >= _VOCABULARY)
    if level := levelled(matrix) if is_head else None:
        shift = reducing.reduce(reducing.SUM, a * builder.constant(level.means), [-1])
        a, matrix = a * builder.constant(level.spreads), level.matrix
    if precision == "int4":
        codes, steps = to_nibbles(matrix, moments)
        result = times_blocks(a, Blocks(codes, 4, builder.constant(steps), NIBBLE_ZERO))
    elif layer.takes_steps:
        a, matrix = (a, matrix) if is_tied else (_mixed_rows(a), _mixed(matrix))
        result = times_blocks(a, _byte_runs(builder, matrix))
    else:
        if layer.is_convolution or is_tied or matrix.shape[1] % _MIXED:
            a = _in_bytes(a, by_rows=True)
        else:
            a, matrix = _mixed_bytes(a), _mixed(matrix)
        *row, column, term = dims(a.rank + 1)
        factors = a.at(*row, term), _weights(builder, matrix, matrix.shape).at(column, term)
        result = reducing.contract([*a.shape[:-1], len(matrix)], a.shape[-1:], *factors)
    return arrays.move_axis(result + shift if level else result, a.rank - 1, layer.channels[0])


def _narrow_tables(root: Operation, suggested: str, tied: dict[str, bool]) -> None:
    """Has ops gather whole rows from bytes."""
    for op in root.find_all(linalg.GenericOp):
        for extract, table in tables_of(op):
            label = label_of(table)
            way = decide_precision(root, label, suggested, _nearest_for_table)
            if way != "int8":
                continue
            if level := levelled(table) if label in tied else None:
                table = level.matrix
                _restore_level(op, extract, level)
            if tied.get(label):
                _look_up_in_runs(op, extract, table)
                continue
            rounded = to_bytes(table, in_pairs=label in tied)
            codes, scales = map(TensorBuilder(Builder.before(op)).constant, rounded)
            at, place = Builder.before(extract), extract.operands[1:]
            code = at.emit(tensor.ExtractOp(codes.value, place))
            scale = at.emit(tensor.ExtractOp(scales.value, place[:1]))
            extract.replace_with(at.emit(nn.DequantizeOp(code, scale, type=F32)))


def _restore_level(op: Operation, extract: tensor.ExtractOp, level: Levelled) -> None:
    """Has the readers of a levelled table's element get the original."""
    readers, after = set(extract.result.users), Builder.after(extract)
    constants = map(TensorBuilder(Builder.before(op)).constant, (level.spreads, level.means))
    spread, mean = (after.emit(tensor.ExtractOp(c.value, extract.indices[1:])) for c in constants)
    restored = after.emit(arith.AddFOp(after.emit(arith.MulFOp(extract.result, spread)), mean))
    extract.result.replace_uses(restored, readers.__contains__)


def _byte_runs(builder: TensorBuilder, matrix: Array) -> Blocks:
    codes, scales = to_byte_runs(matrix)
    return Blocks(codes, 8, builder.constant(scales), BYTE_ZERO)


def _look_up_in_runs(op: Operation, extract: tensor.ExtractOp, table: Array) -> None:
    builder = TensorBuilder(Builder.before(op))
    writer = BodyBuilder(builder.host.emitter, ())
    writer.block, writer.anchor = Builder.before(extract).block, extract
    with builder.in_body(body := Body(writer, builder.host)):
        row, column = (Scalar(body, index, INT64) for index in extract.indices)
        extract.replace_with(byte_at(builder, _byte_runs(builder, table), row, column).value)


def _over_windows(layer: Layer, image: Tensor, with_units: bool = False) -> Tensor:
    """Pads a rounded image, and convolves it. Loops of one trip keep a 1×1 window a window."""
    builder, nest = image.builder, (with_units and Nest.of(layer.nest.op)) or layer.nest
    if padding := layer.padding:
        (read,) = (op := padding.op.clone()).find_all(tensor.ExtractOp)
        read.tensor = image.value
        image = builder.emit(op, FLOAT32, padding.shape)
    image = arrays.reshape(image, shape_of(layer.other.tensor))
    other = next(read for read in nest.reads.values() if read.tensor is layer.other.tensor)
    units = [loop for loop in nest.reductions if with_units and loop not in layer.summed]
    loops = [*layer.channels, *units, *layer.summed]
    extent = [nest.sizes[loop] for loop in loops]
    weights = _weights(builder, layer.matrix, extent, len(layer.channels))
    summed = sorted([*units, *layer.summed])
    places = renumbered([*range(nest.rank), *summed], len(nest.sizes))
    lhs = image.at(*(at_loops(index, places) for index in other.indices))
    rhs = weights.at(*(places[loop] for loop in loops))
    return reducing.contract(nest.shape, [nest.sizes[loop] for loop in summed], lhs, rhs)


def _weights(builder: TensorBuilder, matrix: Array, shape: Sequence[Any], rank: int = 1) -> Tensor:
    """The matrix's rows make the first `rank` axes. Groups aren't multiplied in pairs."""
    codes, scales = to_bytes(matrix, in_pairs=rank == 1)
    inputs = [
        builder.constant(codes.reshape(shape)).at(*dims(len(shape))),
        builder.constant(scales.reshape(shape[:rank])).at(*dims(rank)),
    ]
    return builder.parallel(shape, inputs, dequantized)


def _mixed(matrix: Array) -> Array:
    """Each run of 16 terms is rotated in both factors. That keeps the sums, and spreads an outlier
    over the run at a quarter of its size. The weights take a 4, lest the others overflow."""
    return np.reshape(matrix.reshape(-1, _MIXED) @ (4 * _MIXING), matrix.shape)


def _mixed_rows(x: Tensor) -> Tensor:
    if 0 in x.shape:
        return x
    # It reads through a window, since a reshape would split the loops of the ops before it.
    *row, run, place, term = dims(x.rank + 2)
    factors = x.at(*row, run * _MIXED + term), x.builder.constant(_MIXING / 4).at(term, place)
    runs = reducing.contract([*x.shape[:-1], x.shape[-1] // _MIXED, _MIXED], [_MIXED], *factors)
    return arrays.reshape(runs, x.shape)


def _mixed_bytes(x: Tensor) -> Tensor:
    """Rows that are rotated and rounded. They are then about symmetric, and need no zero point."""
    if 0 in x.shape:
        return x
    x = _mixed_rows(x)
    largest = reducing.reduce(reducing.MAXIMUM, abs(x), [-1])
    scale = largest.map(lambda each: (each * (1 / 127)).maximum(LEAST_SCALE))
    return _round_trip(x, scale, x.builder.full([], 128, UINT8))


def _in_bytes(x: Tensor, by_rows: bool) -> Tensor:
    """As it is after a round trip through 256 steps, which span its values or each row's."""
    if 0 in x.shape:
        return x
    of_rows = (reducing.reduce(each, x, [-1]) for each in (reducing.MINIMUM, reducing.MAXIMUM))
    least, greatest = of_rows if by_rows else reducing.bounds(x)
    low, high = least.minimum(0), greatest.maximum(0)
    scale = (high * (1 / 255) - low * (1 / 255)).maximum(LEAST_SCALE)
    return _round_trip(x, scale, (-low / scale).map(_code))


def _round_trip(x: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
    codes = x.map(lambda each, step, own: _code(each * (1 / step), own), scale, zero)
    return codes.map(dequantized, scale, zero)


def _code(steps: Scalar, *zero: Scalar) -> Scalar:
    return quantized(UINT8, steps, steps.like(1), *zero)
