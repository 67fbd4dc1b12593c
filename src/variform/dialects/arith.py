"""Arithmetic on scalars, vectors and tensors. Each op's `evaluate` defines its meaning."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from variform.dialects import arith_flags
from variform.dialects import scalar_semantics as semantics
from variform.dialects.arith_flags import EXACT, FASTMATH, OVERFLOW, fastmath_flags, overflow_flags
from variform.dialects.elementwise import (
    BOOL_LIKE,
    FIXED_WIDTH,
    INTEGER_LIKE,
    Folded,
    KeepsShape,
)
from variform.dialects.elementwise import FLOAT_LIKE as FLOAT_LIKE
from variform.dialects.elementwise import Array as Array
from variform.dialects.elementwise import BinaryOp as BinaryOp
from variform.dialects.elementwise import ConstantOp as ConstantOp
from variform.dialects.elementwise import Elementwise as Elementwise
from variform.dialects.elementwise import FloatBinaryOp as FloatBinaryOp
from variform.dialects.elementwise import FloatUnaryOp as FloatUnaryOp
from variform.dialects.elementwise import FoldsToConstants as FoldsToConstants
from variform.dialects.elementwise import IntegerBinaryOp as IntegerBinaryOp
from variform.dialects.elementwise import UnaryOp as UnaryOp
from variform.dialects.elementwise import constant as constant
from variform.ir.attributes import FALSE, TRUE, IntegerAttr
from variform.ir.context import Dialect
from variform.ir.core import Operation
from variform.ir.fields import Attr, Flag, Operand, OptionalAttr, Result, numbered_enum
from variform.ir.inlining import INLINE_ANYWHERE
from variform.ir.interning import Attribute, Type
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.rewriter import Rewriter
from variform.ir.traits import Commutative, constant_of
from variform.ir.types import I1, I32, INDEX, bit_width, dtype_of, element_type, with_element


def _adjacent_producer(op: Operation) -> Operation | None:
    """Casts cancel only in one block: a pair may be how a host value gets into a kernel."""
    producer = op.operands[0].producer
    return producer if producer is not None and producer.block is op.block else None


class AssociativeOp(IntegerBinaryOp, Commutative):
    """Canonicalizes `c op x` to `x op c`, and `(x op c) op d` to `x op (c op d)`."""

    def canonicalize(self, rewriter: Rewriter) -> bool:
        lhs, rhs = self.operands
        if constant_of(lhs) is not None and constant_of(rhs) is None:
            self.set_operands((rhs, lhs))
            return True
        inner = lhs.producer
        if inner is None or type(inner) is not type(self):
            return False
        constants = constant_of(inner.operands[1]), constant_of(rhs)
        joined = None if None in constants else self.fold(constants)
        if joined is None or not isinstance(joined[0], Attribute):
            return False
        merged = type(self)(inner.operands[0], rewriter.emit(ConstantOp(joined[0])))
        rewriter.replace(self, [rewriter.emit(merged)])
        return True


class WrappingOp(IntegerBinaryOp):
    overflow = overflow_flags()

    syntax = f"$lhs `,` $rhs {OVERFLOW} attr-dict `:` type($result)"


class InexactOp(IntegerBinaryOp):
    exact = Flag("isExact")

    syntax = f"$lhs `,` $rhs {EXACT} attr-dict `:` type($result)"


class DividingOp(IntegerBinaryOp):
    def can_evaluate(self, *operands: Array) -> bool:
        return bool(operands[1].all()) and operands[0].dtype != np.bool_


class SignedOp(IntegerBinaryOp):
    def can_evaluate(self, *operands: Array) -> bool:
        # A true `i1` is -1 here, and 1 to NumPy.
        return bool(operands[0].dtype != np.bool_)


class AddIOp(WrappingOp, AssociativeOp):
    name, function, identity = "arith.addi", semantics.add, 0


class SubIOp(WrappingOp):
    name, function, identity, cancels = "arith.subi", semantics.subtract, 0, True


class MulIOp(WrappingOp, AssociativeOp):
    name, function, identity, absorbing = "arith.muli", np.multiply, 1, 0


class DivSIOp(InexactOp, DividingOp):
    name, function, identity = "arith.divsi", semantics.truncating_divide, 1


class DivUIOp(InexactOp, DividingOp):
    name, function, identity = "arith.divui", semantics.unsigned(np.floor_divide), 1


class FloorDivSIOp(DividingOp):
    name, function, identity = "arith.floordivsi", np.floor_divide, 1


class CeilDivSIOp(DividingOp):
    name, function, identity = "arith.ceildivsi", semantics.ceiling_divide, 1


class CeilDivUIOp(DividingOp):
    name, function, identity = "arith.ceildivui", semantics.unsigned(semantics.ceiling_divide), 1


class RemSIOp(DividingOp):
    name, function = "arith.remsi", np.fmod


class RemUIOp(DividingOp):
    name, function = "arith.remui", semantics.unsigned(np.fmod)


class AndIOp(AssociativeOp):
    name, function, identity, absorbing, idempotent = "arith.andi", np.bitwise_and, -1, 0, True


class OrIOp(AssociativeOp):
    name, function, identity, absorbing, idempotent = "arith.ori", np.bitwise_or, 0, -1, True


class XOrIOp(AssociativeOp):
    name, function, identity, cancels = "arith.xori", np.bitwise_xor, 0, True


class ShLIOp(WrappingOp):
    name, function, identity = "arith.shli", np.left_shift, 0


class ShRSIOp(InexactOp):
    name, function, identity = "arith.shrsi", np.right_shift, 0


class ShRUIOp(InexactOp):
    name, function, identity = "arith.shrui", semantics.unsigned(np.right_shift), 0


class MinSIOp(SignedOp, Commutative):
    name, function, idempotent = "arith.minsi", np.minimum, True


class MaxSIOp(SignedOp, Commutative):
    name, function, idempotent = "arith.maxsi", np.maximum, True


class MinUIOp(IntegerBinaryOp, Commutative):
    name, function, idempotent = "arith.minui", semantics.unsigned(np.minimum), True


class MaxUIOp(IntegerBinaryOp, Commutative):
    name, function, idempotent = "arith.maxui", semantics.unsigned(np.maximum), True


class AddFOp(FloatBinaryOp, Commutative):
    name, function, identity = "arith.addf", np.add, -0.0


class SubFOp(FloatBinaryOp):
    name, function, identity = "arith.subf", np.subtract, 0.0


class MulFOp(FloatBinaryOp, Commutative):
    name, function, identity = "arith.mulf", np.multiply, 1.0


class DivFOp(FloatBinaryOp):
    name, function, identity = "arith.divf", np.divide, 1.0


class RemFOp(FloatBinaryOp):
    name, function = "arith.remf", np.fmod


class ExtremumOp(FloatBinaryOp, Commutative):
    idempotent = True

    def can_evaluate(self, *operands: Array) -> bool:
        # NumPy doesn't order -0.0 before 0.0.
        lhs, rhs = operands
        return not np.any((lhs == rhs) & (np.signbit(lhs) != np.signbit(rhs)))


class MaximumFOp(ExtremumOp):
    """NaN if either operand is."""

    name, function = "arith.maximumf", np.maximum


class MinimumFOp(ExtremumOp):
    """NaN if either operand is."""

    name, function = "arith.minimumf", np.minimum


class MaxNumFOp(ExtremumOp):
    """The other operand, if one is NaN."""

    name, function = "arith.maxnumf", np.fmax


class MinNumFOp(ExtremumOp):
    """The other operand, if one is NaN."""

    name, function = "arith.minnumf", np.fmin


class NegFOp(FloatUnaryOp):
    name, function = "arith.negf", np.negative

    def simplify(self, constants: Sequence[Attribute | None]) -> Folded:
        inner = _adjacent_producer(self)
        return inner.operands if isinstance(inner, NegFOp) else None


class CompareOp(Elementwise, KeepsShape):
    result = Result(BOOL_LIKE)

    def infer_types(self) -> Sequence[Type]:
        return (with_element(self.operands[0].type, I1),)

    def check(self) -> None:
        if self.operands[0].type is not self.operands[1].type:
            self.fail("requires all operands to have the same type")


class CmpIOp(CompareOp):
    name = "arith.cmpi"
    predicate = Attr(numbered_enum(*semantics.INTEGER_PREDICATES))
    lhs = Operand(INTEGER_LIKE)
    rhs = Operand()

    syntax = "$predicate `,` $lhs `,` $rhs attr-dict `:` type($lhs)"

    def evaluate(self, *operands: Array) -> Any:
        return semantics.INTEGER_PREDICATES[self.predicate](*operands)

    def simplify(self, constants: Sequence[Attribute | None]) -> Folded:
        if self.lhs is self.rhs and self.result.type is I1:
            return (IntegerAttr(self.predicate in ("eq", "sle", "sge", "ule", "uge"), I1),)
        return None


class CmpFOp(CompareOp):
    name = "arith.cmpf"
    predicate = Attr(numbered_enum(*semantics.FLOAT_PREDICATES))
    lhs = Operand(FLOAT_LIKE)
    rhs = Operand()
    fastmath = fastmath_flags()

    syntax = f"$predicate `,` $lhs `,` $rhs {FASTMATH} attr-dict `:` type($lhs)"

    def evaluate(self, *operands: Array) -> Any:
        return semantics.FLOAT_PREDICATES[self.predicate](*operands)


class SelectOp(Elementwise):
    name, function = "arith.select", np.where
    condition = Operand(BOOL_LIKE)
    true_value = Operand()
    false_value = Operand()
    result = Result(like="true_value")

    syntax = """
        $condition `,` $true_value `,` $false_value attr-dict `:`
        custom<types>(type($condition), type($result))
    """

    def check(self) -> None:
        if not self.true_value.type is self.false_value.type is self.result.type:
            self.fail("needs both values to have its result's type")
        if self.condition.type not in (I1, with_element(self.result.type, I1)):
            self.fail("expected condition type to have the same shape as the result type")

    def simplify(self, constants: Sequence[Attribute | None]) -> Folded:
        if isinstance(constants[0], IntegerAttr):
            return (self.true_value if constants[0].value else self.false_value,)
        if constants[1] is TRUE and constants[2] is FALSE:
            return (self.condition,)
        return (self.true_value,) if self.true_value is self.false_value else None

    def print_types(self, printer: Printer) -> str:
        shown = [self.result] if self.condition.type is I1 else [self.condition, self.result]
        return printer.types_of(shown)

    @classmethod
    def parse_types(cls, parser: Parser) -> tuple[Type, Type]:
        first = parser.type()
        return (first, parser.type()) if parser.accept(",") else (I1, first)


class CastOp(Elementwise, KeepsShape):
    """`function` takes the operand and the result's dtype."""

    operand = Operand()

    syntax = "$operand attr-dict `:` type($operand) `to` type($result)"

    # The sign of the change in width, where the op requires one.
    widens: ClassVar[int | None] = None

    def evaluate(self, *operands: Array) -> Any:
        return type(self).function(operands[0], dtype_of(element_type(self.result.type)))

    def check(self) -> None:
        if not self.is_compatible(element_type(self.operand.type), element_type(self.result.type)):
            types = f"operand type '{self.operand.type}' and result type '{self.result.type}'"
            self.fail(f"{types} are cast incompatible")

    def is_compatible(self, source: Type, result: Type) -> bool:
        return self.widens in (None, np.sign(bit_width(result) - bit_width(source)))


class ExtSIOp(CastOp):
    name, function, widens = "arith.extsi", semantics.convert_signed, 1
    operand, result = Operand(FIXED_WIDTH), Result(FIXED_WIDTH)


class ExtUIOp(CastOp):
    name, function, widens = "arith.extui", semantics.convert_unsigned, 1
    operand, result = Operand(FIXED_WIDTH), Result(FIXED_WIDTH)


class TruncIOp(CastOp):
    name, function, widens = "arith.trunci", semantics.convert_signed, -1
    operand, result = Operand(FIXED_WIDTH), Result(FIXED_WIDTH)
    overflow = overflow_flags()

    syntax = f"$operand {OVERFLOW} attr-dict `:` type($operand) `to` type($result)"

    def simplify(self, constants: Sequence[Attribute | None]) -> Folded:
        inner = _adjacent_producer(self)
        undoes = isinstance(inner, ExtSIOp | ExtUIOp) and inner.operand.type is self.result.type
        return inner.operands if inner and undoes else None


class IndexCastingOp(CastOp):
    operand, result = Operand(INTEGER_LIKE), Result(INTEGER_LIKE)

    def is_compatible(self, source: Type, result: Type) -> bool:
        return (source is INDEX) != (result is INDEX)

    def simplify(self, constants: Sequence[Attribute | None]) -> Folded:
        inner = _adjacent_producer(self)
        if not isinstance(inner, IndexCastingOp) or inner.operand.type is not self.result.type:
            return None
        middle, final = (bit_width(element_type(v.type)) for v in (self.operand, self.result))
        return inner.operands if middle >= final else None


class IndexCastOp(IndexCastingOp):
    name, function = "arith.index_cast", semantics.convert_signed


class IndexCastUIOp(IndexCastingOp):
    name, function = "arith.index_castui", semantics.convert_unsigned


class SIToFPOp(CastOp):
    name, function = "arith.sitofp", semantics.convert_signed
    operand, result = Operand(FIXED_WIDTH), Result(FLOAT_LIKE)


class UIToFPOp(CastOp):
    name, function = "arith.uitofp", semantics.convert_unsigned
    operand, result = Operand(FIXED_WIDTH), Result(FLOAT_LIKE)


class FPToSIOp(CastOp):
    name, function = "arith.fptosi", semantics.convert_signed
    operand, result = Operand(FLOAT_LIKE), Result(FIXED_WIDTH)


class FPToUIOp(CastOp):
    name, function = "arith.fptoui", semantics.convert_to_unsigned
    operand, result = Operand(FLOAT_LIKE), Result(FIXED_WIDTH)


class ExtFOp(CastOp):
    name, function, widens = "arith.extf", semantics.convert_signed, 1
    operand, result = Operand(FLOAT_LIKE), Result(FLOAT_LIKE)
    fastmath = fastmath_flags()

    syntax = f"$operand {FASTMATH} attr-dict `:` type($operand) `to` type($result)"


_ROUNDINGS = ("to_nearest_even", "downward", "upward", "toward_zero", "to_nearest_away")


class TruncFOp(CastOp):
    name, function, widens = "arith.truncf", semantics.convert_signed, -1
    operand, result = Operand(FLOAT_LIKE), Result(FLOAT_LIKE)
    rounding = OptionalAttr(numbered_enum(*_ROUNDINGS, type=I32), "roundingmode")
    fastmath = fastmath_flags()

    syntax = f"$operand $rounding {FASTMATH} attr-dict `:` type($operand) `to` type($result)"

    def can_evaluate(self, *operands: Array) -> bool:
        return self.rounding in (None, "to_nearest_even")


class BitcastOp(CastOp):
    name, function, widens = "arith.bitcast", semantics.bitcast, 0
    operand, result = Operand((FIXED_WIDTH, FLOAT_LIKE)), Result((FIXED_WIDTH, FLOAT_LIKE))

    def can_evaluate(self, *operands: Array) -> bool:
        # A float attribute may not keep a NaN's bits.
        result = self.evaluate(*operands)
        return bool(np.all(result == result))

    def simplify(self, constants: Sequence[Attribute | None]) -> Folded:
        return self.operands if self.operand.type is self.result.type else None


ARITH = Dialect.of_module("arith", vars(arith_flags) | globals(), INLINE_ANYWHERE)
