"""The bases of the arith and math ops, and the constants that they fold to."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from variform.dialects.arith_flags import FASTMATH, fastmath_flags
from variform.ir.attribute_printer import LARGEST_LITERAL
from variform.ir.attributes import ElementsAttr, FloatAttr, IntegerAttr, scalar_attr
from variform.ir.core import Operation, Value
from variform.ir.declaration import TypeConstraint
from variform.ir.fields import ANY, Attr, Operand, Result
from variform.ir.interning import Attribute, Type
from variform.ir.traits import Commutative, ConstantLike, Pure, SameOperandsAndResultType
from variform.ir.types import (
    I1,
    INDEX,
    FloatType,
    IntegerType,
    MemRefType,
    ShapedType,
    bit_width,
    dtype_of,
    element_type,
    with_element,
)

Array = NDArray[Any]
Folded = Sequence[Value | Attribute] | None


def _of_elements(description: str, accepts: Callable[[Type], bool]) -> TypeConstraint:
    return TypeConstraint(
        description, lambda type: accepts(element_type(type)) and not isinstance(type, MemRefType)
    )


def _is_signless(type: Type) -> bool:
    return isinstance(type, IntegerType) and not type.signedness


INTEGER_LIKE = _of_elements("signless-integer-like", lambda t: t is INDEX or _is_signless(t))
FIXED_WIDTH = _of_elements("signless-fixed-width-integer-like", _is_signless)
FLOAT_LIKE = _of_elements("floating-point-like", lambda type: isinstance(type, FloatType))
BOOL_LIKE = _of_elements("bool-like", lambda type: type is I1)


class ConstantOp(ConstantLike):
    name = "arith.constant"
    value = Attr(ANY)
    result = Result()

    syntax = "attr-dict $value"

    def infer_types(self) -> Sequence[Type]:
        value = self.value
        if not isinstance(value, IntegerAttr | FloatAttr | ElementsAttr):
            self.fail("value must be an integer, float, or elements attribute")
        return (value.type,)

    def check(self) -> None:
        (type,) = self.infer_types()
        if type is not self.result.type:
            self.fail("needs a value of its result's type")
        if isinstance(type, IntegerType) and type.signedness:
            self.fail("integer return type must be signless")


def constant(value: Any, type: Type) -> ConstantOp:
    """A number, a splat or an array as a constant op."""
    return ConstantOp(constant_attr(value, type))


def constant_attr(value: Any, type: Type) -> Attribute:
    return (
        ElementsAttr.of(type, value) if isinstance(type, ShapedType) else scalar_attr(value, type)
    )


class FoldsToConstants(Operation):
    """An op whose folded attributes become `arith.constant`s."""

    def materialize(self, constant: Attribute, type: Type) -> Operation:
        return ConstantOp(constant)


def _as_array(known: Attribute | None) -> Array | None:
    """A constant that is cheap to compute with."""
    if isinstance(known, IntegerAttr | FloatAttr) and _is_native(known.type):
        return np.asarray(known.value, dtype_of(known.type))
    if isinstance(known, ElementsAttr) and _is_native(known.type.element):
        if known.is_splat:
            return known.blob.array.reshape(())
        return known.array if known.blob.array.size <= LARGEST_LITERAL else None
    return None


def _is_native(type: Type) -> bool:
    """Whether NumPy computes in a scalar type's own width."""
    return bit_width(type) in (1, 8, 16, 32, 64)


class Elementwise(Pure, FoldsToConstants):
    """Computes one result, from scalars or element by element from operands of one shape."""

    function: ClassVar[Callable[..., Any]]
    result = Result()

    def evaluate(self, *operands: Array) -> Any:
        """The result, for NumPy arrays that broadcast together."""
        return type(self).function(*operands)

    def can_evaluate(self, *operands: Array) -> bool:
        """False where the result is undefined, or `evaluate` doesn't give it."""
        return True

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        if None in constants:
            return self.simplify(constants)
        type = self.results[0].type
        arrays = [array for array in map(_as_array, constants) if array is not None]
        if len(arrays) < len(constants) or not _is_native(element_type(type)):
            return self.simplify(constants)
        with np.errstate(all="ignore"):
            if not self.can_evaluate(*arrays):
                return None
            return (constant_attr(self.evaluate(*arrays), type),)

    def simplify(self, constants: Sequence[Attribute | None]) -> Folded:
        """Folds the op when some operand isn't constant."""
        return None


class KeepsShape(Operation):
    """Its operands and its results may differ in their element types only."""

    def check(self) -> None:
        if len({with_element(value.type, I1) for value in (*self.operands, *self.results)}) > 1:
            self.fail("requires the same shape for all operands and results")


class UnaryOp(Elementwise, SameOperandsAndResultType):
    operand = Operand()

    syntax = "$operand attr-dict `:` type($result)"


class FloatUnaryOp(UnaryOp):
    fastmath = fastmath_flags()
    result = Result(FLOAT_LIKE)

    syntax = f"$operand {FASTMATH} attr-dict `:` type($result)"


class BinaryOp(Elementwise, SameOperandsAndResultType):
    lhs = Operand()
    rhs = Operand()

    syntax = "$lhs `,` $rhs attr-dict `:` type($result)"

    # `x op identity` is x, and `x op absorbing` is that constant.
    identity: ClassVar[float | None] = None
    absorbing: ClassVar[int | None] = None
    # `x op x` is x if idempotent, and 0 if it cancels.
    idempotent: ClassVar[bool] = False
    cancels: ClassVar[bool] = False

    def simplify(self, constants: Sequence[Attribute | None]) -> Folded:
        lhs, rhs = self.operands
        if lhs is rhs and self.idempotent:
            return (lhs,)
        if lhs is rhs and self.cancels and not isinstance(lhs.type, ShapedType):
            return (scalar_attr(0, lhs.type),)
        for side in (1, 0) if isinstance(self, Commutative) else (1,):
            known = number = constants[side]
            if isinstance(known, ElementsAttr) and known.is_splat:
                number = scalar_attr(known.blob.array[0], known.type.element)
            if known is None or not isinstance(number, IntegerAttr | FloatAttr):
                continue
            if self.identity is not None and number is scalar_attr(self.identity, number.type):
                return (self.operands[1 - side],)
            if self.absorbing is not None and number is scalar_attr(self.absorbing, number.type):
                return (known,)
        return None


class IntegerBinaryOp(BinaryOp):
    result = Result(INTEGER_LIKE)


class FloatBinaryOp(BinaryOp):
    fastmath = fastmath_flags()
    result = Result(FLOAT_LIKE)

    syntax = f"$lhs `,` $rhs {FASTMATH} attr-dict `:` type($result)"
