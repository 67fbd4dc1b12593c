"""Arithmetic on scalars and vectors. Each op's `evaluate` defines its meaning."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from variform.dialects import scalar_semantics as semantics
from variform.ir.attributes import ElementsAttr, FloatAttr, IntegerAttr, scalar_attr
from variform.ir.context import Dialect
from variform.ir.core import Operation, Value
from variform.ir.fields import ANY, Attr, Operand, Result, numbered_enum
from variform.ir.interning import Attribute, Type
from variform.ir.traits import Commutative, ConstantLike, Pure, SameOperandsAndResultType
from variform.ir.types import I1, FloatType, ShapedType, dtype_of, element_type, with_element

Array = NDArray[Any]


class ConstantOp(ConstantLike):
    name = "arith.constant"
    value = Attr(ANY)
    result = Result()

    def infer_types(self) -> Sequence[Type]:
        assert isinstance(self.value, IntegerAttr | FloatAttr | ElementsAttr)
        return (self.value.type,)

    def check(self) -> None:
        if getattr(self.value, "type", None) is not self.result.type:
            self.fail("needs a value of its result's type")


def constant(value: Any, type: Type) -> ConstantOp:
    """A number, a splat or an array as a constant op."""
    if isinstance(type, ShapedType):
        return ConstantOp(ElementsAttr.of(type, value))
    return ConstantOp(scalar_attr(value, type))


class FoldsToConstants(Operation):
    """An op whose folded attributes become `arith.constant`s."""

    def materialize(self, constant: Attribute, type: Type) -> Operation:
        return ConstantOp(constant)


class Elementwise(Pure, FoldsToConstants):
    """Computes one result, from scalars or lane by lane from vectors of one shape."""

    function: ClassVar[Callable[..., Any]]
    result = Result()

    def evaluate(self, *operands: Array) -> Any:
        """The result, for NumPy arrays that broadcast together."""
        return type(self).function(*operands)

    def fold(self, constants: Sequence[Attribute | None]) -> Sequence[Value | Attribute] | None:
        numbers = [c for c in constants if isinstance(c, IntegerAttr | FloatAttr)]
        if len(numbers) < len(constants):
            return self.simplify(constants)
        with np.errstate(all="ignore"):
            result = self.evaluate(*(np.asarray(n.value, dtype_of(n.type)) for n in numbers))
        return (scalar_attr(result, self.result.type),)

    def simplify(self, constants: Sequence[Attribute | None]) -> Sequence[Value | Attribute] | None:
        """Folds the op when some operand isn't constant."""
        return None


class UnaryOp(Elementwise, SameOperandsAndResultType):
    operand = Operand()


class BinaryOp(Elementwise, SameOperandsAndResultType):
    lhs = Operand()
    rhs = Operand()

    # `x op identity` is x, `x op absorbing` is that constant, and `x op x` is x if idempotent.
    identity: ClassVar[float | None] = None
    absorbing: ClassVar[int | None] = None
    idempotent: ClassVar[bool] = False

    def simplify(self, constants: Sequence[Attribute | None]) -> Sequence[Value | Attribute] | None:
        if self.idempotent and self.lhs is self.rhs:
            return (self.lhs,)
        for side in (1, 0) if isinstance(self, Commutative) else (1,):
            known = constants[side]
            if not isinstance(known, IntegerAttr | FloatAttr):
                continue
            if self.identity is not None and known is scalar_attr(self.identity, known.type):
                return (self.operands[1 - side],)
            if self.absorbing is not None and known is scalar_attr(self.absorbing, known.type):
                return (known,)
        return None


class IntegerBinaryOp(BinaryOp):
    def check(self) -> None:
        if isinstance(element_type(self.result.type), FloatType):
            self.fail("needs integer operands")


class FloatBinaryOp(BinaryOp):
    def check(self) -> None:
        if not isinstance(element_type(self.result.type), FloatType):
            self.fail("needs floating-point operands")


class AddIOp(IntegerBinaryOp, Commutative):
    name, function, identity = "arith.addi", semantics.add, 0


class SubIOp(IntegerBinaryOp):
    name, function, identity = "arith.subi", semantics.subtract, 0


class MulIOp(IntegerBinaryOp, Commutative):
    name, function, identity, absorbing = "arith.muli", np.multiply, 1, 0


class DivSIOp(IntegerBinaryOp):
    name, function, identity = "arith.divsi", semantics.truncating_divide, 1


class DivUIOp(IntegerBinaryOp):
    name, function, identity = "arith.divui", semantics.unsigned(np.floor_divide), 1


class FloorDivSIOp(IntegerBinaryOp):
    name, function, identity = "arith.floordivsi", np.floor_divide, 1


class RemSIOp(IntegerBinaryOp):
    name, function = "arith.remsi", np.fmod


class RemUIOp(IntegerBinaryOp):
    name, function = "arith.remui", semantics.unsigned(np.fmod)


class AndIOp(IntegerBinaryOp, Commutative):
    name, function, identity, absorbing, idempotent = "arith.andi", np.bitwise_and, -1, 0, True


class OrIOp(IntegerBinaryOp, Commutative):
    name, function, identity, absorbing, idempotent = "arith.ori", np.bitwise_or, 0, -1, True


class XOrIOp(IntegerBinaryOp, Commutative):
    name, function, identity = "arith.xori", np.bitwise_xor, 0


class ShLIOp(IntegerBinaryOp):
    name, function, identity = "arith.shli", np.left_shift, 0


class ShRSIOp(IntegerBinaryOp):
    name, function, identity = "arith.shrsi", np.right_shift, 0


class ShRUIOp(IntegerBinaryOp):
    name, function, identity = "arith.shrui", semantics.unsigned(np.right_shift), 0


class MinSIOp(IntegerBinaryOp, Commutative):
    name, function, idempotent = "arith.minsi", np.minimum, True


class MaxSIOp(IntegerBinaryOp, Commutative):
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


class MaximumFOp(FloatBinaryOp, Commutative):
    """NaN if either operand is."""

    name, function, idempotent = "arith.maximumf", np.maximum, True


class MinimumFOp(FloatBinaryOp, Commutative):
    """NaN if either operand is."""

    name, function, idempotent = "arith.minimumf", np.minimum, True


class NegFOp(UnaryOp):
    name, function = "arith.negf", np.negative


class CompareOp(Elementwise):
    def infer_types(self) -> Sequence[Type]:
        return (with_element(self.operands[0].type, I1),)

    def check(self) -> None:
        if self.operands[0].type is not self.operands[1].type:
            self.fail("requires all operands to have the same type")


class CmpIOp(CompareOp):
    name = "arith.cmpi"
    predicate = Attr(numbered_enum(*semantics.INTEGER_PREDICATES))
    lhs = Operand()
    rhs = Operand()

    def evaluate(self, *operands: Array) -> Any:
        return semantics.INTEGER_PREDICATES[self.predicate](*operands)

    def simplify(self, constants: Sequence[Attribute | None]) -> Sequence[Value | Attribute] | None:
        if self.lhs is self.rhs and self.result.type is I1:
            return (IntegerAttr(self.predicate in ("eq", "sle", "sge", "ule", "uge"), I1),)
        return None


class CmpFOp(CompareOp):
    name = "arith.cmpf"
    predicate = Attr(numbered_enum(*semantics.FLOAT_PREDICATES))
    lhs = Operand()
    rhs = Operand()

    def evaluate(self, *operands: Array) -> Any:
        return semantics.FLOAT_PREDICATES[self.predicate](*operands)


class SelectOp(Elementwise):
    name, function = "arith.select", np.where
    condition = Operand()
    true_value = Operand()
    false_value = Operand()

    def infer_types(self) -> Sequence[Type]:
        return (self.true_value.type,)

    def check(self) -> None:
        if not self.true_value.type is self.false_value.type is self.result.type:
            self.fail("needs both values to have its result's type")
        if element_type(self.condition.type) is not I1:
            self.fail("needs an i1 condition")

    def simplify(self, constants: Sequence[Attribute | None]) -> Sequence[Value | Attribute] | None:
        if isinstance(constants[0], IntegerAttr):
            return (self.true_value if constants[0].value else self.false_value,)
        return (self.true_value,) if self.true_value is self.false_value else None


class CastOp(Elementwise):
    """`function` takes the operand and the result's dtype."""

    operand = Operand()

    def evaluate(self, *operands: Array) -> Any:
        return type(self).function(operands[0], dtype_of(element_type(self.result.type)))


class ExtSIOp(CastOp):
    name, function = "arith.extsi", semantics.convert_signed


class ExtUIOp(CastOp):
    name, function = "arith.extui", semantics.convert_unsigned


class TruncIOp(CastOp):
    name, function = "arith.trunci", semantics.convert_signed


class IndexCastOp(CastOp):
    name, function = "arith.index_cast", semantics.convert_signed


class SIToFPOp(CastOp):
    name, function = "arith.sitofp", semantics.convert_signed


class UIToFPOp(CastOp):
    name, function = "arith.uitofp", semantics.convert_unsigned


class FPToSIOp(CastOp):
    name, function = "arith.fptosi", semantics.convert_signed


class FPToUIOp(CastOp):
    name, function = "arith.fptoui", semantics.convert_to_unsigned


class ExtFOp(CastOp):
    name, function = "arith.extf", semantics.convert_signed


class TruncFOp(CastOp):
    name, function = "arith.truncf", semantics.convert_signed


class BitcastOp(CastOp):
    name, function = "arith.bitcast", semantics.bitcast


ARITH = Dialect.of_module("arith", globals())
