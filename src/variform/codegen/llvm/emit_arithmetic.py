"""Elementwise ops as LLVM instructions. None of them can trap or give poison."""

from collections.abc import Collection, Sequence

from variform.codegen.llvm.emit_dot import (
    emit_dot_bf16,
    emit_dot_bytes,
    emit_dot_odd_bytes,
    emit_dot_pairs,
    emit_sum_halves,
)
from variform.codegen.llvm.writer import FunctionWriter, Operand, literal, type_text
from variform.dialects import arith, math, nn, vector
from variform.ir.attributes import FloatAttr, IntegerAttr
from variform.ir.core import Operation, Value
from variform.ir.interning import Attribute, Type
from variform.ir.traits import constant_of
from variform.ir.types import (
    BF16,
    F16,
    F32,
    F64,
    I8,
    I16,
    I32,
    INDEX,
    VectorType,
    bit_width,
    element_type,
    with_element,
)

_INSTRUCTIONS: dict[type[Operation], str] = {
    arith.AddIOp: "add",
    arith.SubIOp: "sub",
    arith.MulIOp: "mul",
    arith.AndIOp: "and",
    arith.OrIOp: "or",
    arith.XOrIOp: "xor",
    arith.AddFOp: "fadd",
    arith.SubFOp: "fsub",
    arith.MulFOp: "fmul",
    arith.DivFOp: "fdiv",
}
_SHIFTS: dict[type[Operation], str] = {
    arith.ShLIOp: "shl",
    arith.ShRSIOp: "ashr",
    arith.ShRUIOp: "lshr",
}
_DIVISIONS: dict[type[Operation], str] = {
    arith.DivSIOp: "sdiv",
    arith.DivUIOp: "udiv",
    arith.RemSIOp: "srem",
    arith.RemUIOp: "urem",
}
_INTRINSICS: dict[type[Operation], str] = {
    arith.MinSIOp: "smin",
    arith.MaxSIOp: "smax",
    arith.MinUIOp: "umin",
    arith.MaxUIOp: "umax",
    math.AbsFOp: "fabs",
    math.SqrtOp: "sqrt",
    math.FloorOp: "floor",
    math.CeilOp: "ceil",
    math.TruncOp: "trunc",
    math.RoundEvenOp: "roundeven",
    math.CopySignOp: "copysign",
    math.FmaOp: "fmuladd",
}
_CASTS: dict[type[Operation], str] = {
    arith.ExtSIOp: "sext",
    arith.ExtUIOp: "zext",
    arith.TruncIOp: "trunc",
    arith.SIToFPOp: "sitofp",
    arith.UIToFPOp: "uitofp",
    arith.BitcastOp: "bitcast",
}
_WORDS_TO_BYTES = VectorType((8,), I32), VectorType((8,), I8)


class Arithmetic:
    def __init__(self, writer: FunctionWriter, features: Collection[str]) -> None:
        self.writer = writer
        self.features = features

    def emit(self, op: arith.Elementwise, operands: Sequence[Operand]) -> Operand:
        kind, writer = type(op), self.writer
        if kind in _INSTRUCTIONS:
            # Addresses never wrap, and LLVM needs to know that to simplify loops.
            exact = op.result.type is INDEX and kind in (arith.AddIOp, arith.SubIOp, arith.MulIOp)
            return writer.binary(_INSTRUCTIONS[kind] + (" nsw" if exact else ""), *operands)
        if kind in _INTRINSICS:
            return writer.intrinsic(_INTRINSICS[kind], *operands)
        if kind is arith.TruncIOp and (operands[0].type, op.result.type) == _WORDS_TO_BYTES:
            return self._low_bytes(operands[0])
        if kind in _CASTS:
            return writer.cast(_CASTS[kind], operands[0], element_type(op.result.type))
        if kind in _SHIFTS:
            return self._frozen(writer.binary(_SHIFTS[kind], *operands))
        if kind in _DIVISIONS:
            return self._divide(_DIVISIONS[kind], op, *operands)
        return self._emit_special(op, operands)

    def _emit_special(self, op: arith.Elementwise, operands: Sequence[Operand]) -> Operand:
        writer, first, element = self.writer, operands[0], element_type(op.result.type)
        match op:
            case arith.CmpIOp():
                return writer.compare(f"icmp {op.predicate}", *operands)
            case arith.CmpFOp():
                return writer.compare(f"fcmp {op.predicate}", *operands)
            case arith.SelectOp():
                return writer.select(*operands)
            case nn.DotBytesOp():
                return emit_dot_bytes(writer, self.features, *operands, small_pairs=op.small_pairs)
            case nn.DotPairsOp():
                return emit_dot_pairs(writer, self.features, *operands)
            case nn.SumHalvesOp():
                return emit_sum_halves(writer, self.features, *operands)
            case nn.DotOddBytesOp():
                return emit_dot_odd_bytes(writer, self.features, *operands)
            case nn.DotBf16Op():
                return emit_dot_bf16(writer, self.features, *operands)
            case nn.ScaleOp() if "avx512f" in self.features and element is F32:
                return self._scale(*operands)
            case arith.NegFOp():
                return writer.compute(first.type, f"fneg {first}")
            case math.AbsIOp():
                negated = writer.binary("sub", literal(0, first.type), first)
                return writer.intrinsic("smax", first, negated)
            case arith.MaximumFOp():
                return self._extreme("maximum", "olt", op, operands)
            case arith.MinimumFOp():
                return self._extreme("minimum", "ogt", op, operands)
            case arith.FloorDivSIOp():
                return self._floor_divide(op, *operands)
            case arith.IndexCastOp():
                widens = bit_width(element) > bit_width(element_type(first.type))
                return writer.cast("sext" if widens else "trunc", first, element)
            case arith.FPToSIOp() | arith.FPToUIOp():
                instruction = "fptosi" if isinstance(op, arith.FPToSIOp) else "fptoui"
                return self._frozen(writer.cast(instruction, first, element))
            case arith.ExtFOp() | arith.TruncFOp():
                return self._convert_float(first, element)
        op.fail("has no CPU instruction")

    def _low_bytes(self, words: Operand) -> Operand:
        """Two shuffles on AVX2, where LLVM by itself takes four."""
        writer, as_bytes = self.writer, VectorType((32,), I8)
        if "avx2" not in self.features or "avx512f" in self.features:
            return writer.cast("trunc", words, I8)

        def seen_as(value: Operand, type: VectorType) -> Operand:
            return writer.compute(type, f"bitcast {value} to {type_text(type)}")

        gathering = seen_as(words, as_bytes), literal([0, 4, 8, 12, *[-1] * 12] * 2, as_bytes)
        halves = Operand(as_bytes, writer.call("llvm.x86.avx2.pshuf.b", as_bytes, gathering))
        halves, pair = seen_as(halves, _WORDS_TO_BYTES[0]), VectorType((2,), I32)
        text = f"shufflevector {halves}, {halves}, {literal([0, 4], pair)}"
        return seen_as(writer.compute(pair, text), _WORDS_TO_BYTES[1])

    def _frozen(self, value: Operand) -> Operand:
        return self.writer.compute(value.type, f"freeze {value}")

    def _scale(self, number: Operand, exponent: Operand) -> Operand:
        """One instruction, on a whole register whatever the operands' width."""
        writer, type, whole = self.writer, number.type, VectorType((16,), F32)

        def resized(value: Operand, width: int) -> Operand:
            if not isinstance(value.type, VectorType):
                return writer.splat(value, width)
            lanes = [lane % value.type.shape[0] for lane in range(width)]
            order = literal(lanes, VectorType((width,), I32))
            text = f"shufflevector {value}, {value}, {order}"
            return writer.compute(VectorType((width,), F32), text)

        sides = [resized(each, 16) for each in (number, exponent)]
        # No lane is masked, and rounding is as usual.
        arguments = [*sides, sides[0], literal(-1, I16), literal(4, I32)]
        scaled = Operand(whole, writer.call("llvm.x86.avx512.mask.scalef.ps.512", whole, arguments))
        if isinstance(type, VectorType):
            return resized(scaled, type.shape[0])
        return writer.compute(type, f"extractelement {scaled}, i32 0")

    def _extreme(
        self, name: str, loses: str, op: Operation, operands: Sequence[Operand]
    ) -> Operand:
        for side in (1, 0):
            bound = splat_constant(op.operands[side])
            if isinstance(bound, FloatAttr) and bound.value == bound.value:
                # One instruction on x86, and a NaN still passes through.
                value, limit = operands[1 - side], operands[side]
                return self.writer.select(
                    self.writer.compare(f"fcmp {loses}", value, limit), limit, value
                )
        if "avx512f" in self.features:
            # With a mask, this takes two instructions, and LLVM's own takes three.
            running, new = operands
            writer = self.writer
            extreme = writer.select(writer.compare(f"fcmp {loses}", running, new), new, running)
            return writer.select(writer.compare("fcmp ord", new, new), extreme, new)
        # x86 tests the first operand for NaN. A running maximum shouldn't have to wait for that.
        return self.writer.intrinsic(name, *reversed(operands), flags="nsz")

    def _divide(self, instruction: str, op: Operation, lhs: Operand, rhs: Operand) -> Operand:
        """Divides by 1 where the hardware would trap. Unused lanes may hold any divisor."""
        writer, divisor = self.writer, splat_constant(op.operands[1])
        if not isinstance(divisor, IntegerAttr) or divisor.value in (0, -1):
            traps = writer.compare("icmp eq", rhs, 0)
            if instruction.startswith("s"):
                least = -(1 << (bit_width(element_type(lhs.type)) - 1))
                overflows = (
                    writer.compare("icmp eq", lhs, least),
                    writer.compare("icmp eq", rhs, -1),
                )
                traps = writer.binary("or", traps, writer.binary("and", *overflows))
            rhs = writer.select(traps, 1, rhs)
            if isinstance(lhs.type, VectorType):
                return self._divide_lanes(instruction, lhs, rhs)
        return writer.binary(instruction, lhs, rhs)

    def _divide_lanes(self, instruction: str, lhs: Operand, rhs: Operand) -> Operand:
        """No CPU divides vectors of integers, but doubles do so exactly for up to 32 bits."""
        writer, element, sign = self.writer, element_type(lhs.type), instruction[0]

        def in_doubles(dividend: Operand, divisor: Operand) -> Operand:
            sides = (writer.cast(f"{sign}itofp", side, F64) for side in (dividend, divisor))
            exact = writer.binary("fdiv", *sides)
            quotient = writer.cast(f"fpto{sign}i", exact, element_type(dividend.type))
            if instruction.endswith("div"):
                return quotient
            return writer.binary("sub", dividend, writer.binary("mul", quotient, divisor))

        if bit_width(element) <= 32:
            return in_doubles(lhs, rhs)

        def narrowly() -> Operand:
            result = in_doubles(writer.cast("trunc", lhs, I32), writer.cast("trunc", rhs, I32))
            return writer.cast("sext", result, element)

        moved = (writer.binary("add", side, 1 << 30 if sign == "s" else 0) for side in (lhs, rhs))
        are_small = writer.compare("icmp ult", writer.binary("or", *moved), 1 << 31)
        return writer.branch(
            writer.reduce("and", are_small), narrowly, lambda: writer.binary(instruction, lhs, rhs)
        )

    def _floor_divide(self, op: Operation, lhs: Operand, rhs: Operand) -> Operand:
        writer, divisor = self.writer, splat_constant(op.operands[1])
        if (
            isinstance(divisor, IntegerAttr)
            and divisor.value > 0
            and divisor.value.bit_count() == 1
        ):
            return writer.binary("ashr", lhs, divisor.value.bit_length() - 1)
        period = op.operands[1].producer
        is_period = isinstance(lhs.type, VectorType) or isinstance(period, arith.MaxSIOp)
        if divisor is None and is_period and element_type(lhs.type) is INDEX:
            # A position that wraps around seldom does so twice.
            moved, span = writer.binary("add", lhs, rhs), writer.binary("mul", rhs, 3)
            limit = writer.intrinsic("smax", span, literal(0, lhs.type))
            is_near = writer.compare("icmp ult", moved, limit)
            if isinstance(lhs.type, VectorType):
                is_near = writer.reduce("and", is_near)

            def by_comparing() -> Operand:
                is_past = writer.compare("icmp sge", lhs, rhs)
                return writer.select(is_past, 1, writer.binary("ashr", lhs, 63))

            return writer.branch(is_near, by_comparing, lambda: self._round_down(op, lhs, rhs))
        return self._round_down(op, lhs, rhs)

    def _round_down(self, op: Operation, lhs: Operand, rhs: Operand) -> Operand:
        writer, quotient = self.writer, self._divide("sdiv", op, lhs, rhs)
        inexact = writer.compare("icmp ne", writer.binary("mul", quotient, rhs), lhs)
        negative = writer.compare("icmp slt", writer.binary("xor", lhs, rhs), 0)
        lower = writer.binary("sub", quotient, 1)
        return writer.select(writer.binary("and", inexact, negative), lower, quotient)

    def _convert_float(self, value: Operand, element: Type) -> Operand:
        writer, source = self.writer, element_type(value.type)
        if source is BF16:
            bits = writer.binary("shl", writer.cast("zext", value, I32), 16)
            value = writer.cast("bitcast", bits, F32)
        elif source is F16:
            wide = with_element(value.type, F32)
            half = writer.define(f"bitcast {value} to {_native_text(value.type)}")
            value = writer.compute(
                wide, f"fpext {_native_text(value.type)} {half} to {type_text(wide)}"
            )
        if element not in (F16, BF16):
            return writer.cast("fptrunc" if element is F32 else "fpext", value, element)
        narrow = with_element(value.type, element)
        if element is BF16 and element_type(value.type) is F64:
            return Operand(narrow, self._call_for_lanes("nearest_bf16", value, I16).name)
        has_instruction = "avx512bf16" in self.features and narrow is VectorType((16,), BF16)
        if element is BF16 and not has_instruction:
            return Operand(narrow, self._round_to_bf16(value).name)
        rounded = writer.define(f"fptrunc {value} to {_native_text(narrow)}")
        return writer.compute(
            narrow, f"bitcast {_native_text(narrow)} {rounded} to {type_text(narrow)}"
        )

    def _call_for_lanes(self, name: str, value: Operand, element: Type) -> Operand:
        writer, type = self.writer, with_element(value.type, element)
        if not isinstance(type, VectorType):
            return Operand(type, writer.call(name, type, [value]))
        result = Operand(type, "poison")
        for lane in range(type.shape[0]):
            given = writer.compute(element_type(value.type), f"extractelement {value}, i32 {lane}")
            found = self._call_for_lanes(name, given, element)
            result = writer.compute(type, f"insertelement {result}, {found}, i32 {lane}")
        return result

    def _round_to_bf16(self, value: Operand) -> Operand:
        """To nearest even, in vectors; LLVM would call a function for each lane."""
        writer = self.writer
        bits = writer.cast("bitcast", value, I32)
        odd = writer.binary("and", writer.binary("lshr", bits, 16), 1)
        biased = writer.binary("add", writer.binary("add", bits, 0x7FFF), odd)
        is_nan = writer.compare("fcmp uno", value, value)
        return writer.cast(
            "trunc", writer.select(is_nan, 0x7FC0, writer.binary("lshr", biased, 16)), I16
        )


def _native_text(type: Type) -> str:
    return type_text(type).replace("i16", "half" if element_type(type) is F16 else "bfloat")


def splat_constant(value: Value) -> Attribute | None:
    """The constant that a scalar is, or that a vector holds in every lane."""
    producer = value.producer
    return constant_of(producer.source if isinstance(producer, vector.BroadcastOp) else value)
