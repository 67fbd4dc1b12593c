"""Writing SPIR-V as Python expressions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from variform.dialects.spirv import arithmetic as alu
from variform.dialects.spirv import ops
from variform.ir.attributes import ElementsAttr, IntegerAttr, scalar_attr
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Region, Value
from variform.ir.interning import Attribute, Type
from variform.ir.traits import constant_of
from variform.ir.types import (
    I1,
    I32,
    FloatType,
    VectorType,
    bit_width,
    element_type,
    with_element,
)

OpKind = type[Operation]


class Constants:
    """A function's constants, each made once at its start."""

    def __init__(self, entry: Block) -> None:
        self._entry = entry
        self._made: dict[Attribute, Value] = {}

    def of(self, attribute: Attribute) -> Value:
        if attribute not in self._made:
            op = self._entry.insert(ops.ConstantOp(attribute), self._entry.first)
            self._made[attribute] = op.result
        return self._made[attribute]


class Code:
    """Inserts SPIR-V ops at one place."""

    def __init__(self, builder: Builder, constants: Constants) -> None:
        self.builder = builder
        self.constants = constants

    def inside(self, block: Block) -> Code:
        return Code(Builder(block, self.builder.location), self.constants)

    def term(self, value: Value) -> Term:
        return Term(self, value)

    def emit(self, kind: OpKind, *arguments: Any, **named: Any) -> Term:
        """Builds an op as its constructor does, but from terms."""
        return Term(self, self.insert(kind, *arguments, **named).results[0])

    def insert(self, kind: OpKind, *arguments: Any, **named: Any) -> Operation:
        return self.builder.insert(kind(*map(_unwrapped, arguments), **named))

    def constant(self, number: Any, type: Type = I32) -> Term:
        """A scalar, or a vector from one number or from one for each lane."""
        if isinstance(type, VectorType):
            numbers = np.broadcast_to(np.asarray(number, object), type.shape)
            lanes = [scalar_attr(each, type.element).value for each in numbers]
            return self.term(self.constants.of(ElementsAttr.of(type, lanes)))
        return self.term(self.constants.of(scalar_attr(number, type)))

    def vector(self, lanes: Sequence[Term]) -> Term:
        if len(lanes) == 1:
            return lanes[0]
        type = VectorType((len(lanes),), lanes[0].type)
        return self.emit(ops.CompositeConstructOp, lanes, type=type)

    def when(self, condition: Term, then: Callable[[Code], object]) -> None:
        blocks = header, body, end = Block(), Block(), Block()
        self.inside(header).insert(ops.BranchConditionalOp, condition, body, end)
        then(inner := self.inside(body))
        inner.insert(ops.BranchOp, (), end)
        self.inside(end).insert(ops.MergeOp)
        self.insert(ops.SelectionOp, "None", Region(*blocks))

    def repeat(
        self, count: Term, state: Sequence[Term], step: Callable[[list[Term]], Sequence[Term]]
    ) -> list[Term]:
        """Applies `step` to the state `count` times. Its terms emit into the loop's body."""
        types = [term.type for term in state]
        entry, header, body, latch, end = Block(), Block([I32, *types]), Block(), Block(), Block()
        number, *carried = header.arguments
        self.inside(entry).insert(ops.BranchOp, [self.constant(0), *state], header)
        test = self.inside(header)
        test.insert(ops.BranchConditionalOp, test.term(number).less(count), body, end)
        inner = self.inside(body)
        updated = [inner.term(number) + 1, *step([inner.term(value) for value in carried])]
        inner.insert(ops.BranchOp, (), latch)
        self.inside(latch).insert(ops.BranchOp, updated, header)
        self.inside(end).insert(ops.MergeOp, carried)
        loop = self.insert(ops.LoopOp, "None", Region(entry, header, body, latch, end), type=types)
        return [self.term(result) for result in loop.results]


def _unwrapped(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [_unwrapped(item) for item in argument]
    return argument.value if isinstance(argument, Term) else argument


class Term:
    """A scalar or a vector. A Python number beside one is a constant of its type.

    Integers are signed unless a method says otherwise.
    """

    def __init__(self, code: Code, value: Value) -> None:
        self.code = code
        self.value = value

    @property
    def type(self) -> Type:
        return self.value.type

    @property
    def element(self) -> Type:
        return element_type(self.value.type)

    @property
    def bits(self) -> int:
        return bit_width(self.element)

    @property
    def known(self) -> int | None:
        """The integer in every lane, if it is a constant."""
        constant = constant_of(self.value)
        if isinstance(constant, ElementsAttr) and constant.is_splat:
            return int(constant.blob.array[0])
        return constant.value if isinstance(constant, IntegerAttr) else None

    def like(self, other: Term | float) -> Self:
        value = other if isinstance(other, Term) else self.code.constant(other, self.type)
        return type(self)(self.code, value.value)

    def apply(self, kind: OpKind, *others: Term | float, **named: Any) -> Term:
        return self.code.emit(kind, self, *map(self.like, others), **named)

    def convert(self, kind: OpKind, element: Type) -> Term:
        if element is self.element:
            return self
        return self.code.emit(kind, self, type=with_element(self.type, element))

    def bitcast(self, element: Type) -> Term:
        return self.convert(alu.BitcastOp, element)

    def lane(self, position: int) -> Term:
        if not isinstance(self.type, VectorType):
            return self
        producer = self.value.producer
        if isinstance(producer, ops.CompositeConstructOp):
            return self.code.term(producer.parts[position])
        if isinstance(constant := constant_of(self.value), ElementsAttr):
            return self.code.constant(constant.array[position], self.element)
        return self.code.emit(ops.CompositeExtractOp, self, [position])

    def lanes(self) -> list[Term]:
        count = self.type.element_count if isinstance(self.type, VectorType) else 1
        return [self.lane(position) for position in range(count)]

    def _arithmetic(self, on_integers: OpKind, on_floats: OpKind, other: Term | float) -> Term:
        if isinstance(self.element, FloatType):
            # Math functions rely on each rounding as it is written.
            return self.apply(on_floats, other, no_contraction=True)
        return self.apply(on_integers, other)

    def __add__(self, other: Term | float) -> Term:
        return self._arithmetic(alu.IAddOp, alu.FAddOp, other)

    def __sub__(self, other: Term | float) -> Term:
        return self._arithmetic(alu.ISubOp, alu.FSubOp, other)

    def __mul__(self, other: Term | float) -> Term:
        return self._arithmetic(alu.IMulOp, alu.FMulOp, other)

    def __truediv__(self, other: Term | float) -> Term:
        """Integers round towards zero."""
        return self._arithmetic(alu.SDivOp, alu.FDivOp, other)

    def __neg__(self) -> Term:
        if isinstance(self.element, FloatType):
            return self.apply(alu.FNegateOp)
        return self.like(0) - self

    def __and__(self, other: Term | int) -> Term:
        return self.apply(alu.LogicalAndOp if self.element is I1 else alu.BitwiseAndOp, other)

    def __or__(self, other: Term | int) -> Term:
        return self.apply(alu.LogicalOrOp if self.element is I1 else alu.BitwiseOrOp, other)

    def __xor__(self, other: Term | int) -> Term:
        return self.apply(alu.LogicalNotEqualOp if self.element is I1 else alu.BitwiseXorOp, other)

    def __invert__(self) -> Term:
        return self.apply(alu.LogicalNotOp) if self.element is I1 else self ^ -1

    def __lshift__(self, count: Term | int) -> Term:
        return self.apply(alu.ShiftLeftLogicalOp, count)

    def __rshift__(self, count: Term | int) -> Term:
        return self.apply(alu.ShiftRightArithmeticOp, count)

    def shift_right_unsigned(self, count: Term | int) -> Term:
        return self.apply(alu.ShiftRightLogicalOp, count)

    def divide_unsigned(self, other: Term | int) -> Term:
        return self.apply(alu.UDivOp, other)

    def equals(self, other: Term | float) -> Term:
        is_float = isinstance(self.element, FloatType)
        return self.apply(alu.FOrdEqualOp if is_float else alu.IEqualOp, other)

    def less(self, other: Term | float) -> Term:
        if isinstance(self.element, FloatType):
            return self.apply(alu.FOrdLessThanOp, other)
        rhs = self.like(other)
        # Mesa 22 orders an integer that was widened to 64 bits wrongly against a constant.
        if rhs.known is not None and (narrow := self._unwidened()):
            return narrow._at_most(rhs.known - 1)
        if self.known is not None and (narrow := rhs._unwidened()):
            return ~narrow._at_most(self.known)
        return self.apply(alu.SLessThanOp, rhs)

    def _unwidened(self) -> Term | None:
        producer = self.value.producer
        if self.bits == 64 and isinstance(producer, alu.SConvertOp):
            return self.code.term(producer.operands[0])
        return None

    def _at_most(self, bound: int) -> Term:
        """The bound may lie outside this type's range."""
        half = 1 << self.bits - 1
        return self.less(-half) if bound < -half else ~self.like(min(bound, half - 1)).less(self)

    def less_unsigned(self, other: Term | int) -> Term:
        return self.apply(alu.ULessThanOp, other)

    def minimum(self, other: Term | int) -> Term:
        # With SMin and SMax instead, SwiftShader gets some index arithmetic wrong.
        return self.less(other).choose(self, other)

    def maximum(self, other: Term | int) -> Term:
        return self.less(other).choose(self.like(other), self)

    def is_nan(self) -> Term:
        return self.apply(alu.IsNanOp)

    def choose(self, if_true: Term, if_false: Term | float) -> Term:
        """This condition picks one of two. Before SPIR-V 1.4, it needs as many lanes as they."""
        condition = self
        if isinstance(if_true.type, VectorType) and self.type is I1:
            condition = self.code.vector([self] * if_true.type.element_count)
        chosen = self.code.emit(alu.SelectOp, condition, if_true, if_true.like(if_false))
        return type(if_true)(self.code, chosen.value)

    def as_number(self, element: Type = I32, true: float = 1) -> Term:
        """This condition as 0 or `true`."""
        return self.choose(self.code.constant(true, with_element(self.type, element)), 0)
