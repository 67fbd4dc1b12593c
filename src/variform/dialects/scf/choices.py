"""Ops that run one of their regions, once."""

from collections.abc import Sequence

from variform.dialects.scf.regions import (
    YieldOp,
    check_yield,
    drop_results,
    inline_block,
    types_of,
)
from variform.ir.attributes import IntegerAttr
from variform.ir.control_flow import RegionBranch
from variform.ir.core import Region
from variform.ir.equivalence import region_key
from variform.ir.fields import (
    INT64S,
    AnyRegion,
    Attr,
    Bodies,
    Body,
    Flag,
    Operand,
    OptionalBody,
    Results,
)
from variform.ir.interning import Attribute, Type
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.rewriter import Rewriter
from variform.ir.traits import RecursivelyPure, constant_of
from variform.ir.types import I1, INDEX


class ChoiceOp(RegionBranch, RecursivelyPure):
    """Runs the one of its blocks that its operand chooses."""

    def check(self) -> None:
        for region in self.regions:
            for block in region.blocks:
                if block.arguments:
                    self.fail("expects regions that have no arguments")
                check_yield(self, block, self.results)

    def canonicalize(self, rewriter: Rewriter) -> bool:
        successors = self.entry_successors([constant_of(value) for value in self.operands])
        if successors == [None]:
            rewriter.erase(self)
            return True
        if len(successors) == 1 and successors[0] is not None:
            inline_block(self, successors[0].blocks[0], (), rewriter)
            return True
        for result in self.results:
            yielded = {
                region.blocks[0].terminator.operands[result.index] for region in self.regions
            }
            if len(yielded) == 1 and not self.defines(value := yielded.pop()):
                rewriter.replace_value(result, value)
        if unused := {result.index for result in self.results if not result.users}:
            drop_results(self, unused, rewriter)
        return bool(unused)


class IfOp(ChoiceOp):
    name = "scf.if"
    condition = Operand(I1)
    then_block = Body()
    else_block = OptionalBody()
    outputs = Results()

    syntax = (
        "$condition custom<outputs>(type($outputs)) $then_block (`else` $else_block^)? attr-dict"
    )
    implicit_terminator = YieldOp

    def entry_successors(self, constants: Sequence[Attribute | None]) -> list[Region | None]:
        both = [region if region.blocks else None for region in self.regions]
        return [both[1 - constants[0].value]] if isinstance(constants[0], IntegerAttr) else both

    def check(self) -> None:
        if self.results and self.else_block is None:
            self.fail("must have an else block if defining values")

    def print_outputs(self, printer: Printer) -> str:
        return f"-> ({printer.types_of(self.results)})" if self.results else ""

    @classmethod
    def parse_outputs(cls, parser: Parser) -> tuple[list[Type]]:
        return (parser.result_types() if parser.accept("->") else [],)


class IndexSwitchOp(ChoiceOp):
    name = "scf.index_switch"
    selector = Operand(INDEX)
    cases = Attr(INT64S)
    default_block = Body()
    case_blocks = Bodies()
    outputs = Results()

    syntax = """
        $selector attr-dict (`->` type($outputs)^)? custom<cases>($cases, $case_blocks)
        `default` $default_block
    """
    implicit_terminator, hides_terminator = YieldOp, False

    def entry_successors(self, constants: Sequence[Attribute | None]) -> list[Region | None]:
        if not isinstance(known := constants[0], IntegerAttr):
            return list(self.regions)
        return [self.regions[self.cases.index(known.value) + 1 if known.value in self.cases else 0]]

    def check(self) -> None:
        if len(self.cases) != len(self.case_blocks):
            self.fail(f"has {len(self.case_blocks)} case regions but {len(self.cases)} case values")
        if len(set(self.cases)) < len(self.cases):
            repeated = next(case for i, case in enumerate(self.cases) if case in self.cases[:i])
            self.fail(f"has duplicate case value: {repeated}")

    def canonicalize(self, rewriter: Rewriter) -> bool:
        default, *regions = self.regions
        key = region_key(default)
        kept = {c: r for c, r in zip(self.cases, regions, strict=True) if region_key(r) != key}
        if len(kept) == len(regions):
            return super().canonicalize(rewriter)
        for region in regions:
            if region not in kept.values():
                for op in reversed(region.blocks[0]):
                    rewriter.erase(op)
        self.cases, self.regions = list(kept), (default, *kept.values())
        return True

    def print_cases(self, printer: Printer) -> str:
        cases = zip(self.cases, self.regions[1:], strict=True)
        lines = [f"case {case} {printer.region(region)}" for case, region in cases]
        return "".join(f"\n{printer.indent}{line}" for line in (*lines, ""))

    @classmethod
    def parse_cases(cls, parser: Parser) -> tuple[list[int], list[Region]]:
        cases, regions = [], []
        while parser.accept("case"):
            cases.append(parser.int64())
            regions.append(parser.region())
        return cases, regions


class ExecuteRegionOp(RegionBranch, RecursivelyPure):
    """Runs its region once. It holds several blocks where only one may stand."""

    name = "scf.execute_region"
    body = AnyRegion()
    no_inline = Flag()
    outputs = Results()

    syntax = "custom<outputs>(type($outputs)) (`no_inline` $no_inline^)? $body attr-dict"

    def entry_successors(self, constants: Sequence[Attribute | None]) -> list[Region | None]:
        return [self.body]

    def check(self) -> None:
        if not self.body.blocks:
            self.fail("region needs to have at least one block")
        if self.body.blocks[0].arguments:
            self.fail("region cannot have any arguments")
        for block in self.body.blocks:
            if not block.terminator.successors:
                check_yield(self, block, self.results)

    def canonicalize(self, rewriter: Rewriter) -> bool:
        if self.no_inline or len(self.body.blocks) > 1:
            return False
        inline_block(self, self.body.blocks[0], (), rewriter)
        return True

    def print_outputs(self, printer: Printer) -> str:
        return f"-> {printer.result_types(types_of(self.results))}" if self.results else ""

    @classmethod
    def parse_outputs(cls, parser: Parser) -> tuple[list[Type]]:
        return IfOp.parse_outputs(parser)
