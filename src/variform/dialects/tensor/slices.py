"""Reading and writing a box within a tensor."""

from collections.abc import Sequence
from typing import Any, Self

from variform.dialects.interfaces import DestinationStyle, KnowsShape, shaped_type, static_shape
from variform.dialects.mixed import DYNAMIC_ENTRY, Mixed, MixedList, split_mixed
from variform.ir.core import Operation, Value
from variform.ir.fields import INT64S, Attr, Operand, Operands, Result
from variform.ir.interning import Type
from variform.ir.traits import Pure
from variform.ir.types import DYNAMIC, INDEX, TensorType

BOX = """
    mixed($dynamic_offsets, $static_offsets)
    mixed($dynamic_sizes, $static_sizes)
    mixed($dynamic_strides, $static_strides)
"""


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
    ) -> Self:
        box = {"offsets": offsets, "sizes": sizes, "strides": strides or [1] * len(sizes)}
        fields: dict[str, Any] = dict(tensors)
        for part, entries in box.items():
            fields[f"dynamic_{part}"], fields[f"static_{part}"] = split_mixed(entries)
        return cls(**fields)

    offsets = MixedList("dynamic_offsets", "static_offsets")
    sizes = MixedList("dynamic_sizes", "static_sizes")
    strides = MixedList("dynamic_strides", "static_strides")

    def check(self) -> None:
        for static, dynamic in (
            (self.static_offsets, self.dynamic_offsets),
            (self.static_sizes, self.dynamic_sizes),
            (self.static_strides, self.dynamic_strides),
        ):
            if len(static) != len(self.static_sizes) or static.count(DYNAMIC_ENTRY) != len(dynamic):
                self.fail("expected as many offsets, sizes and strides, with an operand for each ?")

    def check_box(self, whole: Value, part: Value) -> None:
        whole_type, part_type = shaped_type(whole), shaped_type(part)
        if len(self.static_sizes) != whole_type.rank:
            self.fail(f"expected {whole_type.rank} offset values, got {len(self.static_sizes)}")
        box = zip(self.offsets, self.sizes, self.strides, whole_type.shape, strict=True)
        for axis, (offset, size, stride, limit) in enumerate(box):
            if any(isinstance(entry, int) and entry < 0 for entry in (offset, size)):
                self.fail("expected offsets and sizes to be non-negative")
            if isinstance(offset, int) and isinstance(size, int) and isinstance(stride, int):
                last = offset + (size - 1) * stride
                if size and limit != DYNAMIC and not (offset < limit and 0 <= last < limit):
                    self.fail(f"slice along dimension {axis} runs out-of-bounds")
        full = TensorType(static_shape(self.sizes), whole_type.element)
        if part_type.element is not full.element or self.kept_axes(part_type.shape) is None:
            self.fail(f"expected type to be '{full}' or a rank-reduced version")

    def kept_axes(self, shape: Sequence[int]) -> list[int] | None:
        """The axes of the box that a part has. It may lack those of size 1."""
        kept: list[int] = []
        for axis, size in enumerate(static_shape(self.sizes)):
            if len(kept) < len(shape) and size == shape[len(kept)]:
                kept.append(axis)
            elif size != 1:
                return None
        return kept if len(kept) == len(shape) else None


class ExtractSliceOp(SliceOp, Pure, KnowsShape):
    name = "tensor.extract_slice"
    source = Operand(TensorType)
    dynamic_offsets = Operands(INDEX)
    dynamic_sizes = Operands(INDEX)
    dynamic_strides = Operands(INDEX)
    result = Result(TensorType)

    syntax = f"$source `` {BOX} attr-dict `:` type($source) `to` type($result)"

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
        sizes, shape = self.sizes, shaped_type(self.result).shape
        if len(sizes) == len(shape):
            return sizes
        return [sizes[axis] for axis in self.kept_axes(shape) or ()]

    def check(self) -> None:
        self.check_box(self.source, self.result)


class InsertingOp(SliceOp):
    source = Operand(TensorType)
    destination = Operand(TensorType)
    dynamic_offsets = Operands(INDEX)
    dynamic_sizes = Operands(INDEX)
    dynamic_strides = Operands(INDEX)

    syntax = f"""
        $source `into` $destination `` {BOX} attr-dict `:` type($source) `into` type($destination)
    """

    def check(self) -> None:
        self.check_box(self.destination, self.source)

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
    result = Result(TensorType, like="destination")

    @property
    def destinations(self) -> tuple[Value, ...]:
        return (self.destination,)


class ParallelInsertSliceOp(InsertingOp):
    """One iteration's part of a `forall`'s shared tensor."""

    name = "tensor.parallel_insert_slice"
