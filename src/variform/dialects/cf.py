"""Unstructured control flow, and assertions."""

from collections.abc import Sequence
from typing import Self

from variform.ir.attributes import TRUE, ElementsAttr, IntegerAttr
from variform.ir.context import Dialect
from variform.ir.control_flow import Branch
from variform.ir.core import Block, Operation, Value
from variform.ir.fields import (
    STRING,
    Attr,
    Operand,
    Operands,
    OptionalAttr,
    Successor,
    Successors,
    instance_of,
    integers,
)
from variform.ir.inlining import INLINE_ANYWHERE
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.rewriter import Rewriter
from variform.ir.traits import constant_of
from variform.ir.types import I1, I32, IntegerType, VectorType, has_dtype


class AssertOp(Operation):
    """Stops the program with a message, unless the condition holds."""

    name = "cf.assert"
    condition = Operand(I1)
    message = Attr(STRING, "msg")

    syntax = "$condition `,` $message attr-dict"

    def canonicalize(self, rewriter: Rewriter) -> bool:
        if constant_of(self.condition) is not TRUE:
            return False
        rewriter.erase(self)
        return True


class BranchOp(Branch):
    name = "cf.br"
    destination = Successor()
    values = Operands()

    syntax = "$destination (`(` typed($values)^ `)`)? attr-dict"

    def passed_to(self, successor: int) -> Sequence[Value]:
        return self.operands


class ChoosingBranch(Branch):
    """Its first operand chooses among its successors."""

    def chosen_by(self, value: int) -> int:
        raise NotImplementedError

    def canonicalize(self, rewriter: Rewriter) -> bool:
        known = constant_of(self.operands[0])
        edges = [(block, tuple(self.passed_to(i))) for i, block in enumerate(self.successors)]
        if not isinstance(known, IntegerAttr) and len(set(edges)) > 1:
            return False
        chosen = self.chosen_by(known.value) if isinstance(known, IntegerAttr) else 0
        rewriter.insert(BranchOp(*edges[chosen]))
        rewriter.erase(self)
        return True


class CondBranchOp(ChoosingBranch):
    name = "cf.cond_br"
    condition = Operand(I1)
    true_destination = Successor()
    true_values = Operands()
    false_destination = Successor()
    false_values = Operands()
    branch_weights = OptionalAttr(integers(I32))

    syntax = """
        $condition (`weights` `(` $branch_weights^ `)`)? `,`
        $true_destination (`(` typed($true_values)^ `)`)? `,`
        $false_destination (`(` typed($false_values)^ `)`)? attr-dict
    """

    def passed_to(self, successor: int) -> Sequence[Value]:
        return self.false_values if successor else self.true_values

    def chosen_by(self, value: int) -> int:
        return 0 if value else 1


class SwitchOp(ChoosingBranch):
    """Jumps to the case that equals the flag, or else to the default."""

    name = "cf.switch"
    flag = Operand(IntegerType)
    default_destination = Successor()
    default_values = Operands()
    case_values = OptionalAttr(instance_of(ElementsAttr))
    case_destinations = Successors()
    case_operands = Operands()
    case_operand_segments = Attr(integers(I32))

    @property
    def cases(self) -> list[int]:
        known = self.case_values
        numbers = [] if known is None else known.array.tolist()
        return [IntegerAttr(number, self.flag.type).value for number in numbers]

    def passed_to(self, successor: int) -> Sequence[Value]:
        if successor == 0:
            return self.default_values
        sizes = self.case_operand_segments
        return self.case_operands[sum(sizes[: successor - 1]) : sum(sizes[:successor])]

    def chosen_by(self, value: int) -> int:
        return self.cases.index(value) + 1 if value in self.cases else 0

    def check(self) -> None:
        count, sizes = len(self.case_destinations), self.case_operand_segments
        expected = VectorType((count,), self.flag.type) if count else None
        if (self.case_values and self.case_values.type) is not expected:
            self.fail("needs one case value, of the flag's type, for each case destination")
        if len(sizes) != count or min((0, *sizes)) < 0 or sum(sizes) != len(self.case_operands):
            self.fail("has 'case_operand_segments' that don't match its operands")

    def print_syntax(self, printer: Printer) -> str:
        edges = []
        for position, case in enumerate(["default", *self.cases]):
            values = printer.typed(self.passed_to(position))
            target = printer.successor(self.successors[position]) + (values and f"({values})")
            edges.append(f"\n{printer.indent}  {case}: {target}")
        closing = f"\n{printer.indent}]" if self.cases else "]"
        extra = printer.attr_dict(self, self.declaration.attribute_keys)
        return f" {printer.typed([self.flag])}, [{','.join(edges)}{closing}{extra}"

    @classmethod
    def parse_syntax(cls, parser: Parser) -> Self:
        def edge() -> tuple[Block, list[Value]]:
            parser.expect(":")
            block, values = parser.successor(), []
            if parser.accept("("):
                values = parser.typed()
                parser.expect(")")
            return block, values

        flag = parser.operand()
        parser.expect(":")
        parser.annotate([flag], [parser.type()])
        if not isinstance(flag.type, IntegerType) or not has_dtype(flag.type):
            parser.fail_after_last_token("expected an integer type of at most 64 bits")
        for token in (",", "[", "default"):
            parser.expect(token)
        default, numbers, edges = edge(), [], []
        while parser.accept(","):
            numbers.append(IntegerAttr(parser.integer(), flag.type).value)
            edges.append(edge())
        parser.expect("]")
        cases = ElementsAttr.of(VectorType((len(numbers),), flag.type), numbers) if edges else None
        blocks, groups = [block for block, _ in edges], [values for _, values in edges]
        operands = [value for values in groups for value in values]
        op = cls(flag, *default, cases, blocks, operands, map(len, groups))
        return parser.with_attr_dict(op)


CF = Dialect.of_module("cf", globals(), INLINE_ANYWHERE)
