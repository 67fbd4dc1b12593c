"""What the scf ops share: regions that end by yielding values."""

from collections.abc import Sequence

from variform.ir.control_flow import RegionBranch
from variform.ir.core import Block, Operation, Value
from variform.ir.fields import (
    Operands,
)
from variform.ir.interning import Type
from variform.ir.rewriter import Rewriter
from variform.ir.traits import Pure, RecursivelyPure, Terminator


class LoopOp(RecursivelyPure):
    """May run its regions any number of times."""


class YieldOp(Terminator, Pure):
    name = "scf.yield"
    values = Operands()

    syntax = "attr-dict typed($values)"

    def check(self) -> None:
        parent = self.parent
        if parent is not None and not isinstance(parent, LoopOp | RegionBranch):
            self.fail("expects its parent to be an scf op")


def types_of(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def check_yield(op: Operation, block: Block, expected: Sequence[Value]) -> None:
    if not isinstance(block.terminator, YieldOp):
        op.fail("expects its regions to end with 'scf.yield'")
    if types_of(block.terminator.operands) != types_of(expected):
        found, wanted = (
            ", ".join(map(str, types_of(v))) for v in (block.terminator.operands, expected)
        )
        op.fail(f"needs a region that yields ({wanted}), but it yields ({found})")


def inline_block(
    op: Operation, block: Block, arguments: Sequence[Value], rewriter: Rewriter
) -> None:
    """Replaces an op by one run of a block of its own."""
    rewriter.move_block(block, arguments, before=op)
    terminator = op.previous
    assert terminator is not None
    values = terminator.operands
    rewriter.erase(terminator)
    rewriter.replace(op, values)


def drop_results(op: Operation, unused: set[int], rewriter: Rewriter) -> None:
    """Takes results off an op whose regions yield them."""
    for region in op.regions:
        for terminator in (block.terminator for block in region.blocks):
            values = terminator.operands
            rewriter.set_operands(terminator, [v for i, v in enumerate(values) if i not in unused])
    op.erase_results(unused)
