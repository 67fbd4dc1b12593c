"""Removing ops whose work nothing sees."""

from variform.ir.core import Operation, Region
from variform.ir.dominance import reachable_blocks
from variform.ir.passes import Pass
from variform.ir.traits import is_dead


def erase_unreachable_blocks(region: Region) -> bool:
    reachable = set(reachable_blocks(region))
    if len(reachable) == len(region.blocks):
        return False
    for block in region.blocks:
        if block not in reachable:
            block.region = None
            for op in (nested for top in block for nested in top.walk()):
                op.drop_references()
    region.blocks = [block for block in region.blocks if block in reachable]
    return True


def eliminate_dead_code(root: Operation) -> None:
    """Erases the unreachable blocks and the dead ops inside `root`, users first."""
    for region in root.regions:
        erase_unreachable_blocks(region)
        for block in reversed(reachable_blocks(region)):
            for op in reversed(block):
                if is_dead(op):
                    op.erase()
                elif op.regions:
                    eliminate_dead_code(op)


class DCE(Pass):
    """Erases unreachable blocks, and ops that have no effect and no users."""

    name = "dce"

    def run(self, root: Operation) -> None:
        eliminate_dead_code(root)
