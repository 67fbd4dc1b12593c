"""Making tensors, and reading and writing their parts."""

from collections.abc import Sequence
from typing import Self

from variform.dialects.arith import FoldsToConstants
from variform.dialects.interfaces import (
    DestinationStyle,
    KnowsShape,
    SizedResult,
    dynamic_sizes,
    shaped_type,
    static_shape,
)
from variform.dialects.mixed import Mixed, join_mixed, split_mixed
from variform.ir.attributes import ElementsAttr, IntegerAttr, scalar_attr
from variform.ir.context import Dialect
from variform.ir.core import Operation, Value
from variform.ir.fields import INT64S, Attr, Operand, Operands, Result
from variform.ir.interning import Attribute, Type
from variform.ir.traits import Pure
from variform.ir.types import DYNAMIC, INDEX, TensorType


class EmptyOp(Pure, SizedResult):
    """A tensor with a shape and no contents."""

    name = "tensor.empty"
    sizes = Operands(INDEX)
    result = Result(TensorType)

    @staticmethod
    def build(sizes: list[Mixed], element: Type) -> "EmptyOp":
        return EmptyOp(dynamic_sizes(sizes), type=TensorType(static_shape(sizes), element))


def known_size(tensor: Value, axis: int) -> Mixed | tuple[Value, int]:
    """A tensor's size on an axis; failing that, the earliest (tensor, axis) that shares it."""
    while (size := shaped_type(tensor).shape[axis]) == DYNAMIC:
        producer = tensor.producer
        if not isinstance(producer, KnowsShape):
            return tensor, axis
        shape = producer.result_shape(tensor.index)
        if not isinstance(shape, Value):
            return shape[axis]
        tensor = shape
    return size


class DimOp(Pure, FoldsToConstants):
    name = "tensor.dim"
    source = Operand(TensorType)
    axis = Operand(INDEX)
    result = Result(INDEX)

    def fold(self, constants: Sequence[Attribute | None]) -> Sequence[Value | Attribute] | None:
        axis = constants[1]
        if not isinstance(axis, IntegerAttr) or not 0 <= axis.value < shaped_type(self.source).rank:
            return None
        size = known_size(self.source, axis.value)
        if isinstance(size, tuple):
            return None
        return (IntegerAttr(size, INDEX) if isinstance(size, int) else size,)


class ExtractOp(Pure, FoldsToConstants):
    name = "tensor.extract"
    tensor = Operand(TensorType)
    indices = Operands(INDEX)
    result = Result()

    def infer_types(self) -> Sequence[Type]:
        return (shaped_type(self.tensor).element,)

    def check(self) -> None:
        if len(self.indices) != shaped_type(self.tensor).rank:
            self.fail("incorrect number of indices for extract_element")

    def fold(self, constants: Sequence[Attribute | None]) -> Sequence[Value | Attribute] | None:
        source = constants[0]
        if not isinstance(source, ElementsAttr):
            return None
        if source.is_splat:
            return (scalar_attr(source.blob.array[0], self.result.type),)
        position = tuple(c.value if isinstance(c, IntegerAttr) else -1 for c in constants[1:])
        if all(0 <= at < size for at, size in zip(position, source.type.shape, strict=True)):
            return (scalar_attr(source.array[position], self.result.type),)
        return None


class SliceOp(Operation):
    """An op on a box within a tensor. Subclasses declare the fields, after their tensors."""

    dynamic_offsets: Operands
    dynamic_sizes: Operands
    dynamic_strides: Operands
    static_offsets = Attr(INT64S)
    static_sizes = Attr(INT64S)
    static_strides = Attr(INT64S)

    @classmethod
    def of_box(
        cls,
        tensors: dict[str, Value],
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed] | None = None,
        type: Type | None = None,
    ) -> Self:
        box = {"offsets": offsets, "sizes": sizes, "strides": strides or [1] * len(sizes)}
        fields: dict[str, object] = dict(tensors)
        for part, entries in box.items():
            fields[f"dynamic_{part}"], fields[f"static_{part}"] = split_mixed(entries)
        return cls(**fields, type=type)

    @property
    def offsets(self) -> list[Mixed]:
        return join_mixed(self.dynamic_offsets, self.static_offsets)

    @property
    def sizes(self) -> list[Mixed]:
        return join_mixed(self.dynamic_sizes, self.static_sizes)

    @property
    def strides(self) -> list[Mixed]:
        return join_mixed(self.dynamic_strides, self.static_strides)


class ExtractSliceOp(SliceOp, Pure, KnowsShape):
    name = "tensor.extract_slice"
    source = Operand(TensorType)
    dynamic_offsets = Operands(INDEX)
    dynamic_sizes = Operands(INDEX)
    dynamic_strides = Operands(INDEX)
    result = Result(TensorType)

    @staticmethod
    def build(
        source: Value,
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed] | None = None,
    ) -> "ExtractSliceOp":
        return ExtractSliceOp.of_box({"source": source}, offsets, sizes, strides)

    def infer_types(self) -> Sequence[Type]:
        return (TensorType(static_shape(self.sizes), shaped_type(self.source).element),)

    def result_shape(self, index: int) -> list[Mixed]:
        return self.sizes


class InsertingOp(SliceOp):
    source = Operand(TensorType)
    destination = Operand(TensorType)
    dynamic_offsets = Operands(INDEX)
    dynamic_sizes = Operands(INDEX)
    dynamic_strides = Operands(INDEX)

    @classmethod
    def build(
        cls,
        source: Value,
        destination: Value,
        offsets: Sequence[Mixed],
        sizes: Sequence[Mixed],
        strides: Sequence[Mixed] | None = None,
    ) -> Self:
        return cls.of_box({"source": source, "destination": destination}, offsets, sizes, strides)


class InsertSliceOp(InsertingOp, Pure, DestinationStyle):
    name = "tensor.insert_slice"
    result = Result(TensorType)

    def infer_types(self) -> Sequence[Type]:
        return (self.destination.type,)

    @property
    def destinations(self) -> tuple[Value, ...]:
        return (self.destination,)


class ParallelInsertSliceOp(InsertingOp):
    """One iteration's part of a `forall`'s shared tensor."""

    name = "tensor.parallel_insert_slice"


TENSOR = Dialect.of_module("tensor", globals())
