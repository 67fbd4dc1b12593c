"""Simplifying the blocks of a region, and the branches between them."""

from variform.dialects import cf
from variform.ir.core import Block, Operation
from variform.ir.dominance import reachable_blocks, successors_of
from variform.ir.rewriter import Pattern, Rewriter
from variform.ir.traits import Terminator
from variform.transforms.dce import erase_unreachable_blocks


class _DeadEnd(Terminator):
    """Ends a block that nothing branches to, until the block is erased."""


class BranchSimplifier:
    """One round of joining blocks. If a round changes any, another must follow it.

    Erases the unreachable blocks inside `root` when it is made.
    """

    def __init__(self, root: Operation) -> None:
        self.pattern = Pattern(Terminator, self._simplify)
        self.has_branches = False
        # A loop may become unreachable in this round. Joining its end to its start would then
        # make values depend on themselves.
        self._loop_headers: set[Block] = set()
        for region in [r for op in root.walk() for r in op.regions if len(r.blocks) > 1]:
            self.has_branches = True
            erase_unreachable_blocks(region)
            seen = set()
            for block in reachable_blocks(region):
                seen.add(block)
                self._loop_headers.update(seen.intersection(successors_of(block)))

    def _simplify(self, terminator: Terminator, rewriter: Rewriter) -> bool:
        block = terminator.block
        if not terminator.successors or block is None or block.region is None:
            return False
        if not block.predecessors and block is not block.region.blocks[0]:
            rewriter.insert(_DeadEnd())
            rewriter.erase(terminator)
            return True
        if not isinstance(terminator, cf.BranchOp):
            return False
        target, values = terminator.destination, terminator.values
        if len(target.predecessors) > 1 or target in self._loop_headers:
            return False
        rewriter.move_block(target, values, before=terminator)
        # Taking the block out of the region's list now would take a search.
        target.insert(_DeadEnd())
        rewriter.erase(terminator)
        return True
