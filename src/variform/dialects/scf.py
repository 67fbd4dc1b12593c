"""Structured control flow."""

from collections.abc import Sequence

from variform.dialects.mixed import Mixed, join_mixed, split_mixed
from variform.ir.context import Dialect
from variform.ir.core import Block, BlockArgument, Value
from variform.ir.fields import (
    ANY,
    INT64S,
    Attr,
    Bodies,
    Body,
    Operand,
    Operands,
    OptionalAttr,
    OptionalBody,
    Results,
    array_of,
)
from variform.ir.interning import Type
from variform.ir.traits import NoTerminator, Pure, RecursivelyPure, Terminator
from variform.ir.types import I1, INDEX


class YieldOp(Terminator, Pure):
    name = "scf.yield"
    values = Operands()


class ForOp(RecursivelyPure):
    """The body takes the induction variable, then the carried values."""

    name = "scf.for"
    lower_bound = Operand()
    upper_bound = Operand()
    step = Operand()
    inits = Operands()
    body = Body()
    outputs = Results()

    @staticmethod
    def build(lower: Value, upper: Value, step: Value, inits: Sequence[Value] = ()) -> "ForOp":
        """A loop with an empty body."""
        return ForOp(lower, upper, step, inits, Block([lower.type, *(v.type for v in inits)]))

    def infer_types(self) -> Sequence[Type]:
        return [value.type for value in self.inits]

    @property
    def induction_variable(self) -> BlockArgument:
        return self.body.arguments[0]

    @property
    def carried(self) -> list[BlockArgument]:
        return self.body.arguments[1:]


class IfOp(RecursivelyPure):
    name = "scf.if"
    condition = Operand(I1)
    then_block = Body()
    else_block = OptionalBody()
    outputs = Results()


class ConditionOp(Terminator, Pure):
    name = "scf.condition"
    condition = Operand(I1)
    values = Operands()


class WhileOp(RecursivelyPure):
    name = "scf.while"
    inits = Operands()
    before = Body()
    after = Body()
    outputs = Results()


class IndexSwitchOp(RecursivelyPure):
    name = "scf.index_switch"
    selector = Operand(INDEX)
    cases = Attr(INT64S)
    default_block = Body()
    case_blocks = Bodies()
    outputs = Results()


class InParallelOp(Terminator, NoTerminator, RecursivelyPure):
    """Ends a `forall`, and holds its `tensor.parallel_insert_slice` ops."""

    name = "scf.forall.in_parallel"
    body = Body()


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
        return [value.type for value in self.inits]

    @property
    def upper_bounds(self) -> list[Mixed]:
        return join_mixed(self.dynamic_upper_bounds, self.static_upper_bounds)

    @property
    def induction_variables(self) -> list[BlockArgument]:
        return self.body.arguments[: len(self.static_steps)]

    @property
    def carried(self) -> list[BlockArgument]:
        return self.body.arguments[len(self.static_steps) :]


SCF = Dialect.of_module("scf", globals())
