"""Applying a Transform script to a payload."""

from collections.abc import Mapping, Sequence

from variform.dialects.transform.base import ENTRY_POINT, TransformOp
from variform.dialects.transform.tune import AlternativesOp
from variform.dialects.transform.upstream import IncludeOp, NamedSequenceOp, SequenceOp
from variform.ir.attributes import IntegerAttr
from variform.ir.core import Block, Operation
from variform.ir.diagnostics import IRError
from variform.ir.lexer import NESTING_LIMIT
from variform.ir.passes import Pass
from variform.ir.symbols import lookup_symbol
from variform.ir.types import I1
from variform.transforms.kernel.structure import Inapplicable
from variform.transforms.schedule.state import Payload, SilenceableFailure, State
from variform.transforms.schedule.steps import STEPS, Step

# Sequences that each include the next twice would never end.
MOST_INCLUDES = 100_000


def apply_script(
    script: Operation, payload: Operation, steps: Mapping[type[Operation], Step] = STEPS
) -> None:
    """Runs the script's entry point on `payload`. Raises `IRError` at the step that fails."""
    sequences = script.find_all(NamedSequenceOp)
    main = next((each for each in sequences if each.sym_name == ENTRY_POINT), None)
    if main is None:
        message = f"could not find a nested named sequence with name: {ENTRY_POINT}"
        raise IRError(script.location, message)
    _Interpreter(State(payload), steps).call(main, [[payload]], main, False)


class _Interpreter:
    def __init__(self, state: State, steps: Mapping[type[Operation], Step]) -> None:
        self.state = state
        self.steps = steps
        self.running: list[NamedSequenceOp] = []
        self.calls = 0

    def call(
        self,
        sequence: NamedSequenceOp,
        arguments: Sequence[Payload],
        caller: Operation,
        suppress: bool,
    ) -> Sequence[Payload]:
        if len(self.running) > NESTING_LIMIT:
            caller.fail(f"includes sequences more than {NESTING_LIMIT} deep")
        self.calls += 1
        if self.calls > MOST_INCLUDES:
            caller.fail(f"expands too far: the limit is {MOST_INCLUDES:,} includes")
        if sequence in self.running:
            caller.fail("recursion not allowed in named sequences")
        if sequence.is_declaration or len(sequence.entry.arguments) != len(arguments):
            caller.fail(f"needs a sequence with a body and {len(arguments)} argument(s)")
        self.running.append(sequence)
        try:
            return self._run_block(sequence.entry, arguments, caller, suppress)
        finally:
            self.running.pop()

    def _run_block(
        self, block: Block, arguments: Sequence[Payload], owner: Operation, suppress: bool = False
    ) -> Sequence[Payload]:
        for argument, payload in zip(block.arguments, arguments, strict=True):
            self.state.bind(argument, payload, owner)
        for op in block.without_terminator():
            if not isinstance(op, TransformOp):
                op.fail("is not a transform op")
            self.state.check_operands(op)
            try:
                with self.state.applying(op):
                    results = self._run(op)
            except SilenceableFailure:
                if not suppress:
                    raise
                results = [[] for _ in op.results]
            if len(results) != len(op.results):
                op.fail(f"gives {len(results)} results, not {len(op.results)}")
            for result, payload in zip(op.results, results, strict=True):
                self.state.bind(result, payload, op)
        self.state.check_operands(block.terminator)
        return [self.state[value] for value in block.terminator.operands]

    def _run(self, op: Operation) -> Sequence[Payload]:
        if isinstance(op, AlternativesOp):
            return self._run_block(op.alternatives[self._selected_region(op)], (), op)
        operands = [self.state[value] for value in op.operands]
        if isinstance(op, SequenceOp):
            arguments = operands or [[self.state.root]]
            return self._run_block(op.body, arguments, op, op.suppresses_failures)
        if isinstance(op, IncludeOp):
            sequence = lookup_symbol(op, op.target)
            assert isinstance(sequence, NamedSequenceOp)
            return self.call(sequence, operands, op, op.suppresses_failures)
        step = self.steps.get(type(op))
        if step is None:
            op.fail("can't be used in this schedule")
        try:
            return step(op, self.state)
        except Inapplicable as reason:
            raise SilenceableFailure(op.location, f"'{op.name}' can't apply: {reason}") from None

    def _selected_region(self, op: AlternativesOp) -> int:
        selected = op.selected
        if op.selector is not None:
            entries = self.state[op.selector]
            if len(entries) != 1 or not isinstance(entries[0], IntegerAttr):
                got = entries[0] if entries else "nothing"
                message = f"param should hold exactly one integer attribute, got: {got}"
                raise IRError(op.location, message)
            selected = -entries[0].value if entries[0].type is I1 else entries[0].value
        if selected is None:
            raise IRError(
                op.location,
                f'non-deterministic choice "{op.label}" is only resolved through providing a'
                " `selected_region` attr/param",
            )
        if not 0 <= selected < len(op.regions):
            raise IRError(
                op.location,
                f"'selected_region' attribute/param specifies region at index {selected}"
                f" while op has only {len(op.regions)} regions",
            )
        return selected


class TransformInterpreter(Pass):
    """Applies the Transform script in a module to that module."""

    name = "transform-interpreter"

    def run(self, root: Operation) -> None:
        apply_script(root, root)
