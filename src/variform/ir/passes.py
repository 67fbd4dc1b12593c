"""Passes, and running a list of them."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from typing import ClassVar

from variform.ir.core import Operation
from variform.ir.verifier import verify


@dataclass(frozen=True)
class Pass:
    """`name` is its flag in `variform opt`. A pass with options is a frozen dataclass of them.

    A field named `context` is no option: `variform opt` fills it with the `Context` in use.
    """

    name: ClassVar[str]

    def run(self, root: Operation) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class Nested(Pass):
    """Runs passes on each op with a given name directly inside the root."""

    name = "nested"
    op_name: str
    passes: tuple[Pass, ...]

    def targets(self, root: Operation) -> list[Operation]:
        inside = [op for region in root.regions for block in region.blocks for op in block]
        return [op for op in inside if op.regions and self.op_name in (op.name, "any")]

    def run(self, root: Operation) -> None:
        PassManager([self]).run(root)


# Gives a context manager that surrounds one run of a pass on an op.
Instrument = Callable[[Pass, Operation], AbstractContextManager[object]]


class PassManager:
    """Runs passes in order. With `verify_each`, a pass that leaves invalid IR fails at once."""

    def __init__(
        self,
        passes: Iterable[Pass],
        verify_each: bool = False,
        instruments: Iterable[Instrument] = (),
    ) -> None:
        self.passes = tuple(passes)
        self.verify_each = verify_each
        self.instruments = tuple(instruments)

    def run(self, root: Operation) -> None:
        self._run(self.passes, root)

    def _run(self, passes: Sequence[Pass], root: Operation) -> None:
        for step in passes:
            if isinstance(step, Nested):
                for target in step.targets(root):
                    self._run(step.passes, target)
                continue
            with ExitStack() as stack:
                for instrument in self.instruments:
                    stack.enter_context(instrument(step, root))
                step.run(root)
                if self.verify_each:
                    verify(root)
