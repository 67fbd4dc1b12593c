"""The arithmetic that WebAssembly lacks, or that LLVM would choose badly for it."""

from collections.abc import Collection, Sequence

from variform.codegen.llvm.emit_arithmetic import Arithmetic, splat_constant
from variform.codegen.llvm.writer import FunctionWriter, Operand, literal, type_text
from variform.dialects.arith import AndIOp, Elementwise
from variform.dialects.nn import DotBytesOp
from variform.ir.attributes import IntegerAttr
from variform.ir.core import Value
from variform.ir.interning import Type
from variform.ir.types import (
    F16,
    F32,
    F64,
    I16,
    I32,
    IntegerType,
    VectorType,
    bit_width,
    element_type,
    with_element,
)

_MULTIPLY_ADDS: dict[Type, str] = {
    VectorType((4,), F32): "f32x4.relaxed_madd",
    VectorType((2,), F64): "f64x2.relaxed_madd",
}

# What moves an exponent from the bias of f16 to that of f32.
_REBIAS = 0x3800_0000


class WasmArithmetic(Arithmetic):
    """It converts f16 on its bits. LLVM calls a function for each lane, and may never finish."""

    def __init__(self, features: Collection[str]) -> None:
        super().__init__(_WasmWriter(features), features)

    def emit(self, op: Elementwise, operands: Sequence[Operand]) -> Operand:
        is_relaxed = "relaxed-simd" in self.features and op.result.type is VectorType((4,), I32)
        if is_relaxed and isinstance(op, DotBytesOp) and _has_7_bit_bytes(op.unsigned):
            return self._dot_of_7_bits(*operands)
        return super().emit(op, operands)

    def _dot_of_7_bits(self, unsigned: Operand, signed: Operand, total: Operand) -> Operand:
        """With 8, its answer would depend on the CPU. Node 20 miscompiles the form that adds."""
        writer, shorts = self.writer, VectorType((8,), I16)
        bits = _relaxed(writer, "i16x8.relaxed_dot_i8x16_i7x16_s", signed, unsigned)
        pairs = writer.compute(shorts, f"bitcast {bits} to {type_text(shorts)}")
        sums = writer.call("llvm.wasm.dot", total.type, (pairs, literal(1, shorts)))
        return writer.binary("add", total, Operand(total.type, sums))

    def _convert_float(self, value: Operand, element: Type) -> Operand:
        if element_type(value.type) is F16:
            value = self._from_f16(value)
        if element is not F16:
            return super()._convert_float(value, element)
        if element_type(value.type) is F64:
            bits = self._call_for_lanes("__truncdfhf2", value, I16)
        else:
            bits = self._to_f16(super()._convert_float(value, F32))
        return Operand(with_element(value.type, F16), bits.name)

    def _from_f16(self, value: Operand) -> Operand:
        """No step has a subnormal operand, which would be slow."""
        writer = self.writer
        bits = writer.cast("sext", value, I32)
        magnitude = writer.binary("and", bits, 0x7FFF)
        normal = writer.binary("add", writer.binary("shl", magnitude, 13), _REBIAS)
        is_special = writer.compare("icmp sge", magnitude, 0x7C00)
        large = writer.select(is_special, writer.binary("add", normal, _REBIAS), normal)
        tiny = writer.binary("fmul", writer.cast("sitofp", magnitude, F32), 2.0**-24)
        is_tiny = writer.compare("icmp slt", magnitude, 0x400)
        unsigned = writer.select(is_tiny, writer.cast("bitcast", tiny, I32), large)
        signed = writer.binary("or", unsigned, writer.binary("and", bits, -(1 << 31)))
        return writer.cast("bitcast", signed, F32)

    def _to_f16(self, value: Operand) -> Operand:
        """To nearest even."""
        writer = self.writer
        bits = writer.cast("bitcast", value, I32)
        magnitude = writer.binary("and", bits, 0x7FFF_FFFF)
        odd = writer.binary("and", writer.binary("lshr", magnitude, 13), 1)
        biased = writer.binary("add", writer.binary("add", magnitude, 0xFFF - _REBIAS), odd)
        normal = writer.binary("ashr", biased, 13)
        large = writer.select(writer.compare("icmp sgt", normal, 0x7C00), 0x7C00, normal)
        # Adding 0.5 leaves the rounded multiple of 2^-24 in the low bits.
        moved = writer.binary("fadd", writer.cast("bitcast", magnitude, F32), 0.5)
        tiny = writer.binary("sub", writer.cast("bitcast", moved, I32), 0x3F00_0000)
        number = writer.select(writer.compare("icmp slt", magnitude, 0x3880_0000), tiny, large)
        unsigned = writer.select(writer.compare("icmp sgt", magnitude, 0x7F80_0000), 0x7E00, number)
        sign = writer.binary("and", writer.binary("lshr", bits, 16), 0x8000)
        return writer.cast("trunc", writer.binary("or", unsigned, sign), I16)


def _has_7_bit_bytes(word: Value) -> bool:
    masks = map(splat_constant, word.producer.operands if isinstance(word.producer, AndIOp) else ())
    return any(isinstance(mask, IntegerAttr) and not mask.value & 0x8080_8080 for mask in masks)


def _relaxed(writer: FunctionWriter, instruction: str, *operands: Operand) -> Operand:
    """A call, which the linker turns into the instruction."""
    text = type_text(type := operands[0].type)
    declaration = f"declare {text} @{instruction}({', '.join([text] * len(operands))})"
    writer.declarations[f"{declaration} nounwind willreturn memory(none)"] = None
    return writer.compute(type, f"call {text} @{instruction}({', '.join(map(str, operands))})")


class _WasmWriter(FunctionWriter):
    def __init__(self, features: Collection[str]) -> None:
        super().__init__()
        self._is_relaxed = "relaxed-simd" in features

    def intrinsic(self, name: str, *operands: Operand, flags: str = "") -> Operand:
        type = operands[0].type
        if name == "fmuladd" and self._is_relaxed and type in _MULTIPLY_ADDS:
            return _relaxed(self, _MULTIPLY_ADDS[type], *operands)
        if name in ("maximum", "minimum") and "nsz" in flags and isinstance(type, VectorType):
            return self._extreme("olt" if name == "maximum" else "ogt", *reversed(operands))
        return super().intrinsic(name, *operands, flags=flags)

    def _extreme(self, loses: str, old: Operand, new: Operand) -> Operand:
        """Three instructions on x86, where the engine's own takes eight to order zeros too."""
        element = element_type(old.type)
        bits = IntegerType(bit_width(element))
        chosen = self.select(self.compare(f"fcmp {loses}", old, new), new, old)
        nans = self.cast("sext", self.compare("fcmp uno", new, new), bits)
        joined = self.binary("or", self.cast("bitcast", chosen, bits), nans)
        return self.cast("bitcast", joined, element)
