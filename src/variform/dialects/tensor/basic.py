"""Empty tensors, and the sizes and single elements of any tensor."""

from collections.abc import Sequence

from variform.dialects.elementwise import Folded, FoldsToConstants
from variform.dialects.interfaces import (
    SizedResult,
    dynamic_sizes,
    shaped_type,
    shapes_agree,
    static_shape,
)
from variform.dialects.mixed import Mixed
from variform.dialects.tensor.tracing import TensorSize, known_size
from variform.ir.attributes import ElementsAttr, IntegerAttr, scalar_attr
from variform.ir.fields import Operand, Operands, Result
from variform.ir.interning import Attribute, Type
from variform.ir.traits import Pure
from variform.ir.types import INDEX, TensorType, UnrankedTensorType

ANY_TENSOR = (TensorType, UnrankedTensorType)


class EmptyOp(Pure, SizedResult):
    """A tensor with a shape and no contents."""

    name = "tensor.empty"
    sizes = Operands(INDEX)
    result = Result(TensorType)

    syntax = "`(` $sizes `)` attr-dict `:` type($result)"

    @staticmethod
    def build(sizes: list[Mixed], element: Type) -> "EmptyOp":
        return EmptyOp(dynamic_sizes(sizes), type=TensorType(static_shape(sizes), element))


class DimOp(Pure, FoldsToConstants):
    name = "tensor.dim"
    source = Operand(ANY_TENSOR)
    axis = Operand(INDEX)
    result = Result(INDEX)

    syntax = "attr-dict $source `,` $axis `:` type($source)"

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        axis, type = constants[1], self.source.type
        if not isinstance(axis, IntegerAttr) or not isinstance(type, TensorType):
            return None
        size = known_size(self.source, axis.value) if 0 <= axis.value < type.rank else None
        if size is None or isinstance(size, TensorSize):
            return None
        return (IntegerAttr(size, INDEX) if isinstance(size, int) else size,)


class RankOp(Pure, FoldsToConstants):
    name = "tensor.rank"
    source = Operand(ANY_TENSOR)
    result = Result(INDEX)

    syntax = "$source attr-dict `:` type($source)"

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        type = self.source.type
        return (IntegerAttr(type.rank, INDEX),) if isinstance(type, TensorType) else None


class CastOp(Pure):
    """The same tensor, with more or less of its shape in its type."""

    name = "tensor.cast"
    source = Operand(ANY_TENSOR)
    result = Result(ANY_TENSOR)

    syntax = "$source attr-dict `:` type($source) `to` type($result)"

    def check(self) -> None:
        source, result = self.source.type, self.result.type
        assert isinstance(source, ANY_TENSOR) and isinstance(result, ANY_TENSOR)
        shapes = [type.shape for type in (source, result) if isinstance(type, TensorType)]
        if source.element is not result.element or not shapes_agree(*shapes):
            self.fail(f"operand type '{source}' and result type '{result}' are cast incompatible")

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        return (self.source,) if self.source.type is self.result.type else None


class ExtractOp(Pure, FoldsToConstants):
    name = "tensor.extract"
    tensor = Operand(TensorType)
    indices = Operands(INDEX)
    result = Result(element_of="tensor")

    syntax = "$tensor `[` $indices `]` attr-dict `:` type($tensor)"

    def check(self) -> None:
        if len(self.indices) != shaped_type(self.tensor).rank:
            self.fail("incorrect number of indices for extract_element")
        if self.result.type is not shaped_type(self.tensor).element:
            self.fail("failed to verify that result type matches element type of tensor")

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        source = constants[0]
        if not isinstance(source, ElementsAttr):
            return None
        if source.is_splat:
            return (scalar_attr(source.blob.array[0], self.result.type),)
        position = tuple(c.value if isinstance(c, IntegerAttr) else -1 for c in constants[1:])
        if all(0 <= at < size for at, size in zip(position, source.type.shape, strict=True)):
            return (scalar_attr(source.array[position], self.result.type),)
        return None
