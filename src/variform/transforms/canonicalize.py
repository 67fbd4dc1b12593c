"""Folding ops, and rewriting each into its simplest form."""

from collections.abc import Hashable

from variform.dialects import scf
from variform.ir.core import Block, Operation
from variform.ir.equivalence import structural_key
from variform.ir.passes import Pass
from variform.ir.rewriter import CANONICALIZATION, rewrite_greedily
from variform.ir.traits import ConstantLike
from variform.transforms.branches import BranchSimplifier

# Constants move out of these. Other regions, such as a kernel's scalar body, keep their own.
_SHARES_CONSTANTS = (scf.ChoiceOp, scf.ForOp, scf.WhileOp)


def canonicalize(root: Operation) -> None:
    _gather_constants(root)
    while True:
        branches = BranchSimplifier(root)
        changed = rewrite_greedily(root, [CANONICALIZATION, branches.pattern])
        if not changed or not (_gather_constants(root) or branches.has_branches):
            return


def _gather_constants(root: Operation) -> bool:
    """Keeps one of each constant, at the start of its region. Says whether any were merged."""
    merged = False
    for region in root.regions:
        known: dict[Hashable, Operation] = {}
        for block in region.blocks:
            merged |= _gather_from(block, known)
        for op in reversed(known.values()):
            op.detach()
            region.blocks[0].insert(op, before=region.blocks[0].first)
    return merged


def _gather_from(block: Block, known: dict[Hashable, Operation]) -> bool:
    merged = False
    for op in block:
        if isinstance(op, _SHARES_CONSTANTS):
            for inner in (inner for region in op.regions for inner in region.blocks):
                merged |= _gather_from(inner, known)
        elif op.regions:
            merged |= _gather_constants(op)
        elif (
            isinstance(op, ConstantLike)
            and (first := known.setdefault(structural_key(op), op)) is not op
        ):
            op.replace_with(first.results[0])
            merged = True
    return merged


class Canonicalize(Pass):
    """Folds constants, erases dead code and simplifies ops and control flow."""

    name = "canonicalize"

    def run(self, root: Operation) -> None:
        canonicalize(root)
