"""The ops that compute lane by lane."""

from collections.abc import Sequence

from variform.dialects.spirv.ops import SpirvOp
from variform.ir.fields import Flag, Operand, Result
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


class IAddOp(IntegerOp):
    name = "spirv.IAdd"


class ISubOp(IntegerOp):
    name = "spirv.ISub"


class IMulOp(IntegerOp):
    name = "spirv.IMul"


class SDivOp(IntegerOp):
    name = "spirv.SDiv"


class UDivOp(IntegerOp):
    name = "spirv.UDiv"


class UModOp(IntegerOp):
    name = "spirv.UMod"


class BitwiseAndOp(IntegerOp):
    name = "spirv.BitwiseAnd"


class BitwiseOrOp(IntegerOp):
    name = "spirv.BitwiseOr"


class BitwiseXorOp(IntegerOp):
    name = "spirv.BitwiseXor"


class ShiftLeftLogicalOp(BinaryOp):
    name = "spirv.ShiftLeftLogical"


class ShiftRightLogicalOp(BinaryOp):
    name = "spirv.ShiftRightLogical"


class ShiftRightArithmeticOp(BinaryOp):
    name = "spirv.ShiftRightArithmetic"


class FindUMsbOp(UnaryOp):
    name = "spirv.GL.FindUMsb"


class FAddOp(FloatOp):
    name = "spirv.FAdd"


class FSubOp(FloatOp):
    name = "spirv.FSub"


class FMulOp(FloatOp):
    name = "spirv.FMul"


class FDivOp(FloatOp):
    name = "spirv.FDiv"


class FNegateOp(UnaryOp):
    name = "spirv.FNegate"


class FAbsOp(UnaryOp):
    name = "spirv.GL.FAbs"


class SqrtOp(UnaryOp):
    name = "spirv.GL.Sqrt"


class FloorOp(UnaryOp):
    name = "spirv.GL.Floor"


class CeilOp(UnaryOp):
    name = "spirv.GL.Ceil"


class TruncOp(UnaryOp):
    name = "spirv.GL.Trunc"


class RoundEvenOp(UnaryOp):
    name = "spirv.GL.RoundEven"


class UnpackHalf2x16Op(UnaryOp):
    name = "spirv.GL.UnpackHalf2x16"


class LogicalAndOp(CompareOp):
    name = "spirv.LogicalAnd"


class LogicalOrOp(CompareOp):
    name = "spirv.LogicalOr"


class LogicalNotEqualOp(CompareOp):
    name = "spirv.LogicalNotEqual"


class LogicalNotOp(UnaryOp):
    name = "spirv.LogicalNot"


class IEqualOp(CompareOp):
    name = "spirv.IEqual"


class SLessThanOp(CompareOp):
    name = "spirv.SLessThan"


class ULessThanOp(CompareOp):
    name = "spirv.ULessThan"


class FOrdEqualOp(CompareOp):
    name = "spirv.FOrdEqual"


class FOrdLessThanOp(CompareOp):
    name = "spirv.FOrdLessThan"


class FOrdLessThanEqualOp(CompareOp):
    name = "spirv.FOrdLessThanEqual"


class SConvertOp(UnaryOp):
    name = "spirv.SConvert"


class UConvertOp(UnaryOp):
    name = "spirv.UConvert"


class FConvertOp(UnaryOp):
    name = "spirv.FConvert"


class ConvertSToFOp(UnaryOp):
    name = "spirv.ConvertSToF"


class ConvertUToFOp(UnaryOp):
    name = "spirv.ConvertUToF"


class ConvertFToSOp(UnaryOp):
    name = "spirv.ConvertFToS"


class ConvertFToUOp(UnaryOp):
    name = "spirv.ConvertFToU"


class BitcastOp(UnaryOp):
    name = "spirv.Bitcast"
