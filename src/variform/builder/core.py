"""Tensors, and the builder that writes the kernels which compute them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from variform.builder import dtypes, folding
from variform.builder.dtypes import BOOL, INT64, Array, DType
from variform.builder.generics import Access, BodyBuilder
from variform.builder.host import LARGEST_SIZE, Condition, HostSizes, shape_text
from variform.builder.scalars import Arithmetic, Body, Number, Rule, Scalar
from variform.builder.views import Shape
from variform.dialects import arith, flow, linalg, tensor
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import TensorSize, shape_of
from variform.errors import CompileError
from variform.ir.affine import dims
from variform.ir.attributes import FloatAttr, IntegerAttr, scalar_attr
from variform.ir.builder import Builder
from variform.ir.core import Block, Operation, Value
from variform.ir.expressions import Expr, Size
from variform.ir.types import DYNAMIC, INDEX, TensorType, dtype_of
from variform.model_form import HIGHEST_RANK


class NotConstantError(CompileError):
    """A value that decides a rank or an axis is only known when the model runs."""

    def __init__(self, message: str, value: Value) -> None:
        super().__init__(message)
        self.value = value


class NeedsFixedShapesError(CompileError):
    """A rank is open, but might not be if the shapes of the model's inputs were given."""


class Tensor(Arithmetic):
    """An array of the model. Operators broadcast, and each writes one kernel.

    `known` holds the elements where importing has worked them out: an array of the tensor's dtype,
    or of objects if some are expressions over the sizes.
    """

    def __init__(
        self, builder: TensorBuilder, shape: Shape, dtype: DType, contents: Value | Array
    ) -> None:
        self.builder = builder
        self.shape = shape
        self.dtype = dtype
        self._contents = contents
        self.known = None if isinstance(contents, Value) else contents
        # For a concatenation: its axis and its parts.
        self.joined: tuple[int, Sequence[Tensor]] = 0, ()

    @property
    def value(self) -> Value:
        if isinstance(self._contents, Value):
            return self._contents
        return self.builder.materialize(self)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def constant(self) -> Array | None:
        return None if self.known is None or self.known.dtype == object else self.known

    def numbers(self, role: str) -> list[Any]:
        """The elements of a small constant. `role` names it in an error."""
        if self.constant is None:
            raise NotConstantError(f"{role} must be constant", self.value)
        numbers: list[Any] = self.constant.ravel().tolist()
        return numbers

    def sizes(self) -> list[Size]:
        """The elements of a few integers or booleans, for the host."""
        if self.known is not None:
            plain = self.builder.host.unwrapped
            return [plain(x) if isinstance(x, Expr) else int(x) for x in self.known.flat]
        return self.builder.read_back(self)

    def size(self) -> Size:
        """The only element, for the host."""
        sizes = self.sizes()
        if len(sizes) != 1:
            raise CompileError(f"expected one number, not shape {shape_text(self.shape)}")
        return sizes[0]

    def holds(self) -> Condition:
        """The only element, a boolean, for the host."""
        return self.builder.host.less(0, self.size())

    def axis(self, axis: int) -> int:
        """An axis counted from the front."""
        return normalize_axis(axis, self.rank)

    def at(self, *indices: Size) -> Operand:
        return Operand(self, indices)

    def __getitem__(self, indices: Sequence[Scalar | Size] | Scalar) -> Scalar:
        """In a kernel's body: the element at a position, which must be in bounds."""
        body = self.builder.body
        if 0 in self.shape:
            return body.number(0, self.dtype)
        place = [body.index(i) for i in ([indices] if isinstance(indices, Scalar) else indices)]
        return body.emit(tensor.ExtractOp(self.value, [i.value for i in place]), self.dtype)

    def apply(self, rule: Rule, *operands: Any) -> Tensor:
        tensors = [each for each in operands if isinstance(each, Tensor)]
        if any(each.dtype != self.dtype for each in tensors):
            raise CompileError(f"types {' and '.join(t.dtype.name for t in tensors)} differ")

        def compute(*elements: Scalar) -> Scalar:
            remaining = iter(elements)
            mixed = [next(remaining) if isinstance(each, Tensor) else each for each in operands]
            return elements[0].apply(rule, *mixed)

        return self.builder.map(compute, *tensors)

    def map(self, compute: Rule, *others: Tensor) -> Tensor:
        return self.builder.map(compute, self, *others)

    def select(self, if_true: Tensor | float, if_false: Tensor | float) -> Tensor:
        """Chooses by these booleans. At least one side is a tensor."""
        sides = (if_true, if_false)
        dtype = next(side.dtype for side in sides if isinstance(side, Tensor))
        tensors = (s if isinstance(s, Tensor) else self.builder.constant(s, dtype) for s in sides)
        return self.map(Scalar.select, *tensors)

    def astype(self, dtype: DType, *, elidable: bool | None = None) -> Tensor:
        if dtype == self.dtype:
            return self
        return self.map(lambda x: x.astype(dtype, elidable=elidable))

    def widened(self) -> Tensor:
        """16-bit floats as float32, for arithmetic: as they were before rounding, if known."""
        return self.astype(dtypes.widened(self.dtype), elidable=True)

    def widened_as_stored(self) -> Tensor:
        """16-bit floats as float32, rounded whatever computed them."""
        wide = dtypes.widened(self.dtype)
        return self.astype(wide).astype(self.dtype, elidable=False).astype(wide)


class Operand(NamedTuple):
    """A tensor as a kernel reads it: one affine expression of the loops for each axis."""

    tensor: Tensor
    indices: Sequence[Size]


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise CompileError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


class Place(NamedTuple):
    """The end of a block, and what has been built and learnt up to there."""

    ops: Builder
    host: HostSizes
    materialized: dict[Tensor, Value]
    stretched: dict[tuple[Tensor, Shape], Tensor]
    # Which pass each loop around the block is in.
    passes: tuple[Size, ...] = ()


class TensorBuilder:
    """Writes ops where `ops` does, or at the end of a region's block."""

    def __init__(self, ops: Builder) -> None:
        self.place = Place(ops, HostSizes(ops), {}, {})
        self._body: Body | None = None
        self._known: dict[Value, Array] = {}

    @property
    def ops(self) -> Builder:
        return self.place.ops

    @property
    def host(self) -> HostSizes:
        return self.place.host

    @property
    def body(self) -> Body:
        assert self._body is not None, "elements exist only inside a kernel"
        return self._body

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        outer, self.place = self.place, place
        try:
            yield
        finally:
            self.place = outer

    @contextmanager
    def in_body(self, body: Body) -> Iterator[None]:
        outer, self._body = self._body, body
        try:
            yield
        finally:
            self._body = outer

    def inside(self, block: Block, position: Size | None = None) -> AbstractContextManager[None]:
        """Writes into a region's block for a while. A loop's block has a `position`."""
        ops = Builder(block, self.ops.location)
        _, host, materialized, stretched, passes = self.place
        passes += () if position is None else (position,)
        return self.at(Place(ops, host.nested(ops), dict(materialized), dict(stretched), passes))

    # Making tensors.

    def shape(self, sizes: Sequence[Size]) -> Shape:
        """Sizes as a tensor's shape: simplified, and checked not to be negative."""
        if len(sizes) > HIGHEST_RANK:
            raise CompileError(f"rank {len(sizes)} is above the limit of {HIGHEST_RANK}")
        shape = tuple(map(self.host.simplified, sizes))
        for size in shape:
            if isinstance(size, Expr) or not 0 <= size <= LARGEST_SIZE:
                self.host.require_at_least(size, 0, "a size of the result is negative")
                if isinstance(size, int):
                    raise CompileError(f"size {size} is above the limit of {LARGEST_SIZE}")
                self.host.assume(size, high=LARGEST_SIZE)
        return shape

    def wrap(self, value: Value, dtype: DType, shape: Sequence[Size] | None = None) -> Tensor:
        """An IR value as a tensor. Without `shape`, each dynamic size is a new unknown."""
        if shape is None:
            static = shaped_type(value).shape
            shape = [
                Expr.of(TensorSize(value, i)) if n == DYNAMIC else n for i, n in enumerate(static)
            ]
            for size in shape:
                self.host.assume(size, 0, LARGEST_SIZE)
        return Tensor(self, tuple(shape), dtype, value)

    def adopt(self, value: Value) -> Tensor:
        """A value of the IR that a pass is rewriting, with the sizes that the IR gives it."""
        shape = shape_of(value)
        for size in shape:
            self.host.assume(size, 0, LARGEST_SIZE)
        return Tensor(self, shape, dtype_of(shaped_type(value).element), value)

    def emit(self, op: Operation, dtype: DType, shape: Sequence[Size]) -> Tensor:
        return self.wrap(self.ops.emit(op), dtype, shape)

    def with_shape(self, source: Tensor, shape: Sequence[Size]) -> Tensor:
        """States sizes that a tensor is known to have."""
        tie = flow.TieShapeOp.build(source.value, self.host.mixed(shape))
        return self.emit(tie, source.dtype, shape)

    def constant(self, elements: ArrayLike | Sequence[Size], dtype: DType | None = None) -> Tensor:
        """Numbers, or expressions over the sizes, as a tensor. Arrays aren't copied."""
        array = np.asarray(elements)
        if array.dtype != object or not any(isinstance(x, Expr) for x in array.flat):
            array = array if dtype is None else array.astype(dtype, copy=False)
        return Tensor(self, self.shape(array.shape), dtype or array.dtype, array)

    def empty(self, shape: Sequence[Size], dtype: DType) -> Tensor:
        shape = self.shape(shape)
        empty = tensor.EmptyOp.build(self.host.mixed(shape), dtypes.ir_type(dtype))
        return self.emit(empty, dtype, shape)

    def full(self, shape: Sequence[Size], number: Any, dtype: DType) -> Tensor:
        shape = self.shape(shape)
        element = np.asarray(number).astype(dtype)
        static = [size for size in shape if isinstance(size, int)]
        if len(static) == len(shape):
            return self.constant(np.broadcast_to(element, static))
        value = self.ops.emit(arith.ConstantOp(_attribute_of(element)))
        return self.emit(linalg.FillOp(value, self.empty(shape, dtype).value), dtype, shape)

    def materialize(self, source: Tensor) -> Value:
        """The IR value of a tensor whose elements are known."""
        if source not in self.place.materialized:
            known = source.known
            assert known is not None
            if known.dtype == object:
                value = self._gather_sizes(source, known)
            else:
                known = dtypes.signless(known)
                type = TensorType(known.shape, dtypes.ir_type(source.dtype))
                value = self.ops.emit(arith.constant(known, type))
            self.place.materialized[source], self._known[value] = value, known
        return self.place.materialized[source]

    def _gather_sizes(self, source: Tensor, known: Array) -> Value:
        def pick(*index: Scalar) -> Scalar:
            flat = self.body.index(0)
            for position, size in zip(index, known.shape, strict=True):
                flat = flat * size + position
            first, *others = (self.body.number(x, source.dtype) for x in known.flat)
            for offset, other in enumerate(others, 1):
                first = flat.equals(offset).select(other, first)
            return first

        return self.tabulate(source.shape, pick).value

    def read_back(self, source: Tensor) -> list[Size]:
        """Has the host wait for a few integers or booleans from the device."""
        static = [size for size in source.shape if isinstance(size, int)]
        if len(static) < source.rank or np.prod(static) > 4 * HIGHEST_RANK:
            raise NotConstantError(
                f"needs a few sizes, not a tensor of shape {shape_text(source.shape)}", source.value
            )
        readable = source if source.dtype.kind in "ib" else source.astype(INT64)
        sizes: list[Size] = []
        for place in np.ndindex(*static):
            element = self.ops.emit(tensor.ExtractOp(readable.value, map(self.host.value, place)))
            if source.dtype == BOOL:
                sizes.append(self.host.select(element, 1, 0))
            else:
                sizes.append(Expr.of(self.ops.emit(arith.IndexCastOp(element, type=INDEX))))
        return sizes

    # Broadcasting.

    def broadcast_shapes(self, *shapes: Sequence[Size]) -> Shape:
        message = f"shapes {' and '.join(map(shape_text, shapes))} don't broadcast"
        result: list[Size] = [1] * max(map(len, shapes))
        for shape in shapes:
            for axis, size in enumerate(shape, len(result) - len(shape)):
                result[axis] = self.host.broadcast(result[axis], size, message)
        return tuple(map(self.host.simplified, result))

    def broadcast_access(
        self, source: Tensor, shape: Sequence[Size], indices: Sequence[Size]
    ) -> Operand:
        """Reads a tensor as if it had been broadcast to `shape`, whose loops are `indices`."""
        skipped = len(shape) - source.rank
        pairs = list(zip(source.shape, shape[skipped:], strict=True))
        is_unit = [self.host.simplified(own) == 1 and full != 1 for own, full in pairs]
        stretched = tuple(
            own if unit or self.host.same(own, full) else full
            for (own, full), unit in zip(pairs, is_unit, strict=True)
        )
        if stretched != source.shape:
            source = self._stretch(source, stretched)
        return source.at(*(0 if u else i for u, i in zip(is_unit, indices[skipped:], strict=True)))

    def _stretch(self, source: Tensor, shape: Shape) -> Tensor:
        """Broadcasts axes that may or may not be 1, apart, so that its readers keep plain maps."""

        def read(*index: Scalar) -> Scalar:
            axes = zip(index, source.shape, shape, strict=True)
            return source[[i if own == full else i.minimum(own - 1) for i, own, full in axes]]

        if (source, shape) not in self.place.stretched:
            self.place.stretched[source, shape] = self.generate(shape, read)
        return self.place.stretched[source, shape]

    # Kernels.

    def index(self, count: int) -> list[Scalar]:
        """In a kernel's body: the positions in its first loops."""
        return [self.body.emit(linalg.IndexOp(loop), INT64) for loop in range(count)]

    def map(self, compute: Rule, *tensors: Tensor) -> Tensor:
        """`compute(*elements)` over tensors that broadcast together."""
        shape = self.broadcast_shapes(*(each.shape for each in tensors))
        numbers = [_only_number(each) for each in tensors]
        read = [each for each, number in zip(tensors, numbers, strict=True) if number is None]

        def with_numbers(*elements: Scalar) -> Scalar:
            remaining = iter(elements)
            return compute(
                *(
                    next(remaining) if number is None else self.body.number(number, each.dtype)
                    for each, number in zip(tensors, numbers, strict=True)
                )
            )

        accesses = [self.broadcast_access(each, shape, dims(len(shape))) for each in read]
        return self.parallel(shape, accesses, with_numbers)

    def generate(self, shape: Sequence[Size], compute: Rule) -> Tensor:
        """The tensor whose element at each position is `compute(*position)`."""
        return self._folded(self.tabulate(shape, compute))

    def tabulate(self, shape: Sequence[Size], compute: Rule) -> Tensor:
        """Like `generate`, but always in a kernel, however small: the host has no use for it."""
        return self._generic(self.shape(shape), (), [], lambda: compute(*self.index(len(shape))))

    def parallel(self, shape: Sequence[Size], inputs: Sequence[Operand], compute: Rule) -> Tensor:
        """`compute(*elements)` in one loop for each axis of the result."""
        return self._folded(self._generic(self.shape(shape), (), inputs, compute))

    def reduce(
        self,
        shape: Sequence[Size],
        extent: Sequence[Size],
        inputs: Sequence[Operand],
        initial: Any,
        dtype: DType,
        combine: Rule,
    ) -> Tensor:
        """`total = combine(total, *elements)`; the loops over `extent` follow those of `shape`."""
        shape, extent = self.shape(shape), self.shape(extent)
        if 0 in extent:
            return self.full(shape, initial, dtype)
        start = np.asarray(initial).astype(dtype)
        return self._folded(self._generic(shape, extent, inputs, combine, start))

    def _generic(
        self,
        shape: Shape,
        extent: Shape,
        inputs: Sequence[Operand],
        compute: Rule,
        initial: Array | None = None,
    ) -> Tensor:
        writer = BodyBuilder(self.host.emitter, (*shape, *extent), len(shape))
        body = Body(writer, self.host)
        elements = [
            Scalar(body, writer.argument(Access(source.value, tuple(indices))), source.dtype)
            for source, indices in inputs
        ]
        if initial is not None:
            start = _attribute_of(initial)
            elements.insert(0, Scalar(body, writer.accumulator(start, start.type), initial.dtype))
        with self.in_body(body):
            result = compute(*elements)
            result = result.astype(result.dtype)
        self._known.update({value: np.array(size) for value, size in body.numbers.items()})
        return self.wrap(writer.finish([result.value])[0], result.dtype, shape)

    def _folded(self, result: Tensor) -> Tensor:
        op = result.value.producer
        assert isinstance(op, linalg.GenericOp)
        if 0 in result.shape:
            op.erase()
            return self.full(result.shape, 0, result.dtype)
        array = folding.evaluate(op, self._known, self.host)
        if array is None:
            return result
        op.erase()
        if not any(isinstance(x, Expr) for x in array.flat):
            array = array.astype(dtype_of(dtypes.ir_type(result.dtype))).view(result.dtype)
        return self.constant(array, result.dtype)


def _attribute_of(element: Array) -> IntegerAttr | FloatAttr:
    return scalar_attr(dtypes.signless(element).item(), dtypes.ir_type(element.dtype))


def _only_number(source: Tensor) -> Number | None:
    """The element of a known tensor that has just one, which a body can hold itself."""
    if source.known is None or source.known.size != 1:
        return None
    known = source.known if source.known.dtype == object else dtypes.signless(source.known)
    number: Number = known.item()
    return number
