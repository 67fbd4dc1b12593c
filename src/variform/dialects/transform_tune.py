"""Choices in a Transform script. An open one verifies, and fails only when it is reached."""

from typing import Any

from variform.dialects.transform import ParamType, TransformOp, YieldOp
from variform.ir.attributes import ArrayAttr
from variform.ir.context import Dialect
from variform.ir.core import Value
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


class KnobOp(TransformOp):
    """Gives the `selected` one of its options, as a param."""

    name = "transform.tune.knob"
    label = Attr(STRING, "name")
    options = Attr(ANY)
    selected = OptionalAttr(ANY)
    result = Result()
    syntax = (
        "`<` $label `>` (`=` $selected^ `from`)? `options` `=` $options attr-dict"
        " `->` type($result)"
    )

    def check(self) -> None:
        if not isinstance(self.result.type, ParamType):
            self.fail("result #0 must be TransformParamTypeInterface instance")
        listed = isinstance(self.options, ArrayAttr) and self.options.elements
        if listed is not False and self.selected is not None and self.selected not in listed:
            self.fail(
                "provided `selected` attribute is not an element of `options` array of attributes"
            )


class AlternativesOp(TransformOp):
    """Runs the selected region alone, and passes on what it yields."""

    name = "transform.tune.alternatives"
    changes_payload = True
    implicit_terminator = YieldOp
    label = Attr(STRING, "name")
    selected = OptionalAttr(INDEX_INT, "selected_region_attr")
    selector = OptionalOperand(ParamType)
    alternatives = Bodies()
    outputs = Results()
    syntax = (
        "`<` $label `>` custom<selection>($selected, $selector) attr-dict-with-keyword"
        " (`->` type($outputs)^)? $alternatives"
    )

    def print_selection(self, printer: Any) -> str:
        if self.selector is not None:
            return f"selected_region = {printer.typed([self.selector])}"
        return "" if self.selected is None else f"selected_region = {self.selected}"

    @classmethod
    def parse_selection(cls, parser: Any) -> tuple[int | None, Value | None]:
        if not parser.accept("selected_region"):
            return None, None
        parser.expect("=")
        if parser.at_operand:
            return None, parser.typed()[0]
        if not parser.at_number:
            parser.fail("expected either an integer attribute or a transform.param operand")
        return parser.int64(), None

    def check(self) -> None:
        for block in self.alternatives:
            if block.arguments:
                self.fail("region should have no arguments")
            end = block.last
            if not isinstance(end, YieldOp):
                self.fail("expects 'transform.yield' as terminator")
            if len(end.operands) != len(self.results):
                end.fail(
                    "expected terminator to have as many operands as the parent op has results"
                )
            for operand, result in zip(end.operands, self.results, strict=True):
                if operand.type is not result.type:
                    end.fail(
                        f"the type of the terminator operand #{result.index} must match the type"
                        " of the corresponding parent op result"
                    )
        if self.selected is not None and not 0 <= self.selected < len(self.regions):
            self.fail(
                f"'selected_region' attribute specifies region at index {self.selected}"
                f" while op has only {len(self.regions)} regions"
            )


TUNE_TRANSFORM = Dialect.of_module("transform", globals())
