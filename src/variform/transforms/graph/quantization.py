"""Turning `nn.quantize` and `nn.dequantize` into arithmetic."""

from dataclasses import dataclass

from variform.dialects import arith, linalg, math, nn
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.passes import Pass
from variform.ir.types import I32
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.graph.integer_products import multiply_in_integers
from variform.transforms.graph.nests import Nest


@dataclass(frozen=True)
class LowerQuantization(Pass):
    """Sums products of dequantized bytes in integers, and spells out the rest as arithmetic."""

    name = "lower-quantization"

    def run(self, root: Operation) -> None:
        if not root.find_all(nn.QuantizationOp):
            return
        for op in root.find_all(linalg.GenericOp):
            if op.reduction_loops and (nest := Nest.of(op)):
                multiply_in_integers(nest)
        for each in root.find_all(nn.QuantizationOp):
            at = Builder.before(each)
            new = _quantize(each, at) if isinstance(each, nn.QuantizeOp) else _dequantize(each, at)
            each.result.replace_uses(new)
            each.erase()
        eliminate_dead_code(root)


def _quantize(op: nn.QuantizeOp, builder: Builder) -> Value:
    emit, real = builder.emit, op.scale.type
    steps = emit(math.RoundEvenOp(emit(arith.DivFOp(op.input, op.scale))))
    if op.zero is not None:
        to_float = arith.UIToFPOp if op.unsigned else arith.SIToFPOp
        steps = emit(arith.AddFOp(steps, emit(to_float(op.zero, type=real))))
    low, high = (emit(arith.constant(each, real)) for each in op.extremes)
    steps = emit(arith.MinimumFOp(emit(arith.MaximumFOp(steps, low)), high))
    return emit(arith.TruncIOp(emit(arith.FPToSIOp(steps, type=I32)), type=op.result.type))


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
