"""Arithmetic with Python's operators, on the elements inside a kernel's body."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from variform.builder import dtypes
from variform.builder.dtypes import BOOL, FLOAT32, INT32, INT64, DType
from variform.builder.generics import BodyBuilder
from variform.builder.host import LARGEST_SIZE, HostSizes, is_modest
from variform.dialects import arith, flow, math, scf
from variform.ir.attributes import UNIT
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import Expr, Size
from variform.ir.interning import Type
from variform.ir.types import INDEX, bit_width

Number: TypeAlias = float | Expr
Rule: TypeAlias = Callable[..., "Scalar"]
# Takes `Element`s of one class, and gives another.
_Operator: TypeAlias = Callable[..., Any]


class Body:
    """Makes the scalars of the kernel that `builder` is writing."""

    def __init__(self, builder: BodyBuilder, sizes: HostSizes) -> None:
        self.builder = builder
        self.sizes = sizes
        # The integers that stand for a size of the host.
        self.numbers: dict[Value, Size] = {}

    def emit(self, op: Operation, dtype: DType) -> Scalar:
        # Merging here would reorder constants, and tuning databases know kernels by their text.
        value = self.builder.fold(op, lambda new: self.emit(arith.ConstantOp(new), dtype).value)
        return Scalar(self, value, dtype)

    def number(self, number: Number, dtype: DType) -> Scalar:
        if not isinstance(number, Expr):
            return self.emit(arith.constant(number, dtypes.ir_type(dtype)), dtype)
        scalar = self._handed_over(number, dtype)
        if dtype in (INT32, INT64):
            self.numbers[scalar.value] = self.sizes.wrapped(number) if dtype == INT32 else number
        return scalar

    def _handed_over(self, number: Expr, dtype: DType) -> Scalar:
        is_held = max(-self.sizes.lowest(number), self.sizes.highest(number)) <= LARGEST_SIZE
        if is_held or (dtypes.is_float(dtype) and is_modest(number)):
            return self.index(number).astype(dtype)
        # A kernel is handed 31 bits at a time.
        high, low = (self.index(part).astype(INT64) for part in (number // 2**31, number % 2**31))
        return (high * 2**31 + low).astype(dtype)

    def index(self, size: Size | Scalar) -> Scalar:
        """An `index`: the type of positions, which is as wide as a target needs."""
        if isinstance(size, Scalar):
            return size.as_index()
        if isinstance(size, int):
            return self.emit(arith.constant(size, INDEX), INT64)
        if self.sizes.lowest(size) < 0:
            # A kernel can't be handed a negative size.
            above, below = (self.sizes.maximum(part, 0) for part in (size, -size))
            return self._captured(above) - self._captured(below)
        return self._captured(size)

    def _captured(self, size: Size) -> Scalar:
        if isinstance(size, int):
            return self.index(size)
        return Scalar(self, self.sizes.value(size), INT64)

    def loop(
        self,
        start: Size | Scalar,
        stop: Size | Scalar,
        carried: Sequence[Scalar],
        step: Callable[..., Sequence[Scalar]],
    ) -> list[Scalar]:
        """Runs `carried = step(position, *carried)` for each position in a range."""
        lower, upper, one = (self.index(bound).value for bound in (start, stop, 1))
        loop = self.builder.insert(scf.ForOp.build(lower, upper, one, [c.value for c in carried]))
        kinds = [INT64, *(each.dtype for each in carried)]
        arguments = [Scalar(self, *pair) for pair in zip(loop.body.arguments, kinds, strict=True)]
        outer, self.builder.block = self.builder.block, loop.body
        self.builder.insert(scf.YieldOp([each.value for each in step(*arguments)]))
        self.builder.block = outer
        return [Scalar(self, *pair) for pair in zip(loop.results, kinds[1:], strict=True)]

    def repeat(
        self, carried: Sequence[Scalar], step: Callable[..., tuple[Sequence[Scalar], Scalar]]
    ) -> list[Scalar]:
        """Runs `carried, goes_on = step(*carried)` once, and again as long as `goes_on`."""

        def scalars(values: Sequence[Value]) -> list[Scalar]:
            pairs = zip(values, carried, strict=True)
            return [Scalar(self, value, like.dtype) for value, like in pairs]

        # SwiftShader spoils what a loop's test computes, once lanes leave at different trips. So
        # the test only reads a flag that is carried.
        starts = [self.number(True, BOOL).value, *(each.value for each in carried)]
        types = [start.type for start in starts]
        loop = scf.WhileOp(starts, Block(types), Block(types[1:]), type=types[1:])
        self.builder.insert(loop)
        flag, *current = loop.before.arguments
        loop.before.insert(scf.ConditionOp(flag, current))
        outer, self.builder.block = self.builder.block, loop.after
        stepped, goes_on = step(*scalars(loop.after.arguments))
        self.builder.insert(scf.YieldOp([each.value for each in (goes_on, *stepped)]))
        self.builder.block = outer
        return scalars(loop.results)


def _by_kind(floats: Any, signed: Any, unsigned: Any = None) -> _Operator:
    """A rule that picks an op for the operands' type."""

    def rule(first: Element, *others: Element) -> Element:
        integers = signed if first.dtype.kind == "i" or unsigned is None else unsigned
        kind = floats if dtypes.is_float(first.dtype) else integers
        return first.emit(kind(first.value, *(other.value for other in others)), first.dtype)

    return rule


def _comparison(floats: str, integers: str) -> _Operator:
    def rule(lhs: Element, rhs: Element) -> Element:
        if dtypes.is_float(lhs.dtype):
            return lhs.emit(arith.CmpFOp(floats, lhs.value, rhs.value), BOOL)
        sign = "" if integers in ("eq", "ne") else "s" if lhs.dtype.kind == "i" else "u"
        return lhs.emit(arith.CmpIOp(sign + integers, lhs.value, rhs.value), BOOL)

    return rule


def _negate(x: Element) -> Element:
    return x.call(arith.NegFOp) if dtypes.is_float(x.dtype) else 0 - x


def _absolute(x: Element) -> Element:
    return x if x.dtype.kind == "u" else _by_kind(math.AbsFOp, math.AbsIOp)(x)


_ADD = _by_kind(arith.AddFOp, arith.AddIOp)
_SUBTRACT = _by_kind(arith.SubFOp, arith.SubIOp)
_MULTIPLY = _by_kind(arith.MulFOp, arith.MulIOp)
_DIVIDE = _by_kind(arith.DivFOp, arith.DivSIOp, arith.DivUIOp)
_REMAINDER = _by_kind(arith.RemFOp, arith.RemSIOp, arith.RemUIOp)


class Arithmetic:
    """What scalars and tensors share. Operands have one dtype; a number takes it on.

    `/` and `%` round integers toward zero, and need a divisor that is neither 0 nor -1.
    """

    dtype: DType

    def apply(self, rule: _Operator, *operands: Any) -> Self:
        raise NotImplementedError

    def __add__(self, other: Self | Number) -> Self:
        return self.apply(_ADD, self, other)

    def __radd__(self, other: float) -> Self:
        return self.apply(_ADD, other, self)

    def __sub__(self, other: Self | Number) -> Self:
        return self.apply(_SUBTRACT, self, other)

    def __rsub__(self, other: float) -> Self:
        return self.apply(_SUBTRACT, other, self)

    def __mul__(self, other: Self | Number) -> Self:
        return self.apply(_MULTIPLY, self, other)

    def __rmul__(self, other: float) -> Self:
        return self.apply(_MULTIPLY, other, self)

    def __truediv__(self, other: Self | Number) -> Self:
        return self.apply(_DIVIDE, self, other)

    def __rtruediv__(self, other: float) -> Self:
        return self.apply(_DIVIDE, other, self)

    def __mod__(self, other: Self | Number) -> Self:
        return self.apply(_REMAINDER, self, other)

    def __and__(self, other: Self | int) -> Self:
        return self.apply(_by_kind(None, arith.AndIOp), self, other)

    def __or__(self, other: Self | int) -> Self:
        return self.apply(_by_kind(None, arith.OrIOp), self, other)

    def __xor__(self, other: Self | int) -> Self:
        return self.apply(_by_kind(None, arith.XOrIOp), self, other)

    def __lshift__(self, other: Self | int) -> Self:
        return self.apply(_by_kind(None, arith.ShLIOp), self, other)

    def __rshift__(self, other: Self | int) -> Self:
        return self.apply(_by_kind(None, arith.ShRSIOp, arith.ShRUIOp), self, other)

    def __invert__(self) -> Self:
        return self ^ -1

    def __neg__(self) -> Self:
        return self.apply(_negate, self)

    def __abs__(self) -> Self:
        return self.apply(_absolute, self)

    def __lt__(self, other: Self | Number) -> Self:
        return self.apply(_comparison("olt", "lt"), self, other)

    def __le__(self, other: Self | Number) -> Self:
        return self.apply(_comparison("ole", "le"), self, other)

    def __gt__(self, other: Self | Number) -> Self:
        return self.apply(_comparison("ogt", "gt"), self, other)

    def __ge__(self, other: Self | Number) -> Self:
        return self.apply(_comparison("oge", "ge"), self, other)

    def equals(self, other: Self | Number) -> Self:
        return self.apply(_comparison("oeq", "eq"), self, other)

    def differs(self, other: Self | Number) -> Self:
        return self.apply(_comparison("une", "ne"), self, other)

    def is_nan(self) -> Self:
        return self.apply(lambda x: x.differs(x), self)

    def maximum(self, other: Self | Number) -> Self:
        return self.apply(_by_kind(arith.MaximumFOp, arith.MaxSIOp, arith.MaxUIOp), self, other)

    def minimum(self, other: Self | Number) -> Self:
        return self.apply(_by_kind(arith.MinimumFOp, arith.MinSIOp, arith.MinUIOp), self, other)

    def clamp(self, low: Self | Number, high: Self | Number) -> Self:
        return self.maximum(low).minimum(high)

    def call(self, kind: Callable[..., Operation], *others: Self | Number) -> Self:
        """Applies an op whose result has its operands' type."""
        return self.apply(_by_kind(kind, kind), self, *others)

    def exp(self) -> Self:
        return self.call(math.ExpOp)

    def log(self) -> Self:
        return self.call(math.LogOp)

    def sqrt(self) -> Self:
        return self.call(math.SqrtOp)

    def tanh(self) -> Self:
        return self.call(math.TanhOp)

    def floor(self) -> Self:
        return self.call(math.FloorOp)

    def ceil(self) -> Self:
        return self.call(math.CeilOp)

    def round(self) -> Self:
        """Halves go to the even neighbour."""
        return self.call(math.RoundEvenOp)

    def __bool__(self) -> bool:
        raise TypeError("this value is only known when the model runs")


class Element(Arithmetic):
    """One scalar IR value. A subclass says where its ops and constants are written."""

    value: Value

    def emit(self, op: Operation, dtype: DType) -> Self:
        raise NotImplementedError

    def like(self, other: Self | Number) -> Self:
        """A number as a scalar of this one's type."""
        raise NotImplementedError

    def apply(self, rule: Callable[..., Self], *operands: Any) -> Self:
        scalars = [self.like(operand) for operand in operands]
        assert all(each.value.type is self.value.type for each in scalars), "types differ"
        return rule(*scalars)

    def select(self, if_true: Self | Number, if_false: Self | Number) -> Self:
        """Chooses by this boolean. At least one side is a scalar."""
        typed = if_true if isinstance(if_true, Element) else if_false
        assert isinstance(typed, Element)
        sides = (typed.like(side).value for side in (if_true, if_false))
        return self.emit(arith.SelectOp(self.value, *sides), typed.dtype)


class Scalar(Element):
    """An element in a kernel's body. The dtype of an `index` is int64."""

    def __init__(self, body: Body, value: Value, dtype: DType) -> None:
        self.body = body
        self.value = value
        self.dtype = dtype

    def emit(self, op: Operation, dtype: DType) -> Scalar:
        return self.body.emit(op, dtype)

    def like(self, other: Scalar | Number) -> Scalar:
        if isinstance(other, Scalar):
            return other
        if self.value.type is INDEX:
            return self.body.index(other if isinstance(other, Expr) else int(other))
        return self.body.number(other, self.dtype)

    def checked(self, condition: Scalar, fallback: Number, message: str) -> Scalar:
        """This value; but where the condition fails it is `fallback`, and the call fails."""
        text = f"{self.body.builder.location}: {message}"
        guard = flow.GuardOp(condition.value, self.value, self.like(fallback).value, text)
        return self.body.emit(guard, self.dtype)

    def as_index(self) -> Scalar:
        if self.value.type is INDEX:
            return self
        source = self if self.dtype.kind == "i" else self.astype(_holding(self.dtype))
        return source._convert(arith.IndexCastOp, INT64, INDEX)

    def bitcast(self, dtype: DType) -> Scalar:
        if dtypes.ir_type(dtype) is self.value.type:
            return Scalar(self.body, self.value, dtype)
        return self._convert(arith.BitcastOp, dtype)

    def astype(self, dtype: DType, *, elidable: bool | None = None) -> Scalar:
        """`elidable` is for 16-bit floats: see `flow.ELIDABLE`. By default only narrowing is."""
        if dtype == BOOL:
            return self if self.dtype == BOOL else self.differs(0)
        if self.value.type is INDEX:
            # Not every device has 64-bit integers, and a position needs none.
            integer = dtype if dtype.kind in "iu" else INT32
            return self._convert(arith.IndexCastOp, integer).astype(dtype, elidable=elidable)
        if self.dtype == dtype:
            return self
        from_float, to_float = dtypes.is_float(self.dtype), dtypes.is_float(dtype)
        if from_float and to_float and self.dtype.itemsize != dtype.itemsize:
            grows = dtype.itemsize > self.dtype.itemsize
            op = (arith.ExtFOp if grows else arith.TruncFOp)(self.value, type=dtypes.ir_type(dtype))
            is_half = (self.dtype if grows else dtype) in dtypes.HALVES
            if is_half and (not grows if elidable is None else elidable):
                op.attributes[flow.ELIDABLE] = UNIT
            return self.body.emit(op, dtype)
        if self.dtype in dtypes.HALVES or dtype in dtypes.HALVES:
            return self.astype(FLOAT32).astype(dtype, elidable=elidable)
        if to_float:
            return self._convert(
                arith.SIToFPOp if self.dtype.kind == "i" else arith.UIToFPOp, dtype
            )
        if from_float and dtype.itemsize < 4:
            return self.astype(INT32).astype(dtype)
        if from_float:
            return self._convert(arith.FPToSIOp if dtype.kind == "i" else arith.FPToUIOp, dtype)
        growth = dtype.itemsize * 8 - bit_width(self.value.type)
        if growth > 0:
            return self._convert(arith.ExtSIOp if self.dtype.kind == "i" else arith.ExtUIOp, dtype)
        return self._convert(arith.TruncIOp, dtype) if growth else self.bitcast(dtype)

    def _convert(self, kind: type[arith.CastOp], dtype: DType, type: Type | None = None) -> Scalar:
        return self.body.emit(kind(self.value, type=type or dtypes.ir_type(dtype)), dtype)


def _holding(dtype: DType) -> DType:
    """A signed type for the positions that a float or an unsigned integer gives."""
    return INT64 if dtype in (np.uint32, np.uint64) else INT32
