"""What ops that direct control tell generic code."""

from collections.abc import Sequence

from variform.ir.core import Operation, Region, Value
from variform.ir.interning import Attribute
from variform.ir.traits import Terminator


class Branch(Terminator):
    """Jumps to one of its successors, and passes it arguments."""

    def passed_to(self, successor: int) -> Sequence[Value]:
        raise NotImplementedError

    def check(self) -> None:
        for position, block in enumerate(self.successors):
            values = self.passed_to(position)
            if len(values) != len(block.arguments):
                counts = f"{len(values)} operands for successor #{position}"
                self.fail(f"branch has {counts}, but target block has {len(block.arguments)}")
            for value, argument in zip(values, block.arguments, strict=True):
                if value.type is not argument.type:
                    which = f"bb argument #{argument.index} of successor #{position}"
                    self.fail(f"type mismatch for {which}")


class RegionBranch(Operation):
    """Runs at most one of its regions, once. The results are what that region yields.

    `constants` has the value of each operand that is known, and None for the others.
    """

    def entry_successors(self, constants: Sequence[Attribute | None]) -> list[Region | None]:
        """The regions that may run. None among them means that none may."""
        raise NotImplementedError
