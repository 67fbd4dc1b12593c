"""Structured ops whose names imply their bodies, and the elementwise ones among them."""

from collections.abc import Sequence
from typing import ClassVar, Literal, Self

from variform.dialects.interfaces import shaped_type
from variform.dialects.linalg import scalars
from variform.dialects.linalg.structured import MAPS, OPERANDS, ListsOperands, StructuredOp, YieldOp
from variform.ir.affine import AffineMap
from variform.ir.attribute_parser import AttributeParser
from variform.ir.attribute_printer import AttributePrinter
from variform.ir.attributes import DenseArrayAttr
from variform.ir.builder import Builder
from variform.ir.core import Block, Region, Value
from variform.ir.declaration import SEGMENT_SIZES
from variform.ir.fields import Attr, Operand, OptionalAttr, Result, instance_of
from variform.ir.interning import Attribute
from variform.ir.types import I32, ShapedType, TensorType, element_type

RESULTS = "custom<results>(type($result_tensors))"
MAPS_CLAUSE = "(`indexing_maps` `=` $indexing_maps^)?"


class TypeFnAttr(Attribute):
    name = "linalg.type_fn"
    kind: Literal["cast_signed", "cast_unsigned"]


class ElementwiseKindAttr(Attribute):
    name = "linalg.elementwise_kind"
    function: str

    def print_parameters(self, printer: AttributePrinter) -> str:
        return f"<{self.function}>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        parser.expect("<")
        kind = cls(parser.keyword(*scalars.FUNCTION_NAMES))
        parser.expect(">")
        return kind


def cast_kind() -> OptionalAttr[TypeFnAttr]:
    return OptionalAttr(instance_of(TypeFnAttr), default=TypeFnAttr("cast_signed"))


class ImpliedBody(StructuredOp):
    """Has one output, and a region in its generic form only."""

    def compute(self, builder: Builder, arguments: Sequence[Value]) -> Value:
        return scalars.convert(builder, arguments[0], arguments[1].type, self.casts_signed)

    @property
    def casts_signed(self) -> bool:
        return self.attributes.get("cast") is not TypeFnAttr("cast_unsigned")

    def new_body(self) -> Block:
        builder = Builder(Block(element_type(v.type) for v in self.operands), self.location)
        builder.insert(YieldOp([self.compute(builder, builder.block.arguments)]))
        return builder.block

    def implied_parts(self) -> tuple[dict[str, Attribute], list[Region]]:
        return {}, [Region(self.new_body())]

    def drop_implied_parts(self) -> None:
        for op in self.walk()[1:]:
            op.set_operands(())
        self.regions = ()
        self.attributes.pop("linalg.memoized_indexing_maps", None)
        if not self.declaration.has_segments:
            self.attributes.pop(SEGMENT_SIZES, None)


class FillOp(ImpliedBody):
    """Sets every element to a scalar."""

    name = "linalg.fill"
    value = Operand()
    output = Operand(TensorType)
    result = Result(TensorType, like="output")

    syntax = (
        "attr-dict `ins` `(` typed($value) `)` `outs` `(` typed($output) `)` `->` type($result)"
    )

    def maps(self) -> Sequence[AffineMap]:
        rank = shaped_type(self.output).rank
        return AffineMap(rank, ()), AffineMap.identity(rank)

    def implied_parts(self) -> tuple[dict[str, Attribute], list[Region]]:
        return {SEGMENT_SIZES: DenseArrayAttr(I32, (1, 1))}, [Region(self.new_body())]

    def check(self) -> None:
        if self.value.type is not (element := shaped_type(self.output).element):
            self.fail(f"expected fill value type ('{self.value.type}') to match '{element}'")


class NamedOp(ListsOperands, ImpliedBody):
    syntax = f"attr-dict {OPERANDS} {RESULTS}"

    @property
    def input_count(self) -> int:
        raise NotImplementedError

    def check(self) -> None:
        if (len(self.inputs), len(self.outputs)) != (self.input_count, 1):
            self.fail(f"expected {self.input_count} inputs and 1 output")
        self.check_structure()
        self.new_body()


class Remappable(NamedOp):
    """Its `indexing_maps`, if it has any, replace those that its next base class gives."""

    indexing_maps: OptionalAttr[tuple[AffineMap, ...]]

    def maps(self) -> Sequence[AffineMap]:
        return self.indexing_maps or super().maps()

    def implied_parts(self) -> tuple[dict[str, Attribute], list[Region]]:
        return {"indexing_maps": MAPS.wrap(self.maps())}, [Region(self.new_body())]

    def drop_implied_parts(self) -> None:
        super().drop_implied_parts()
        has_output = self.operands and isinstance(self.operands[-1].type, ShapedType)
        if has_output and self.attributes.get("indexing_maps") is MAPS.wrap(super().maps()):
            self.indexing_maps = None


class PointwiseOp(NamedOp):
    """Applies `function` element by element."""

    function: ClassVar[str]

    @property
    def applied(self) -> str:
        return self.function

    @property
    def input_count(self) -> int:
        return scalars.operand_count(self.applied)

    def maps(self) -> Sequence[AffineMap]:
        identity = AffineMap.identity(shaped_type(self.operands[-1]).rank)
        scalar = AffineMap(identity.dim_count, ())
        return [identity if isinstance(v.type, ShapedType) else scalar for v in self.operands]

    def compute(self, builder: Builder, arguments: Sequence[Value]) -> Value:
        if arguments[-2].type is not arguments[-1].type:
            self.fail("needs inputs and an output of one element type")
        return scalars.apply(builder, self.applied, *arguments[:-1])


class ElementwiseOp(Remappable, PointwiseOp):
    """Applies a function element by element. Its maps may broadcast and transpose."""

    name = "linalg.elementwise"
    kind = Attr(instance_of(ElementwiseKindAttr))
    indexing_maps = OptionalAttr(MAPS)

    syntax = f"`kind` `` `=` `` $kind {MAPS_CLAUSE} attr-dict {OPERANDS} {RESULTS}"

    @property
    def applied(self) -> str:
        return self.kind.function


class CopyOp(PointwiseOp):
    """Copies its input, cast to the output's element type."""

    name = "linalg.copy"
    cast = cast_kind()

    @property
    def input_count(self) -> int:
        return 1

    def compute(self, builder: Builder, arguments: Sequence[Value]) -> Value:
        return ImpliedBody.compute(self, builder, arguments)


# `linalg.add`, `linalg.max` and so on. Only `linalg.elementwise` has the unsigned extremes.
POINTWISE_OPS = [
    PointwiseOp.named(f"linalg.{function.removesuffix('_signed')}", function=function)
    for function in scalars.FUNCTION_NAMES
    if function not in ("max_unsigned", "min_unsigned")
]
