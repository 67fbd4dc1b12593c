"""Merging ops that compute the same thing."""

from collections.abc import Hashable

from variform.ir.core import Operation
from variform.ir.dominance import dominance_order
from variform.ir.equivalence import structural_key
from variform.ir.passes import Pass
from variform.ir.traits import IsolatedFromAbove, Terminator, is_pure
from variform.transforms.dce import eliminate_dead_code


def eliminate_common_subexpressions(root: Operation) -> None:
    """Replaces each pure op inside `root` by an equal one that dominates it; erases dead ops."""
    _merge_inside(root, {})
    eliminate_dead_code(root)


def _merge_inside(parent: Operation, known: dict[Hashable, Operation]) -> None:
    if isinstance(parent, IsolatedFromAbove):
        known = {}
    for region in parent.regions:
        # `known` is a stack. This holds its height on entering each block of the current path.
        heights = [len(known)]
        for block, depth in dominance_order(region):
            del heights[depth + 1 :]
            _forget(known, heights[depth])
            for op in block:
                if op.regions:
                    _merge_inside(op, known)
                if op.results and is_pure(op) and not isinstance(op, Terminator):
                    earlier = known.setdefault(structural_key(op), op)
                    if earlier is not op:
                        op.replace_with(*earlier.results)
            heights.append(len(known))
        _forget(known, heights[0])


def _forget(known: dict[Hashable, Operation], height: int) -> None:
    while len(known) > height:
        known.popitem()


class CSE(Pass):
    """Replaces each op that has no effect by an equal one that dominates it."""

    name = "cse"

    def run(self, root: Operation) -> None:
        eliminate_common_subexpressions(root)
