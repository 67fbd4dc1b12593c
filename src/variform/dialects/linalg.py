"""Structured ops: loop nests described by indexing maps and a scalar body."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from variform.dialects.interfaces import DestinationStyle, shaped_type
from variform.ir.affine import AffineMap
from variform.ir.builder import Builder
from variform.ir.context import Dialect
from variform.ir.core import Block, Value
from variform.ir.fields import (
    INT64,
    Attr,
    Body,
    Codec,
    Operand,
    Operands,
    Result,
    Results,
    array_of,
    instance_of,
)
from variform.ir.interning import Attribute, Type
from variform.ir.traits import Pure, Terminator
from variform.ir.types import INDEX, TensorType, element_type

PARALLEL, REDUCTION = "parallel", "reduction"


class IteratorTypeAttr(Attribute):
    name = "linalg.iterator_type"
    kind: Literal["parallel", "reduction"]


ITERATOR: Codec[str] = Codec(
    "iterator type", instance_of(IteratorTypeAttr).accepts, IteratorTypeAttr, lambda a: a.kind
)


class YieldOp(Terminator, Pure):
    name = "linalg.yield"
    values = Operands()


class IndexOp(Pure):
    """The position in one loop of the structured op around it."""

    name = "linalg.index"
    dim = Attr(INT64)
    result = Result(INDEX)


class GenericOp(Pure, DestinationStyle):
    """There is one map, and one body argument, for each input and then each output."""

    name = "linalg.generic"
    inputs = Operands()
    outputs = Operands(TensorType)
    indexing_maps = Attr(array_of(instance_of(AffineMap)))
    iterator_types = Attr(array_of(ITERATOR))
    body = Body()
    result_tensors = Results(TensorType)

    @staticmethod
    def build(
        inputs: Sequence[Value],
        outputs: Sequence[Value],
        maps: Iterable[AffineMap],
        iterators: Iterable[str],
        compute: Callable[[Builder, Sequence[Value]], Sequence[Value]],
    ) -> "GenericOp":
        """`compute` builds the body from its arguments, and returns the values to yield."""
        body = Block(element_type(value.type) for value in (*inputs, *outputs))
        builder = Builder(body)
        builder.insert(YieldOp(compute(builder, body.arguments)))
        return GenericOp(inputs, outputs, maps, iterators, body)

    def infer_types(self) -> Sequence[Type]:
        return [value.type for value in self.outputs]

    @property
    def loop_count(self) -> int:
        return len(self.iterator_types)

    @property
    def parallel_loops(self) -> list[int]:
        return [loop for loop, kind in enumerate(self.iterator_types) if kind == PARALLEL]

    @property
    def reduction_loops(self) -> list[int]:
        return [loop for loop, kind in enumerate(self.iterator_types) if kind == REDUCTION]

    @property
    def input_maps(self) -> tuple[AffineMap, ...]:
        return self.indexing_maps[: len(self.inputs)]

    @property
    def output_maps(self) -> tuple[AffineMap, ...]:
        return self.indexing_maps[len(self.inputs) :]

    def check(self) -> None:
        maps = self.indexing_maps
        if len(maps) != len(self.operands):
            self.fail("needs one indexing map for each operand")
        if [a.type for a in self.body.arguments] != [element_type(v.type) for v in self.operands]:
            self.fail("needs one body argument of the element type of each operand")
        yielded = [value.type for value in self.body.terminator.operands]
        if yielded != [element_type(value.type) for value in self.outputs]:
            self.fail("must yield one value of the element type of each output")
        if [result.type for result in self.results] != [value.type for value in self.outputs]:
            self.fail("needs one result of the type of each output")
        sizes: dict[int, set[int]] = {}
        for position, (operand, map) in enumerate(zip(self.operands, maps, strict=True)):
            shape = operand.type.shape if isinstance(operand.type, TensorType) else ()
            if map.dim_count != self.loop_count or len(map.results) != len(shape):
                self.fail(f"indexing map #{position} must go from the loops to the operand's rank")
            for loop, size in zip(map.positions, shape, strict=True):
                if loop is not None:
                    sizes.setdefault(loop, set()).update([size] if size >= 0 else [])
        for loop in range(self.loop_count):
            if loop not in sizes:
                self.fail(f"has no operand that gives the size of loop #{loop}")
            if len(sizes[loop]) > 1:
                self.fail(f"has operands that disagree on the size of loop #{loop}")


class FillOp(Pure, DestinationStyle):
    name = "linalg.fill"
    value = Operand()
    output = Operand(TensorType)
    result = Result(TensorType)

    def infer_types(self) -> Sequence[Type]:
        return (self.output.type,)


class SoftmaxOp(Pure, DestinationStyle):
    name = "linalg.softmax"
    input = Operand(TensorType)
    output = Operand(TensorType)
    dimension = Attr(INT64)
    result = Result(TensorType)

    def infer_types(self) -> Sequence[Type]:
        return (self.output.type,)

    def check(self) -> None:
        if not 0 <= self.dimension < shaped_type(self.input).rank:
            self.fail("incorrect dimension specified")


LINALG = Dialect.of_module("linalg", globals())
