"""Tensors made from scalars and from other tensors."""

from collections.abc import Sequence

from variform.dialects.elementwise import Folded, FoldsToConstants
from variform.dialects.interfaces import DestinationStyle, SizedResult, shaped_type, shapes_agree
from variform.dialects.mixed import DYNAMIC_ENTRY, MixedList
from variform.ir.attributes import ElementsAttr, FloatAttr, IntegerAttr
from variform.ir.core import Block, Operation, Value
from variform.ir.fields import INT64, INT64S, Attr, Body, Flag, Operand, Operands, Result
from variform.ir.interning import Attribute
from variform.ir.traits import Pure, RecursivelyPure, Terminator
from variform.ir.types import DYNAMIC, INDEX, TensorType, has_dtype


class YieldOp(Terminator, Pure):
    name = "tensor.yield"
    value = Operand()

    syntax = "$value attr-dict `:` type($value)"

    def check(self) -> None:
        if not isinstance(self.parent, GenerateOp | PadOp):
            self.fail("expects parent op to be one of 'tensor.generate, tensor.pad'")


def _check_body(op: Operation, body: Block) -> None:
    type = shaped_type(op.results[0])
    if [argument.type for argument in body.arguments] != [INDEX] * type.rank:
        op.fail("must have one body argument of type index per dimension")
    if not isinstance(body.last, YieldOp) or body.last.value.type is not type.element:
        op.fail("body must be terminated with a `yield` operation of the tensor element type")


class FromElementsOp(Pure, FoldsToConstants):
    name = "tensor.from_elements"
    elements = Operands()
    result = Result(TensorType)

    syntax = "$elements attr-dict `:` type($result)"

    def check(self) -> None:
        type = shaped_type(self.result)
        if not type.is_static or len(self.elements) != type.element_count:
            self.fail("needs a static shape, and one operand for each element")
        if any(element.type is not type.element for element in self.elements):
            self.fail("failed to verify that operand types match result element type")

    def fold(self, constants: Sequence[Attribute | None]) -> Folded:
        numbers = [c.value for c in constants if isinstance(c, IntegerAttr | FloatAttr)]
        type = shaped_type(self.result)
        if len(numbers) < len(constants) or not has_dtype(type.element):
            return None
        flat = ElementsAttr.of(TensorType((len(numbers),), type.element), numbers)
        return (ElementsAttr(type, flat.blob),)


class SplatOp(Pure, SizedResult):
    """A tensor whose elements are all one value."""

    name = "tensor.splat"
    value = Operand()
    sizes = Operands(INDEX)
    result = Result(TensorType)

    syntax = "$value (`[` $sizes^ `]`)? attr-dict `:` type($result)"

    def check(self) -> None:
        if self.value.type is not shaped_type(self.result).element:
            self.fail("failed to verify that operand type matches element type of result")


class GenerateOp(RecursivelyPure, SizedResult):
    """The body gives the element at each position."""

    name = "tensor.generate"
    sizes = Operands(INDEX)
    body = Body()
    result = Result(TensorType)

    syntax = "$sizes $body attr-dict `:` type($result)"

    def check(self) -> None:
        _check_body(self, self.body)


class InsertOp(Pure, DestinationStyle):
    """A tensor with one element replaced."""

    name = "tensor.insert"
    value = Operand()
    destination = Operand(TensorType)
    indices = Operands(INDEX)
    result = Result(TensorType, like="destination")

    syntax = "$value `into` $destination `[` $indices `]` attr-dict `:` type($destination)"

    @property
    def destinations(self) -> tuple[Value, ...]:
        return (self.destination,)

    def check(self) -> None:
        type = shaped_type(self.destination)
        if len(self.indices) != type.rank:
            self.fail("incorrect number of indices")
        if self.value.type is not type.element:
            self.fail("failed to verify that scalar type matches element type of dest")


class PadOp(RecursivelyPure):
    """The body gives the elements around the source."""

    name = "tensor.pad"
    source = Operand(TensorType)
    dynamic_low = Operands(INDEX)
    dynamic_high = Operands(INDEX)
    static_low = Attr(INT64S)
    static_high = Attr(INT64S)
    body = Body()
    nofold = Flag()
    result = Result(TensorType)

    syntax = """
        $source (`nofold` $nofold^)?
        `low` `` mixed($dynamic_low, $static_low) `high` `` mixed($dynamic_high, $static_high)
        $body attr-dict `:` type($source) `to` type($result)
    """

    low = MixedList("dynamic_low", "static_low")
    high = MixedList("dynamic_high", "static_high")

    def check(self) -> None:
        source, result = shaped_type(self.source), shaped_type(self.result)
        sides = (self.static_low, self.dynamic_low), (self.static_high, self.dynamic_high)
        if any(len(s) != source.rank or s.count(DYNAMIC_ENTRY) != len(d) for s, d in sides):
            self.fail(f"expected {source.rank} low and high padding amounts")
        shape = tuple(
            DYNAMIC if size == DYNAMIC or DYNAMIC_ENTRY in (low, high) else low + size + high
            for low, size, high in zip(self.static_low, source.shape, self.static_high, strict=True)
        )
        if source.element is not result.element or not shapes_agree(shape, result.shape):
            inferred = TensorType(shape, source.element)
            self.fail(f"specified type '{result}' does not match the inferred type '{inferred}'")
        _check_body(self, self.body)


class ConcatOp(Pure):
    name = "tensor.concat"
    dim = Attr(INT64)
    inputs = Operands(TensorType)
    result = Result(TensorType)

    syntax = "`dim` `(` $dim `)` $inputs attr-dict `:` functional-type(operands, results)"

    def check(self) -> None:
        *parts, whole = types = [shaped_type(value) for value in (*self.inputs, self.result)]
        if not parts:
            self.fail("requires at least one input")
        if len({(type.rank, type.element) for type in types}) > 1:
            self.fail("inputs and result must have the same rank and element type")
        if not 0 <= self.dim < whole.rank:
            self.fail("concatenation dim must be less than the tensor rank")
        if not shapes_agree(*(t.shape[: self.dim] + t.shape[self.dim + 1 :] for t in types)):
            self.fail("static concatenation size mismatch along non-concatenated dimension")
        sizes, total = [type.shape[self.dim] for type in parts], whole.shape[self.dim]
        if DYNAMIC not in (*sizes, total) and sum(sizes) != total:
            self.fail(f"result type '{whole}' does not match inferred shape")
