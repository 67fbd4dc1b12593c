"""Reading a padded tensor without making it."""

from variform.dialects import linalg
from variform.ir.core import Operation
from variform.ir.passes import Pass
from variform.transforms.graph import roles
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.rewriting import rewrite


class FoldPadding(Pass):
    """Has pools and depthwise convolutions test for the border themselves.

    They do so little with each element that a padded copy costs as much as they do.
    """

    name = "fold-padding"

    def run(self, root: Operation) -> None:
        for op in root.find_all(linalg.GenericOp):
            nest = Nest.of(op) if op.block is not None and op.reduction_loops else None
            if nest is None or not nest.has_window:
                continue
            paddings = {
                key: padding
                for key, read in nest.reads.items()
                if read.is_contiguous_along(nest.rank - 1)
                and (padding := roles.padding_of(read.tensor))
            }
            if paddings:
                rewrite(nest, paddings)
