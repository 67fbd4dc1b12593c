"""Structured ops that are described by lists of axes: transpose, broadcast, map and reduce."""

from collections.abc import Sequence
from typing import Self

from variform.dialects.interfaces import shaped_type
from variform.dialects.linalg.named import ImpliedBody
from variform.dialects.linalg.structured import StructuredOp, YieldOp
from variform.ir.affine import AffineMap
from variform.ir.builder import Builder
from variform.ir.core import Block, Region, Value
from variform.ir.fields import INT64S, Attr, Body, Operand, Operands, Result, Results
from variform.ir.interning import Attribute
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.types import TensorType, element_type


def _other_axes(op: StructuredOp, rank: int, axes: Sequence[int]) -> AffineMap:
    if len(set(axes)) < len(axes) or not all(0 <= axis < rank for axis in axes):
        op.fail(f"dimensions should be distinct, and in the range [0, {rank - 1}]")
    return AffineMap.selecting(rank, (axis for axis in range(rank) if axis not in axes))


class MovingOp(ImpliedBody):
    input = Operand(TensorType)
    output = Operand(TensorType)
    result = Result(TensorType, like="output")

    def check(self) -> None:
        self.check_structure()
        if element_type(self.input.type) is not element_type(self.output.type):
            self.fail("needs an input and an output of one element type")


_IN_OUT = "`ins` `(` typed($input) `)` `outs` `(` typed($output) `)`"


class TransposeOp(MovingOp):
    """Axis i of the output is axis `permutation[i]` of the input."""

    name = "linalg.transpose"
    permutation = Attr(INT64S)

    syntax = f"{_IN_OUT} `permutation` `=` $permutation attr-dict"

    def maps(self) -> Sequence[AffineMap]:
        rank = len(self.permutation)
        if sorted(self.permutation) != list(range(rank)):
            self.fail("permutation is not valid")
        return AffineMap.selecting(rank, self.permutation).inverse(), AffineMap.identity(rank)


class BroadcastOp(MovingOp):
    """Repeats the input along the output's `dimensions`."""

    name = "linalg.broadcast"
    dimensions = Attr(INT64S)

    syntax = f"{_IN_OUT} `dimensions` `=` $dimensions attr-dict"

    def maps(self) -> Sequence[AffineMap]:
        rank = shaped_type(self.output).rank
        return _other_axes(self, rank, self.dimensions), AffineMap.identity(rank)


class PayloadOp(StructuredOp):
    """Its body may be written as just the name of one op: `{ arith.addf }`."""

    tensors = Operands(TensorType)
    body = Body()
    result_tensors = Results(TensorType)

    def check(self) -> None:
        if not self.results:
            self.fail("needs an output")
        self.check_structure()

    def print_syntax(self, printer: Printer) -> str:
        inputs = printer.typed(self.operands[: -len(self.results)])
        text = f"{inputs and f' ins({inputs})'} outs({printer.typed(self.destinations)})"
        if isinstance(self, ReduceOp):
            text += f" dimensions = {list(self.dimensions)}"
        text += printer.attr_dict(self, self.declaration.attribute_keys)
        arguments = printer.arguments(self.body.arguments)
        return f"{text} {arguments} {printer.region(self.regions[0], header=False)}"

    @classmethod
    def parse_syntax(cls, parser: Parser) -> Self:
        position, payload, payload_attributes = parser.start, "", {}
        if parser.accept("{"):
            payload, payload_attributes = parser.keyword(), parser.attr_dict()
            parser.expect("}")
        inputs, outputs = _parse_group(parser, "ins"), _parse_group(parser, "outs")
        attributes: dict[str, Attribute] = {}
        if issubclass(cls, ReduceOp):
            parser.expect("dimensions")
            parser.expect("=")
            attributes["dimensions"] = INT64S.wrap(parser.listed("[", parser.int64, "]"))
        attributes |= parser.attr_dict()
        if not payload:
            body = parser.region(parser.arguments())
        elif (op_class := parser.context.op(payload)) and len(outputs) == 1:
            block = Block(element_type(value.type) for value in (*inputs, *outputs))
            *read, total = block.arguments
            operands = [total, *read] if issubclass(cls, ReduceOp) else read
            builder = Builder(block, parser.location(position))
            op = op_class.create(operands, [total.type], payload_attributes)
            builder.insert(YieldOp([builder.emit(op)]))
            body = Region(block)
        else:
            parser.fail("expected the name of an op, and one output", position)
        return cls.create([*inputs, *outputs], [v.type for v in outputs], attributes, [body])


def _parse_group(parser: Parser, keyword: str) -> list[Value]:
    if not parser.accept(keyword):
        return []
    parser.expect("(")
    values = parser.typed()
    parser.expect(")")
    return values


class MapOp(PayloadOp):
    """Applies its body element by element."""

    name = "linalg.map"

    def maps(self) -> Sequence[AffineMap]:
        if len(self.results) != 1:
            self.fail("needs one output")
        return [AffineMap.identity(shaped_type(self.results[0]).rank)] * len(self.operands)


class ReduceOp(PayloadOp):
    """Combines each input into its output, along `dimensions`."""

    name = "linalg.reduce"
    dimensions = Attr(INT64S)

    def maps(self) -> Sequence[AffineMap]:
        if len(self.operands) != 2 * len(self.results):
            self.fail("needs as many inputs as outputs")
        rank = shaped_type(self.operands[0]).rank
        maps = AffineMap.identity(rank), _other_axes(self, rank, self.dimensions)
        return [map for map in maps for _ in self.results]
