"""Structured control flow."""

from collections.abc import Sequence
from typing import Self

from variform.dialects.mixed import DYNAMIC_ENTRY, Mixed, format_mixed, join_mixed, split_mixed
from variform.ir.attributes import UNIT, IntegerAttr
from variform.ir.context import Dialect
from variform.ir.control_flow import RegionBranch
from variform.ir.core import Block, BlockArgument, Operation, Region, Value
from variform.ir.equivalence import region_key
from variform.ir.fields import (
    ANY,
    INT64S,
    AnyRegion,
    Attr,
    Bodies,
    Body,
    Flag,
    Operand,
    Operands,
    OptionalAttr,
    OptionalBody,
    Results,
    array_of,
)
from variform.ir.inlining import INLINE_ANYWHERE
from variform.ir.interning import Attribute, Type
from variform.ir.parser import Argument, Parser
from variform.ir.printer import Printer
from variform.ir.rewriter import Rewriter
from variform.ir.traits import NoTerminator, Pure, RecursivelyPure, Terminator, constant_of
from variform.ir.types import I1, INDEX, IntegerType


class YieldOp(Terminator, Pure):
    name = "scf.yield"
    values = Operands()

    syntax = "attr-dict typed($values)"

    def check(self) -> None:
        parent = self.parent
        if parent is not None and not isinstance(parent, ForOp | WhileOp | RegionBranch):
            self.fail("expects its parent to be an scf op")


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _check_yield(op: Operation, block: Block, expected: Sequence[Value]) -> None:
    if not isinstance(block.terminator, YieldOp):
        op.fail("expects its regions to end with 'scf.yield'")
    if _types(block.terminator.operands) != _types(expected):
        found, wanted = (
            ", ".join(map(str, _types(v))) for v in (block.terminator.operands, expected)
        )
        op.fail(f"needs a region that yields ({wanted}), but it yields ({found})")


def _print_assignments(printer: Printer, names: Sequence[Value], values: Sequence[Value]) -> str:
    pairs = zip(map(printer.value, names), map(printer.value, values), strict=True)
    return f"({', '.join(map(' = '.join, pairs))})"


def _parse_assignments(parser: Parser) -> tuple[list[Argument], list[Value]]:
    """`(%carried = %initial, ...)`. The arguments get their types from `_typed`."""

    def assignment() -> tuple[Argument, Value]:
        argument = _parse_variable(parser)
        parser.expect("=")
        return argument, parser.operand()

    pairs = parser.listed("(", assignment, ")")
    return [argument for argument, _ in pairs], [value for _, value in pairs]


def _parse_variable(parser: Parser) -> Argument:
    position = parser.start
    return Argument(parser.new_name(), INDEX, position, parser.trailing_location())


def _typed(arguments: Sequence[Argument], values: Sequence[Value]) -> list[Argument]:
    return [a._replace(type=value.type) for a, value in zip(arguments, values, strict=True)]


def _parse_carried(parser: Parser, keyword: str) -> tuple[list[Argument], list[Value]]:
    if not parser.accept(keyword):
        return [], []
    arguments, inits = _parse_assignments(parser)
    parser.expect("->")
    parser.annotate(inits, parser.result_types())
    return _typed(arguments, inits), inits


def _print_carried(printer: Printer, keyword: str, op: "ForOp | ForallOp") -> str:
    if not op.inits:
        return ""
    assignments = _print_assignments(printer, op.carried, op.inits)
    return f" {keyword}{assignments} -> ({printer.types_of(op.inits)})"


def _inline(op: Operation, block: Block, arguments: Sequence[Value], rewriter: Rewriter) -> None:
    """Replaces an op by one run of a block of its own."""
    rewriter.move_block(block, arguments, before=op)
    terminator = op.previous
    assert terminator is not None
    values = terminator.operands
    rewriter.erase(terminator)
    rewriter.replace(op, values)


def _drop_results(op: Operation, unused: set[int], rewriter: Rewriter) -> None:
    """Takes results off an op whose regions yield them."""
    for region in op.regions:
        for terminator in (block.terminator for block in region.blocks):
            values = terminator.operands
            rewriter.set_operands(terminator, [v for i, v in enumerate(values) if i not in unused])
    op.erase_results(unused)


class ForOp(RecursivelyPure):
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
        return _types(self.inits)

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
        if len(set(_types(self.operands[:3]))) > 1:
            self.fail("expected its bounds and step to have the same type")
        if _types(self.results) != _types(self.inits):
            self.fail("mismatch in number or types of loop-carried values and defined values")
        if _types(self.body.arguments) != _types((self.step, *self.inits)):
            self.fail("expected body arguments for the induction variable and each carried value")
        _check_yield(self, self.body, self.inits)

    def canonicalize(self, rewriter: Rewriter) -> bool:
        if self.trip_count == 0:
            rewriter.replace(self, self.inits)
            return True
        if self.trip_count == 1:
            _inline(self, self.body, (self.lower_bound, *self.inits), rewriter)
            return True
        dropped = set()
        for result, init, argument in zip(self.results, self.inits, self.carried, strict=True):
            if self.body.terminator.operands[result.index] in (argument, init):
                rewriter.replace_value(argument, init)
                rewriter.replace_value(result, init)
            if not result.users and not argument.users:
                dropped.add(result.index)
        if dropped:
            _drop_results(self, dropped, rewriter)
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
        text += _print_carried(printer, "iter_args", self)
        if self.step.type is not INDEX:
            text += f" : {printer.type(self.step.type)}"
        body = printer.region(self.regions[0], header=False)
        return f"{text} {body}{printer.attr_dict(self, ['unsignedCmp'])}"

    @classmethod
    def parse_syntax(cls, parser: Parser) -> Self:
        flags = {"unsignedCmp": UNIT} if parser.accept("unsigned") else {}
        variable, bounds = _parse_variable(parser), []
        for keyword in ("=", "to", "step"):
            parser.expect(keyword)
            bounds.append(parser.operand())
        carried, inits = _parse_carried(parser, "iter_args")
        type = parser.type() if parser.accept(":") else INDEX
        parser.annotate(bounds, [type] * 3)
        body = parser.region([variable._replace(type=type), *carried])
        return parser.with_attr_dict(cls.create([*bounds, *inits], _types(inits), flags, [body]))


class ChoiceOp(RegionBranch, RecursivelyPure):
    """Runs the one of its blocks that its operand chooses."""

    def check(self) -> None:
        for region in self.regions:
            for block in region.blocks:
                if block.arguments:
                    self.fail("expects regions that have no arguments")
                _check_yield(self, block, self.results)

    def canonicalize(self, rewriter: Rewriter) -> bool:
        successors = self.entry_successors([constant_of(value) for value in self.operands])
        if successors == [None]:
            rewriter.erase(self)
            return True
        if len(successors) == 1 and successors[0] is not None:
            _inline(self, successors[0].blocks[0], (), rewriter)
            return True
        for result in self.results:
            yielded = {
                region.blocks[0].terminator.operands[result.index] for region in self.regions
            }
            if len(yielded) == 1 and not self.defines(value := yielded.pop()):
                rewriter.replace_value(result, value)
        if unused := {result.index for result in self.results if not result.users}:
            _drop_results(self, unused, rewriter)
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
                _check_yield(self, block, self.results)

    def canonicalize(self, rewriter: Rewriter) -> bool:
        if self.no_inline or len(self.body.blocks) > 1:
            return False
        _inline(self, self.body.blocks[0], (), rewriter)
        return True

    def print_outputs(self, printer: Printer) -> str:
        return f"-> {printer.result_types(_types(self.results))}" if self.results else ""

    @classmethod
    def parse_outputs(cls, parser: Parser) -> tuple[list[Type]]:
        return IfOp.parse_outputs(parser)


class ConditionOp(Terminator, Pure):
    name = "scf.condition"
    condition = Operand(I1)
    values = Operands()

    syntax = "`(` $condition `)` attr-dict typed($values)"

    def check(self) -> None:
        if not isinstance(self.parent, WhileOp):
            self.fail("expects parent op 'scf.while'")


class WhileOp(RecursivelyPure):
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
        if _types(self.before.arguments) != _types(self.inits):
            self.fail("expects the 'before' region to take arguments of its operands' types")
        if not _types(condition.values) == _types(self.after.arguments) == _types(self.results):
            self.fail("expects its condition to pass what 'after' takes and the op gives")
        _check_yield(self, self.after, self.inits)

    def print_syntax(self, printer: Printer) -> str:
        text = f" {_print_assignments(printer, self.before.arguments, self.inits)}" * bool(
            self.inits
        )
        text += f" : {printer.function_type(_types(self.inits), _types(self.results))}"
        text += f" {printer.region(self.regions[0], header=False)}"
        return f"{text} do {printer.region(self.regions[1])}{printer.attr_dict(self, (), True)}"

    @classmethod
    def parse_syntax(cls, parser: Parser) -> Self:
        arguments, inits = _parse_assignments(parser) if parser.token == "(" else ([], [])
        parser.expect(":")
        type = parser.function_type()
        parser.annotate(inits, type.inputs)
        before = parser.region(_typed(arguments, inits))
        parser.expect("do")
        op = cls(inits, before, parser.region(), type=type.results)
        return parser.with_attr_dict(op, keyword=True)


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
        return _types(self.inits)

    @property
    def lower_bounds(self) -> list[Mixed]:
        return join_mixed(self.dynamic_lower_bounds, self.static_lower_bounds)

    @property
    def upper_bounds(self) -> list[Mixed]:
        return join_mixed(self.dynamic_upper_bounds, self.static_upper_bounds)

    @property
    def steps(self) -> list[Mixed]:
        return join_mixed(self.dynamic_steps, self.static_steps)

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
        if _types(self.body.arguments) != [INDEX] * rank + _types(self.inits):
            self.fail("expected body arguments for each induction variable and shared output")
        if _types(self.results) != _types(self.inits):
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
        text += _print_carried(printer, "shared_outs", self)
        extra = printer.attr_dict(self, self.declaration.attribute_keys - {"mapping"})
        return f"{text} {printer.region(self.regions[0], header=False)}{extra}"

    @classmethod
    def parse_syntax(cls, parser: Parser) -> Self:
        def entries(keyword: str) -> Sequence[Mixed]:
            parser.expect(keyword)
            return parser.listed("(", parser.operand_or_integer, ")")

        variables = parser.listed("(", lambda: _parse_variable(parser), ")")
        if parser.token == "in":
            bounds = [[0] * len(variables), entries("in"), [1] * len(variables)]
        else:
            bounds = [entries("="), entries("to"), entries("step")]
        carried, inits = _parse_carried(parser, "shared_outs")
        body = parser.region([*variables, *carried])
        block = body.blocks[0] if body.blocks else body.add_block(Block())
        if not isinstance(block.last, Terminator):
            block.insert(InParallelOp(Block())).location = parser.location()
        dynamic, static = zip(*map(split_mixed, bounds), strict=True)
        return parser.with_attr_dict(cls(*dynamic, inits, *static, body))


SCF = Dialect.of_module("scf", globals(), INLINE_ANYWHERE)
