"""Choices in a Transform script. An open one verifies, and fails only when it is reached."""

from collections.abc import Sequence

from variform.dialects.transform.base import HANDLE, PARAM, TransformOp, YieldOp, check_yield
from variform.ir.attributes import ArrayAttr
from variform.ir.control_flow import RegionBranch
from variform.ir.core import Region, Value
from variform.ir.fields import (
    ANY,
    INDEX_INT,
    STRING,
    Attr,
    Bodies,
    OptionalAttr,
    OptionalOperand,
    Result,
    Results,
)
from variform.ir.interning import Attribute
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer


class KnobOp(TransformOp):
    """Gives the `selected` one of its options, as a param."""

    name = "transform.tune.knob"
    label = Attr(STRING, "name")
    options = Attr(ANY)
    selected = OptionalAttr(ANY)
    result = Result(PARAM)
    syntax = (
        "`<` $label `>` (`=` $selected^ `from`)? `options` `=` $options attr-dict"
        " `->` type($result)"
    )

    def check(self) -> None:
        listed = isinstance(self.options, ArrayAttr) and self.options.elements
        if listed is not False and self.selected is not None and self.selected not in listed:
            self.fail(
                "provided `selected` attribute is not an element of `options` array of attributes"
            )


class AlternativesOp(TransformOp, RegionBranch):
    """Runs the selected region alone, and passes on what it yields."""

    name = "transform.tune.alternatives"
    implicit_terminator = YieldOp
    label = Attr(STRING, "name")
    selected = OptionalAttr(INDEX_INT, "selected_region_attr")
    selector = OptionalOperand(PARAM)
    alternatives = Bodies()
    outputs = Results((HANDLE, PARAM))
    syntax = (
        "`<` $label `>` custom<selection>($selected, $selector) attr-dict-with-keyword"
        " (`:` type($selector)^)? (`->` type($outputs)^)? $alternatives"
    )

    def entry_successors(self, constants: Sequence[Attribute | None]) -> list[Region | None]:
        is_literal = self.selector is None and self.selected is not None
        return [self.regions[self.selected or 0]] if is_literal else list(self.regions)

    def print_selection(self, printer: Printer) -> str:
        if self.selector is not None:
            return f"selected_region = {printer.value(self.selector)}"
        return "" if self.selected is None else f"selected_region = {self.selected}"

    @classmethod
    def parse_selection(cls, parser: Parser) -> tuple[int | None, Value | None]:
        if not parser.accept("selected_region"):
            return None, None
        parser.expect("=")
        if parser.at_operand:
            return None, parser.operand()
        if not parser.at_number or "." in parser.token:
            parser.fail("expected either an integer attribute or a transform.param operand")
        return parser.int64(), None

    def check(self) -> None:
        for block in self.alternatives:
            if block.arguments:
                self.fail("region should have no arguments")
            check_yield(self, block, [result.type for result in self.results])
        if self.selected is not None and not 0 <= self.selected < len(self.regions):
            self.fail(
                f"'selected_region' attribute specifies region at index {self.selected}"
                f" while op has only {len(self.regions)} regions"
            )
