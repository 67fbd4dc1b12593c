"""Loops whose iterations are independent."""

from collections.abc import Sequence
from typing import Self

from variform.dialects.mixed import (
    DYNAMIC_ENTRY,
    Mixed,
    MixedList,
    format_mixed,
    split_mixed,
)
from variform.dialects.scf.carried import (
    parse_carried,
    parse_variable,
    print_carried,
)
from variform.dialects.scf.regions import (
    types_of,
)
from variform.ir.core import Block, BlockArgument, Value
from variform.ir.fields import (
    ANY,
    INT64S,
    Attr,
    Body,
    Operands,
    OptionalAttr,
    Results,
    array_of,
)
from variform.ir.interning import Type
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.traits import NoTerminator, RecursivelyPure, Terminator
from variform.ir.types import INDEX


class InParallelOp(Terminator, NoTerminator, RecursivelyPure):
    """Ends a `forall`, and holds its `tensor.parallel_insert_slice` ops."""

    name = "scf.forall.in_parallel"
    body = Body()

    syntax = "$body attr-dict"

    def check(self) -> None:
        if not isinstance(self.parent, ForallOp):
            self.fail("expects parent op 'scf.forall'")


class ForallOp(RecursivelyPure):
    """Independent iterations. The body takes the induction variables, then the shared tensors."""

    name = "scf.forall"
    dynamic_lower_bounds = Operands(INDEX)
    dynamic_upper_bounds = Operands(INDEX)
    dynamic_steps = Operands(INDEX)
    inits = Operands()
    static_lower_bounds = Attr(INT64S, "staticLowerBound")
    static_upper_bounds = Attr(INT64S, "staticUpperBound")
    static_steps = Attr(INT64S, "staticStep")
    body = Body()
    mapping = OptionalAttr(array_of(ANY))
    outputs = Results()

    @staticmethod
    def build(counts: Sequence[Mixed], inits: Sequence[Value] = ()) -> "ForallOp":
        """Loops from 0 to `counts` in steps of 1, with an empty body."""
        dynamic, static = split_mixed(counts)
        body = Block([*(INDEX for _ in counts), *(value.type for value in inits)])
        return ForallOp((), dynamic, (), inits, [0] * len(counts), static, [1] * len(counts), body)

    def infer_types(self) -> Sequence[Type]:
        return types_of(self.inits)

    lower_bounds = MixedList("dynamic_lower_bounds", "static_lower_bounds")
    upper_bounds = MixedList("dynamic_upper_bounds", "static_upper_bounds")
    steps = MixedList("dynamic_steps", "static_steps")

    @property
    def induction_variables(self) -> list[BlockArgument]:
        return self.body.arguments[: len(self.static_steps)]

    @property
    def carried(self) -> list[BlockArgument]:
        return self.body.arguments[len(self.static_steps) :]

    def check(self) -> None:
        rank = len(self.static_steps)
        for static, dynamic in (
            (self.static_lower_bounds, self.dynamic_lower_bounds),
            (self.static_upper_bounds, self.dynamic_upper_bounds),
            (self.static_steps, self.dynamic_steps),
        ):
            if len(static) != rank or static.count(DYNAMIC_ENTRY) != len(dynamic):
                self.fail(f"expected {rank} lower bounds, upper bounds and steps")
        if types_of(self.body.arguments) != [INDEX] * rank + types_of(self.inits):
            self.fail("expected body arguments for each induction variable and shared output")
        if types_of(self.results) != types_of(self.inits):
            self.fail("needs one result of the type of each shared output")
        if not isinstance(self.body.terminator, InParallelOp):
            self.fail("expects its region to end with 'scf.forall.in_parallel'")

    def print_syntax(self, printer: Printer) -> str:
        lower, upper, steps = (
            f"({format_mixed(printer, entries)})"
            for entries in (self.lower_bounds, self.upper_bounds, self.steps)
        )
        is_normal = set(self.static_lower_bounds) <= {0} and set(self.static_steps) <= {1}
        text = f" ({printer.values(self.induction_variables)})"
        text += f" in {upper}" if is_normal else f" = {lower} to {upper} step {steps}"
        text += print_carried(printer, "shared_outs", self.carried, self.inits)
        extra = printer.attr_dict(self, self.declaration.attribute_keys - {"mapping"})
        return f"{text} {printer.region(self.regions[0], header=False)}{extra}"

    @classmethod
    def parse_syntax(cls, parser: Parser) -> Self:
        def entries(keyword: str) -> Sequence[Mixed]:
            parser.expect(keyword)
            return parser.listed("(", parser.operand_or_integer, ")")

        variables = parser.listed("(", lambda: parse_variable(parser), ")")
        if parser.token == "in":
            bounds = [[0] * len(variables), entries("in"), [1] * len(variables)]
        else:
            bounds = [entries("="), entries("to"), entries("step")]
        carried, inits = parse_carried(parser, "shared_outs")
        body = parser.region([*variables, *carried])
        block = body.blocks[0] if body.blocks else body.add_block(Block())
        if not isinstance(block.last, Terminator):
            block.insert(InParallelOp(Block())).location = parser.location()
        dynamic, static = zip(*map(split_mixed, bounds), strict=True)
        return parser.with_attr_dict(cls(*dynamic, inits, *static, body))
