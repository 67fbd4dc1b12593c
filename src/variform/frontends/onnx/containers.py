"""ONNX's sequences and optionals, made of tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from variform.builder import Tensor, TensorBuilder, arrays, reducing
from variform.builder.dtypes import BOOL, INT64, DType
from variform.errors import CompileError
from variform.ir.expressions import Size, product
from variform.model_form import ROW_LENGTH, Dims, shape_row


class Contents(NamedTuple):
    """What is known of a sequence's tensors: for each rank among them, the sizes that are fixed."""

    dtype: DType
    shapes: tuple[Dims, ...] = ()

    @staticmethod
    def of(dtype: DType, shapes: Iterable[Sequence[Size | None]]) -> Contents:
        by_rank: dict[int, Dims] = {}
        for shape in shapes:
            pairs = zip(shape, by_rank.get(len(shape), shape), strict=True)
            by_rank[len(shape)] = tuple(
                a if isinstance(a, int) and a == b else None for a, b in pairs
            )
        return Contents(dtype, tuple(by_rank[rank] for rank in sorted(by_rank)))

    def joined(self, other: Contents) -> Contents:
        if self.shapes and other.shapes and self.dtype != other.dtype:
            raise CompileError(f"a sequence can't hold {self.dtype.name} and {other.dtype.name}")
        return Contents.of((self if self.shapes else other).dtype, self.shapes + other.shapes)


@dataclass(frozen=True)
class Listed:
    """A sequence whose length is known while importing."""

    dtype: DType
    tensors: tuple[Tensor, ...] = ()

    @property
    def length(self) -> int:
        return len(self.tensors)

    @property
    def contents(self) -> Contents:
        return Contents.of(self.dtype, (x.shape for x in self.tensors))

    def packed(self, builder: TensorBuilder) -> Packed:
        flat = [arrays.flatten(x) for x in self.tensors] or [builder.full([0], 0, self.dtype)]
        rows = [size for x in self.tensors for size in shape_row(product(x.shape), x.shape)]
        table = arrays.reshape(builder.constant(rows, INT64), [self.length, ROW_LENGTH])
        return Packed(arrays.concatenate(flat, 0), table, self.contents)


@dataclass(frozen=True)
class Packed:
    """A sequence of any length, in the layout that `model_form.ROW_LENGTH` describes."""

    elements: Tensor
    rows: Tensor
    contents: Contents

    @property
    def dtype(self) -> DType:
        return self.contents.dtype

    @property
    def length(self) -> Size:
        return self.rows.shape[0]

    def packed(self, builder: TensorBuilder) -> Packed:
        return self

    def size(self, position: Size, axis: int) -> Size:
        """Of one tensor; -1 if it has no such axis."""
        return arrays.strided(self.rows, [position, 1 + axis], [1, 1], [1, 1]).size()

    def total(self, stop: Size, axis: int | None = None) -> Size:
        """The sum of one size, or else of the numbers of elements, of the first tensors."""
        shapes = self.contents.shapes
        if len(shapes) == 1:
            sizes = shapes[0] if axis is None else [shapes[0][axis]]
            if len(fixed := [size for size in sizes if size is not None]) == len(sizes):
                return stop * product(fixed)
        column = arrays.strided(self.rows, [0, 0 if axis is None else 1 + axis], [stop, 1], [1, 1])
        return reducing.reduce(reducing.SUM, column, [0]).size()

    def shape_at(self, position: Size, dims: Dims) -> list[Size]:
        return [self.size(position, i) if n is None else n for i, n in enumerate(dims)]

    def at(self, position: Size, shape: Sequence[Size]) -> Tensor:
        shape = self.rows.builder.shape(shape)
        flat = arrays.narrow(self.elements, 0, self.total(position), product(shape))
        return arrays.reshape(flat, shape)

    def before(self, stop: Size) -> Packed:
        elements = arrays.narrow(self.elements, 0, 0, self.total(stop))
        return Packed(elements, arrays.narrow(self.rows, 0, 0, stop), self.contents)

    def after(self, start: Size) -> Packed:
        offset = self.total(start)
        elements = arrays.narrow(self.elements, 0, offset, self.elements.shape[0] - offset)
        rows = arrays.narrow(self.rows, 0, start, self.length - start)
        return Packed(elements, rows, self.contents)

    def followed_by(self, other: Packed) -> Packed:
        contents = self.contents.joined(other.contents)
        if not self.contents.shapes:
            return other
        elements = arrays.concatenate([self.elements, other.elements], 0)
        return Packed(elements, arrays.concatenate([self.rows, other.rows], 0), contents)


TensorSequence: TypeAlias = Listed | Packed


@dataclass(frozen=True)
class Maybe:
    """An optional. One of a tensor holds it in a sequence of at most one."""

    is_present: Tensor
    sequence: TensorSequence
    holds_tensor: bool

    @staticmethod
    def of(builder: TensorBuilder, value: Tensor | TensorSequence) -> Maybe:
        yes = builder.constant(True, BOOL)
        if isinstance(value, Tensor):
            return Maybe(yes, Listed(value.dtype, (value,)), True)
        return Maybe(yes, value, False)

    @staticmethod
    def empty(builder: TensorBuilder, dtype: DType, holds_tensor: bool) -> Maybe:
        return Maybe(builder.constant(False, BOOL), Listed(dtype), holds_tensor)


Container: TypeAlias = Listed | Packed | Maybe
AnyValue: TypeAlias = Tensor | Container


class Layout(NamedTuple):
    """How a value becomes tensors, to leave a branch, a pass of a loop or the model."""

    # None for a plain tensor.
    contents: Contents | None = None
    is_optional: bool = False
    holds_tensor: bool = False

    @staticmethod
    def of(value: AnyValue) -> Layout:
        if isinstance(value, Maybe):
            return Layout(value.sequence.contents, True, value.holds_tensor)
        return Layout(holds_tensor=True) if isinstance(value, Tensor) else Layout(value.contents)

    def joined(self, other: Layout) -> Layout:
        if (self.is_optional, self.holds_tensor) != (other.is_optional, other.holds_tensor):
            raise CompileError("a value is a sequence or an optional on only one of its paths")
        if self.contents is None or other.contents is None:
            return self
        return self._replace(contents=self.contents.joined(other.contents))

    def parts(self, builder: TensorBuilder, value: AnyValue) -> dict[str, Tensor]:
        if isinstance(value, Tensor):
            return {"": value}
        assert self.contents is not None
        sequence = value.sequence if isinstance(value, Maybe) else value
        if not sequence.contents.shapes:
            sequence = Listed(self.contents.dtype)
        packed = sequence.packed(builder)
        parts = {"elements": packed.elements, "rows": packed.rows}
        return {**parts, "is_present": value.is_present} if isinstance(value, Maybe) else parts


def taken_apart(
    builder: TensorBuilder, layouts: Sequence[Layout], values: Sequence[AnyValue]
) -> list[Tensor]:
    pairs = zip(layouts, values, strict=True)
    return [part for layout, value in pairs for part in layout.parts(builder, value).values()]


def put_together(layouts: Sequence[Layout], tensors: Sequence[Tensor]) -> list[AnyValue]:
    parts = iter(tensors)
    values: list[AnyValue] = []
    for contents, is_optional, holds_tensor in layouts:
        if contents is None:
            values.append(next(parts))
        else:
            packed = Packed(next(parts), next(parts), contents)
            values.append(Maybe(next(parts), packed, holds_tensor) if is_optional else packed)
    return values
