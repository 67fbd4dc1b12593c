"""Shortening the way from one tensor of codes to the next."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from variform.builder import TensorBuilder
from variform.builder.codes import quantized
from variform.builder.dtypes import FLOAT32, INT8, UINT8
from variform.builder.views import is_known_at_load, replace_op, reshape, unreshaped
from variform.dialects import arith, flow, linalg, nn, tensor
from variform.dialects.sizes import shape_of
from variform.ir.attributes import FloatAttr, IntegerAttr, scalar_attr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.interning import Type
from variform.ir.traits import constant_of
from variform.ir.types import F32, I8, I32, dtype_of, with_element
from variform.transforms.graph.nests import Nest

# Scales between these leave room: no code's value overflows, or loses digits to underflow.
_LEAST_SCALE, _GREATEST_SCALE = 2.0**-60, 2.0**60
_BOUNDS = arith.MaximumFOp, arith.MinimumFOp


class Grid(NamedTuple):
    """The numbers that a whole tensor's bytes stand for."""

    scale: float
    zero: int
    unsigned: bool

    @staticmethod
    def of(op: Operation | None) -> "Grid | None":
        if not isinstance(op, nn.QuantizationOp) or {op.input.type, op.result.type} != {I8, F32}:
            return None
        scale = constant_of(op.scale)
        zero = scalar_attr(0, I8) if op.zero is None else constant_of(op.zero)
        if not isinstance(scale, FloatAttr) or not isinstance(zero, IntegerAttr):
            return None
        return Grid(scale.value, zero.value, op.unsigned) if Grid.is_usual(scale.value) else None

    @staticmethod
    def is_usual(scale: float) -> bool:
        return _LEAST_SCALE < scale < _GREATEST_SCALE


def source_of(op: nn.QuantizationOp) -> Value | None:
    """The tensor that an op converts element by element, if its generic does nothing else."""
    nest = Nest.of(op.parent)
    if nest is None or not nest.is_elementwise or _yielded(nest) is not op:
        return None
    read = nest.reads.get(op.input)
    is_whole = read and read.positions == list(range(nest.rank)) and nest.is_one_to_one(read)
    return read.tensor if read and is_whole and read.tensor in nest.op.inputs else None


def _yielded(nest: Nest) -> Operation | None:
    return nest.op.body.terminator.operands[0].producer


def _is_private(value: Value) -> bool:
    return sum(value.users.values()) == 1


def private_producer(value: Value) -> Nest | None:
    """The generic behind a tensor, if that has one reader, which may therefore change it."""
    while _is_private(value):
        if not isinstance(value.producer, flow.ReshapeOp):
            nest = Nest.of(value.producer)
            return nest if nest and len(nest.op.results) == 1 else None
        value = value.producer.source
    return None


def retype(value: Value, element: Type) -> None:
    """Gives a private tensor other elements. Its generic's body is the caller's to change."""
    while True:
        value.type = with_element(value.type, element)
        if not isinstance(value.producer, flow.ReshapeOp):
            break
        value = value.producer.source
    op = value.producer
    assert isinstance(op, linalg.GenericOp)
    builder = TensorBuilder(Builder.before(op))
    shape = builder.adopt(op.outputs[0]).shape
    op.outputs = [builder.empty(shape, dtype_of(element)).value]
    op.outputs[0].type, op.body.arguments[-1].type = value.type, element


def quantize_pieces(op: nn.QuantizeOp) -> None:
    """Has a concatenation that is only quantized join codes, which its pieces then write."""
    grid, whole, generic = Grid.of(op), source_of(op), op.parent
    insertions: list[tensor.InsertSliceOp] = []
    while whole and isinstance(whole.producer, tensor.InsertSliceOp) and _is_private(whole):
        insertions.append(whole.producer)
        whole = whole.producer.destination
    if grid is None or generic is None or whole is None or not insertions:
        return
    if not isinstance(whole.producer, tensor.EmptyOp):
        return
    builder, byte = TensorBuilder(Builder.before(generic)), UINT8 if grid.unsigned else INT8
    operands = builder.full([], grid.scale, FLOAT32), builder.full([], grid.zero, byte)
    codes = builder.empty(builder.adopt(whole).shape, byte)
    for insertion in reversed(insertions):
        piece = builder.adopt(insertion.source).map(partial(quantized, byte), *operands)
        box = insertion.offsets, insertion.sizes, insertion.strides
        codes = builder.emit(
            tensor.InsertSliceOp.build(piece.value, codes.value, *box), byte, codes.shape
        )
    replace_op(generic, [codes.value])


def pick_among_codes(op: nn.QuantizeOp) -> None:
    """Has ops that only pick elements, as pads and max pools do, work on codes if the same codes
    come before and after them."""
    grid, result = Grid.of(op), source_of(op)
    if grid is None or result is None or op.parent is None:
        return
    chain, value = picks_behind(result)
    first = Nest.of(unreshaped(value).producer)
    start = _yielded(first) if first else None
    if not isinstance(start, nn.DequantizeOp) or Grid.of(start) != grid:
        return
    if (codes := source_of(start)) is None:
        return
    reader = chain[-1][1].op if chain else op.parent
    codes = reshape(Builder.before(reader), codes, shape_of(value))
    if chain:
        for user in reader.walk():
            user.set_operands([codes if each is value else each for each in user.operands])
    for picked, nest in chain:
        _pick_codes(picked, nest, op)
    replace_op(op.parent, [result if chain else codes])


def picks_behind(value: Value) -> tuple[list[tuple[Value, Nest]], Value]:
    """The private ops that pick a tensor's elements, last first, and what the first one reads."""
    chain = []
    while (nest := private_producer(value)) and _only_picks(nest):
        chain.append((value, nest))
        (value,) = (read.tensor for read in nest.reads.values())
    return chain, value


def _only_picks(nest: Nest) -> bool:
    if len(nest.reads) != 1:
        return False
    ((key, read),) = nest.reads.items()
    if not any(read.tensor in each.operands for each in nest.op.walk()):
        return False
    if key.type is not F32 or read.tensor in nest.op.outputs:
        return False
    allowed = arith.ConstantOp, arith.SelectOp, tensor.ExtractOp, linalg.YieldOp, *_BOUNDS
    for each in nest.op.body:
        reals = [value for value in (*each.operands, *each.results) if value.type is F32]
        if each.regions or (reals and not isinstance(each, allowed)):
            return False
        for value in reals:
            is_local = value.block is nest.op.body
            is_input = value in nest.op.body.arguments[:-1] and value is not key
            if not is_local or is_input or _is_nan(constant_of(value)):
                return False
    return not any(map(_is_nan, nest.fills))


def _is_nan(constant: object) -> bool:
    return isinstance(constant, FloatAttr) and math.isnan(constant.value)


def _pick_codes(result: Value, nest: Nest, quantize: nn.QuantizeOp) -> None:
    grid = Grid.of(quantize)
    assert grid is not None

    def code(builder: Builder, constant: object) -> Value:
        assert isinstance(constant, FloatAttr)
        operands = np.float32(constant.value), np.float32(grid.scale), np.int8(grid.zero)
        with np.errstate(over="ignore"):
            found = quantize.evaluate(*map(np.asarray, operands))
        return builder.emit(arith.constant(int(found), I8))

    retype(result, I8)
    for fill in nest.fills:
        builder = Builder.before(nest.op)
        nest.op.outputs = [builder.emit(linalg.FillOp(code(builder, fill), nest.op.outputs[0]))]
    for key in nest.reads:
        key.type = I8
    bounds = (arith.MaxUIOp, arith.MinUIOp) if grid.unsigned else (arith.MaxSIOp, arith.MinSIOp)
    for each in list(nest.op.body.without_terminator()):
        if each.results[0].type is not F32:
            continue
        builder = Builder.before(each)
        if isinstance(each, arith.ConstantOp):
            each.replace_with(code(builder, each.value))
        elif isinstance(each, _BOUNDS):
            each.replace_with(builder.emit(bounds[_BOUNDS.index(type(each))](*each.operands)))
        else:
            each.results[0].type = I8


def fold_scale(op: nn.QuantizeOp) -> None:
    """Moves the division by a scale into the constants that scale, shift and bound integer sums."""
    grid, value = Grid.of(op), source_of(op)
    if grid is None or value is None or grid.scale == 1:
        return
    constants = _constants_behind(value) or []
    # Codes alone often meet at exact ties, which must fall as ONNX specifies.
    if any(isinstance(user, arith.MulFOp) for user, _ in constants):
        for user, position in constants:
            _divide(user, position, grid.scale)
        op.scale = Builder.before(op).emit(arith.constant(1, F32))


def _constants_behind(value: Value) -> list[tuple[Operation, int]] | None:
    """The operands that a tensor is proportional to, if it comes from scaled integers."""
    nest = private_producer(value)
    if nest is None or not nest.is_elementwise:
        return None
    return _constants_in(nest, nest.op.body.terminator.operands[0])


def _constants_in(nest: Nest, element: Value) -> list[tuple[Operation, int]] | None:
    op = element.producer
    if len(element.users) > 1:
        return None
    if isinstance(op, nn.DequantizeOp):
        return [(op, 1)] if Grid.of(op) else None
    if not isinstance(op, (arith.AddFOp, arith.MulFOp, *_BOUNDS)):
        read = nest.reads.get(element)
        return _constants_behind(read.tensor) if read and read.tensor in nest.op.inputs else None
    fixed = [_is_fixed(nest, operand) for operand in op.operands]
    if isinstance(op, arith.AddFOp) and not any(fixed) and len(set(op.operands)) == 2:
        first, second = (_constants_in(nest, operand) for operand in op.operands)
        return first and second and [*first, *second]
    if sum(fixed) != 1:
        return None
    own, rest = (op, fixed.index(True)), op.operands[fixed.index(False)]
    if isinstance(op, arith.MulFOp):
        source = rest.producer
        is_sum = isinstance(source, arith.SIToFPOp) and source.operands[0].type is I32
        return [own] if is_sum else None
    earlier = _constants_in(nest, rest)
    return earlier and [own, *earlier]


def _is_fixed(nest: Nest, value: Value) -> bool:
    if constant_of(value) is not None:
        return True
    is_input = value in nest.op.body.arguments[:-1] and len(value.users) == 1
    operand = nest.op.operands[value.index] if is_input else None
    return operand is not None and value in nest.reads and is_known_at_load(operand)


def _divide(op: Operation, position: int, scale: float) -> None:
    value, generic = op.operands[position], op.parent
    assert generic is not None
    if isinstance(constant := constant_of(value), FloatAttr):
        with np.errstate(over="ignore"):
            quotient = float(np.float32(constant.value) / np.float32(scale))
        op.set_operand(position, Builder.before(op).emit(arith.constant(quotient, F32)))
    else:
        whole = TensorBuilder(Builder.before(generic)).adopt(generic.operands[value.index])
        generic.set_operand(value.index, (whole / scale).value)
