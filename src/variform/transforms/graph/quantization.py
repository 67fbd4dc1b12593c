"""Turning `nn.quantize` and `nn.dequantize` into arithmetic."""

from dataclasses import dataclass

from variform.dialects import arith, linalg, math, nn
from variform.ir.attributes import FloatAttr
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.passes import Pass
from variform.ir.traits import constant_of
from variform.ir.types import F32, I32
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.graph.integer_products import multiply_in_integers, pool_in_integers
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.requantization import (
    Grid,
    fold_scale,
    pick_among_codes,
    private_producer,
    quantize_pieces,
    retype,
    source_of,
)

# Floats near this one are whole. Adding it rounds a small number, and leaves that in the low bits.
_WHOLE_ULP = 1.5 * 2**23


@dataclass(frozen=True)
class LowerQuantization(Pass):
    """Sums products of dequantized bytes in integers, and spells out the rest as arithmetic."""

    name = "lower-quantization"

    def run(self, root: Operation) -> None:
        if not root.find_all(nn.QuantizationOp):
            return
        for op in root.find_all(linalg.GenericOp):
            if op.reduction_loops and (nest := Nest.of(op)):
                (multiply_in_integers if nest.contraction else pool_in_integers)(nest)
        eliminate_dead_code(root)
        for quantize in root.find_all(nn.QuantizeOp):
            quantize_pieces(quantize)
        eliminate_dead_code(root)
        for quantize in root.find_all(nn.QuantizeOp):
            fold_scale(quantize)
            pick_among_codes(quantize)
        eliminate_dead_code(root)
        for dequantize in root.find_all(nn.DequantizeOp):
            _skip_codes(dequantize)
        for each in root.find_all(nn.QuantizationOp):
            at = Builder.before(each)
            new = _quantize(each, at) if isinstance(each, nn.QuantizeOp) else _dequantize(each, at)
            each.result.replace_uses(new)
            each.erase()
        eliminate_dead_code(root)


def _skip_codes(op: nn.DequantizeOp) -> None:
    """Codes that are only dequantized again stay floats: their distances from the zero point."""
    grid, codes = Grid.of(op), source_of(op)
    nest = private_producer(codes) if grid and codes else None
    first = nest.op.body.terminator.operands[0].producer if nest else None
    if not isinstance(first, nn.QuantizeOp) or codes is None or grid is None:
        return
    earlier = Grid.of(first) if source_of(first) else None
    if earlier is None or earlier._replace(scale=grid.scale) != grid:
        return
    first.replace_with(_rounded_steps(first, Builder.before(first)))
    retype(codes, F32)
    op.input.type = F32
    op.replace_with(Builder.before(op).emit(arith.MulFOp(op.input, op.scale)))


def _steps(op: nn.QuantizeOp, builder: Builder) -> tuple[Value, Value]:
    """The distance from the zero point, no less than the lowest code's; and the highest code's."""
    emit, real, scale = builder.emit, op.scale.type, constant_of(op.scale)
    is_unit = isinstance(scale, FloatAttr) and scale.value == 1
    steps = op.input if is_unit else emit(arith.DivFOp(op.input, op.scale))
    low, high = (emit(arith.constant(each, real)) for each in op.extremes)
    if op.zero is not None:
        zero = emit((arith.UIToFPOp if op.unsigned else arith.SIToFPOp)(op.zero, type=real))
        low, high = (emit(arith.SubFOp(bound, zero)) for bound in (low, high))
    # One instruction on x86, and a NaN gets the lowest code.
    return emit(arith.SelectOp(emit(arith.CmpFOp("ogt", steps, low)), steps, low)), high


def _rounded_steps(op: nn.QuantizeOp, builder: Builder) -> Value:
    steps, high = _steps(op, builder)
    return builder.emit(math.RoundEvenOp(builder.emit(arith.MinimumFOp(steps, high))))


def _quantize(op: nn.QuantizeOp, builder: Builder) -> Value:
    emit = builder.emit
    if op.scale.type is F32:
        shift = emit(arith.constant(_WHOLE_ULP, F32))
        shifted = [emit(arith.AddFOp(each, shift)) for each in _steps(op, builder)]
        # Positive floats are in the order of their bits, and CPUs have more units for integers.
        whole = emit(arith.MinSIOp(*(emit(arith.BitcastOp(each, type=I32)) for each in shifted)))
    else:
        whole = emit(arith.FPToSIOp(_rounded_steps(op, builder), type=I32))
    code = emit(arith.TruncIOp(whole, type=op.result.type))
    return code if op.zero is None else emit(arith.AddIOp(code, op.zero))


def _dequantize(op: nn.QuantizationOp, builder: Builder) -> Value:
    emit, extend = builder.emit, arith.ExtUIOp if op.unsigned else arith.ExtSIOp

    def widened(code: Value) -> Value:
        return code if code.type is I32 else emit(extend(code, type=I32))

    steps = widened(op.input)
    if op.zero is not None:
        steps = emit(arith.SubIOp(steps, widened(op.zero)))
    if op.scale.type is I32:
        return emit(arith.MulIOp(steps, op.scale))
    return emit(arith.MulFOp(emit(arith.SIToFPOp(steps, type=op.scale.type)), op.scale))
