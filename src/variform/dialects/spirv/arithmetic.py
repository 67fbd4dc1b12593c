"""The ops that compute lane by lane."""

from collections.abc import Iterator, Sequence

from variform.dialects.spirv.availability import Entry
from variform.dialects.spirv.ops import SpirvOp
from variform.ir.fields import INT32, Attr, Flag, Operand, Result
from variform.ir.interning import Type
from variform.ir.traits import Pure, SameOperandsAndResultType
from variform.ir.types import I1, with_element


class LanewiseOp(SpirvOp, Pure):
    """Unless told otherwise, the result has the first operand's type."""

    result = Result()

    def infer_types(self) -> Sequence[Type]:
        return (self.operands[0].type,)


class UnaryOp(LanewiseOp):
    operand = Operand()


class BinaryOp(LanewiseOp):
    lhs = Operand()
    rhs = Operand()


class IntegerOp(BinaryOp, SameOperandsAndResultType):
    syntax = "$lhs `,` $rhs attr-dict `:` type($result)"


class FloatOp(BinaryOp, SameOperandsAndResultType):
    """`no_contraction` forbids the driver to fuse or regroup the op with others."""

    no_contraction = Flag()

    syntax = "$lhs `,` $rhs attr-dict `:` type($result)"


class CompareOp(BinaryOp):
    syntax = "$lhs `,` $rhs attr-dict `:` type($lhs)"

    def infer_types(self) -> Sequence[Type]:
        return (with_element(self.lhs.type, I1),)


class SelectOp(LanewiseOp):
    name = "spirv.Select"
    condition = Operand()
    true_value = Operand()
    false_value = Operand()

    def infer_types(self) -> Sequence[Type]:
        return (self.true_value.type,)


class IsNanOp(UnaryOp):
    name = "spirv.IsNan"

    def infer_types(self) -> Sequence[Type]:
        return (with_element(self.operand.type, I1),)


class FmaOp(BinaryOp, SameOperandsAndResultType):
    name = "spirv.GL.Fma"
    addend = Operand()


class SUDotOp(BinaryOp):
    """The four signed bytes of one word by the unsigned ones of another. That format is 0."""

    name = "spirv.SUDot"
    packed_format = Attr(INT32)

    def needs(self) -> Iterator[Entry]:
        yield from super().needs()
        yield Entry(0, None, ("DotProductInput4x8BitPacked",))


IAddOp = IntegerOp.named("spirv.IAdd")
ISubOp = IntegerOp.named("spirv.ISub")
IMulOp = IntegerOp.named("spirv.IMul")
SDivOp = IntegerOp.named("spirv.SDiv")
UDivOp = IntegerOp.named("spirv.UDiv")
UModOp = IntegerOp.named("spirv.UMod")
BitwiseAndOp = IntegerOp.named("spirv.BitwiseAnd")
BitwiseOrOp = IntegerOp.named("spirv.BitwiseOr")
BitwiseXorOp = IntegerOp.named("spirv.BitwiseXor")
ShiftLeftLogicalOp = BinaryOp.named("spirv.ShiftLeftLogical")
ShiftRightLogicalOp = BinaryOp.named("spirv.ShiftRightLogical")
ShiftRightArithmeticOp = BinaryOp.named("spirv.ShiftRightArithmetic")
FindUMsbOp = UnaryOp.named("spirv.GL.FindUMsb")
FAddOp = FloatOp.named("spirv.FAdd")
FSubOp = FloatOp.named("spirv.FSub")
FMulOp = FloatOp.named("spirv.FMul")
FDivOp = FloatOp.named("spirv.FDiv")
FNegateOp = UnaryOp.named("spirv.FNegate")
FAbsOp = UnaryOp.named("spirv.GL.FAbs")
SqrtOp = UnaryOp.named("spirv.GL.Sqrt")
FloorOp = UnaryOp.named("spirv.GL.Floor")
CeilOp = UnaryOp.named("spirv.GL.Ceil")
TruncOp = UnaryOp.named("spirv.GL.Trunc")
RoundEvenOp = UnaryOp.named("spirv.GL.RoundEven")
UnpackHalf2x16Op = UnaryOp.named("spirv.GL.UnpackHalf2x16")
LogicalAndOp = CompareOp.named("spirv.LogicalAnd")
LogicalOrOp = CompareOp.named("spirv.LogicalOr")
LogicalNotEqualOp = CompareOp.named("spirv.LogicalNotEqual")
LogicalNotOp = UnaryOp.named("spirv.LogicalNot")
IEqualOp = CompareOp.named("spirv.IEqual")
SLessThanOp = CompareOp.named("spirv.SLessThan")
ULessThanOp = CompareOp.named("spirv.ULessThan")
FOrdEqualOp = CompareOp.named("spirv.FOrdEqual")
FOrdLessThanOp = CompareOp.named("spirv.FOrdLessThan")
FOrdLessThanEqualOp = CompareOp.named("spirv.FOrdLessThanEqual")
SConvertOp = UnaryOp.named("spirv.SConvert")
UConvertOp = UnaryOp.named("spirv.UConvert")
FConvertOp = UnaryOp.named("spirv.FConvert")
ConvertSToFOp = UnaryOp.named("spirv.ConvertSToF")
ConvertUToFOp = UnaryOp.named("spirv.ConvertUToF")
ConvertFToSOp = UnaryOp.named("spirv.ConvertFToS")
ConvertFToUOp = UnaryOp.named("spirv.ConvertFToU")
BitcastOp = UnaryOp.named("spirv.Bitcast")
