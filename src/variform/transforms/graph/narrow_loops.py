"""Filling the vectors of kernels whose last loop is short, as over a pixel's three colours."""

from variform.dialects import linalg
from variform.ir.affine import dim, dims
from variform.ir.core import Operation
from variform.ir.passes import Pass
from variform.transforms.graph import roles
from variform.transforms.graph.collapse import insertion_of
from variform.transforms.graph.groups import kernels_in
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.rewriting import rewrite
from variform.transforms.graph.roles import PANEL


class MergeNarrowLoops(Pass):
    """Merges an elementwise kernel's short last loop with the one before it.

    Reads then divide the position, and their lanes fall into a pattern that shuffles can make.
    """

    name = "merge-narrow-loops"

    def run(self, root: Operation) -> None:
        for op in kernels_in(root):
            nest = Nest.of(op) if isinstance(op, linalg.GenericOp) and op.loop_count > 1 else None
            if nest is None or not nest.is_elementwise or insertion_of(op):
                continue
            *outer, rows, width = nest.sizes
            if not isinstance(width, int) or not 1 < width < PANEL // 2:
                continue
            is_long = roles.typical(rows) * width >= PANEL
            if is_long and not _gathers_along(nest, {len(outer), len(outer) + 1}):
                lane = dim(len(outer))
                loops = [*dims(len(outer)), lane // width, lane % width]
                rewrite(nest.reindexed((*outer, rows * width), nest.rank - 1, loops))


def _gathers_along(nest: Nest, loops: set[int]) -> bool:
    """Whether a position that the body computes changes with one of the loops."""
    return any(nest.loops_read(nest.computed_part(read)) & loops for read in nest.reads.values())
