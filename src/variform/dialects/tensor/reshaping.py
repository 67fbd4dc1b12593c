"""Giving the same row-major elements another shape."""

import math
from collections.abc import Sequence

from variform.dialects.elementwise import Folded, FoldsToConstants
from variform.dialects.interfaces import KnowsShape, shaped_type, shapes_agree, static_shape
from variform.dialects.mixed import DYNAMIC_ENTRY, Mixed, join_mixed
from variform.dialects.tensor.basic import ANY_TENSOR
from variform.ir.attributes import ElementsAttr
from variform.ir.core import Value
from variform.ir.fields import INT64, INT64S, Attr, Operand, Operands, Result, array_of
from variform.ir.interning import Attribute
from variform.ir.traits import Pure
from variform.ir.types import DYNAMIC, INDEX, FloatType, TensorType


class RegroupingOp(Pure, FoldsToConstants):
    """`reassociation` lists, for each axis of the lower rank, its axes in the higher one."""

    source = Operand(TensorType)
    reassociation = Attr(array_of(array_of(INT64)))
    result = Result(TensorType)

    def check_groups(self, collapsed: Value, expanded: Value) -> None:
        low, high, groups = shaped_type(collapsed), shaped_type(expanded), self.reassociation
        if low.element is not high.element:
            self.fail("expected the same element type for its operand and result")
        if len(groups) != low.rank:
            self.fail(
                f"expected collapsed rank ({low.rank}) to equal the number of reassociation maps"
            )
        if not groups:
            if set(high.shape) - {1}:
                self.fail("expected only unit dimensions to go with a tensor of rank 0")
            return
        if [axis for group in groups for axis in group] != list(range(high.rank)) or () in groups:
            self.fail("expected reassociation maps to be valid and contiguous")
        for axis, group in enumerate(groups):
            sizes = [high.shape[member] for member in group]
            expected = DYNAMIC if DYNAMIC in sizes else math.prod(sizes)
            if low.shape[axis] != expected:
                wanted = "dynamic" if expected == DYNAMIC else f"static value of {expected}"
                self.fail(f"expected dimension {axis} of collapsed type to be {wanted}")

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        if isinstance(constants[0], ElementsAttr):
            return (ElementsAttr(shaped_type(self.result), constants[0].blob),)
        return (self.source,) if self.source.type is self.result.type else None


class CollapseShapeOp(RegroupingOp):
    name = "tensor.collapse_shape"

    syntax = "$source $reassociation attr-dict `:` type($source) `into` type($result)"

    def check(self) -> None:
        self.check_groups(self.result, self.source)


class ExpandShapeOp(RegroupingOp, KnowsShape):
    name = "tensor.expand_shape"
    output_shape = Operands(INDEX)
    static_output_shape = Attr(INT64S)

    syntax = """
        $source $reassociation `output_shape` mixed($output_shape, $static_output_shape)
        attr-dict `:` type($source) `into` type($result)
    """

    def result_shape(self, index: int) -> list[Mixed]:
        return join_mixed(self.output_shape, self.static_output_shape)

    def check(self) -> None:
        self.check_groups(self.source, self.result)
        if self.static_output_shape.count(DYNAMIC_ENTRY) != len(self.output_shape):
            self.fail("mismatch in dynamic dims in output_shape and static_output_shape")
        if not shapes_agree(static_shape(self.result_shape(0)), shaped_type(self.result).shape):
            self.fail("expected output_shape to match the shape of the result")


class ReshapeOp(Pure):
    """Takes its result's sizes from a tensor of integers."""

    name = "tensor.reshape"
    source = Operand(ANY_TENSOR)
    shape = Operand(TensorType)
    result = Result(ANY_TENSOR)

    syntax = "$source `(` $shape `)` attr-dict `:` functional-type(operands, results)"

    def check(self) -> None:
        source, shape, result = self.source.type, shaped_type(self.shape), self.result.type
        assert isinstance(source, ANY_TENSOR) and isinstance(result, ANY_TENSOR)
        if source.element is not result.element:
            self.fail("element types of source and destination tensor types should be the same")
        if shape.rank != 1 or isinstance(shape.element, FloatType):
            self.fail("needs a shape that is a 1D tensor of integers")
        if isinstance(result, TensorType) and shape.shape != (result.rank,):
            self.fail("length of shape operand differs from the result's tensor rank")
        static = [t for t in (source, result) if isinstance(t, TensorType) and t.is_static]
        if len({type.element_count for type in static}) > 1:
            self.fail("source and destination tensor should have the same number of elements")
