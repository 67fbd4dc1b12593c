"""Loops whose iterations run in order."""

from collections.abc import Sequence
from typing import Self

from variform.dialects.scf.carried import (
    parse_assignments,
    parse_carried,
    parse_variable,
    print_assignments,
    print_carried,
    with_types,
)
from variform.dialects.scf.regions import (
    LoopOp,
    YieldOp,
    check_yield,
    drop_results,
    inline_block,
    types_of,
)
from variform.ir.attributes import UNIT, IntegerAttr
from variform.ir.core import Block, BlockArgument, Value
from variform.ir.fields import (
    Body,
    Flag,
    Operand,
    Operands,
    Results,
)
from variform.ir.interning import Type
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.rewriter import Rewriter
from variform.ir.traits import Pure, Terminator, constant_of
from variform.ir.types import I1, INDEX, IntegerType


class ForOp(LoopOp):
    """The body takes the induction variable, then the carried values."""

    name = "scf.for"
    lower_bound = Operand((INDEX, IntegerType))
    upper_bound = Operand()
    step = Operand()
    inits = Operands()
    body = Body()
    is_unsigned = Flag("unsignedCmp")
    outputs = Results()

    implicit_terminator = YieldOp

    @staticmethod
    def build(lower: Value, upper: Value, step: Value, inits: Sequence[Value] = ()) -> "ForOp":
        """A loop with an empty body."""
        return ForOp(lower, upper, step, inits, Block([lower.type, *(v.type for v in inits)]))

    def infer_types(self) -> Sequence[Type]:
        return types_of(self.inits)

    @property
    def induction_variable(self) -> BlockArgument:
        return self.body.arguments[0]

    @property
    def carried(self) -> list[BlockArgument]:
        return self.body.arguments[1:]

    @property
    def trip_count(self) -> int | None:
        """How often the body runs, if the bounds are constants."""
        lower, upper, step = map(constant_of, self.operands[:3])
        if self.lower_bound is self.upper_bound:
            return 0
        if not (isinstance(lower, IntegerAttr) and isinstance(upper, IntegerAttr)):
            return None
        if lower.type is I1 or (self.is_unsigned and min(lower.value, upper.value) < 0):
            return None
        if lower.value >= upper.value:
            return 0
        if not isinstance(step, IntegerAttr) or step.value <= 0:
            return None
        return -((lower.value - upper.value) // step.value)

    def check(self) -> None:
        if len(set(types_of(self.operands[:3]))) > 1:
            self.fail("expected its bounds and step to have the same type")
        if types_of(self.results) != types_of(self.inits):
            self.fail("mismatch in number or types of loop-carried values and defined values")
        if types_of(self.body.arguments) != types_of((self.step, *self.inits)):
            self.fail("expected body arguments for the induction variable and each carried value")
        check_yield(self, self.body, self.inits)

    def canonicalize(self, rewriter: Rewriter) -> bool:
        if self.trip_count == 0:
            rewriter.replace(self, self.inits)
            return True
        if self.trip_count == 1:
            inline_block(self, self.body, (self.lower_bound, *self.inits), rewriter)
            return True
        dropped = set()
        for result, init, argument in zip(self.results, self.inits, self.carried, strict=True):
            if self.body.terminator.operands[result.index] in (argument, init):
                rewriter.replace_value(argument, init)
                rewriter.replace_value(result, init)
            if not result.users and not argument.users:
                dropped.add(result.index)
        if dropped:
            drop_results(self, dropped, rewriter)
            kept = [value for i, value in enumerate(self.operands) if i - 3 not in dropped]
            rewriter.set_operands(self, kept)
            for index in sorted(dropped, reverse=True):
                self.body.erase_argument(1 + index)
        return bool(dropped)

    def print_syntax(self, printer: Printer) -> str:
        variable, lower, upper, step = map(
            printer.value, (self.induction_variable, *self.operands[:3])
        )
        text = f"{' unsigned' * self.is_unsigned} {variable} = {lower} to {upper} step {step}"
        text += print_carried(printer, "iter_args", self.carried, self.inits)
        if self.step.type is not INDEX:
            text += f" : {printer.type(self.step.type)}"
        body = printer.region(self.regions[0], header=False)
        return f"{text} {body}{printer.attr_dict(self, ['unsignedCmp'])}"

    @classmethod
    def parse_syntax(cls, parser: Parser) -> Self:
        flags = {"unsignedCmp": UNIT} if parser.accept("unsigned") else {}
        variable, bounds = parse_variable(parser), []
        for keyword in ("=", "to", "step"):
            parser.expect(keyword)
            bounds.append(parser.operand())
        carried, inits = parse_carried(parser, "iter_args")
        type = parser.type() if parser.accept(":") else INDEX
        parser.annotate(bounds, [type] * 3)
        body = parser.region([variable._replace(type=type), *carried])
        return parser.with_attr_dict(cls.create([*bounds, *inits], types_of(inits), flags, [body]))


class ConditionOp(Terminator, Pure):
    name = "scf.condition"
    condition = Operand(I1)
    values = Operands()

    syntax = "`(` $condition `)` attr-dict typed($values)"

    def check(self) -> None:
        if not isinstance(self.parent, WhileOp):
            self.fail("expects parent op 'scf.while'")


class WhileOp(LoopOp):
    """`before` ends in a condition, whose values go to `after` or else to the results."""

    name = "scf.while"
    inits = Operands()
    before = Body()
    after = Body()
    outputs = Results()

    def check(self) -> None:
        condition = self.before.terminator
        if not isinstance(condition, ConditionOp):
            self.fail("expects the 'before' region to terminate with 'scf.condition'")
        if types_of(self.before.arguments) != types_of(self.inits):
            self.fail("expects the 'before' region to take arguments of its operands' types")
        if (
            not types_of(condition.values)
            == types_of(self.after.arguments)
            == types_of(self.results)
        ):
            self.fail("expects its condition to pass what 'after' takes and the op gives")
        check_yield(self, self.after, self.inits)

    def print_syntax(self, printer: Printer) -> str:
        assignments = print_assignments(printer, self.before.arguments, self.inits)
        text = f" {assignments}" if self.inits else ""
        text += f" : {printer.function_type(types_of(self.inits), types_of(self.results))}"
        text += f" {printer.region(self.regions[0], header=False)}"
        return f"{text} do {printer.region(self.regions[1])}{printer.attr_dict(self, (), True)}"

    @classmethod
    def parse_syntax(cls, parser: Parser) -> Self:
        arguments, inits = parse_assignments(parser) if parser.token == "(" else ([], [])
        parser.expect(":")
        type = parser.function_type()
        parser.annotate(inits, type.inputs)
        before = parser.region(with_types(arguments, inits))
        parser.expect("do")
        op = cls(inits, before, parser.region(), type=type.results)
        return parser.with_attr_dict(op, keyword=True)
