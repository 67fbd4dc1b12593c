"""Reading a padded tensor without making it."""

from math import prod

from variform.builder.generics import Access
from variform.builder.views import unreshaped
from variform.dialects import linalg
from variform.ir.core import Operation
from variform.ir.passes import Pass
from variform.transforms.graph import roles
from variform.transforms.graph.groups import before_kernel
from variform.transforms.graph.nests import Nest, step_along
from variform.transforms.graph.rewriting import rewrite
from variform.transforms.graph.splitting import can_split, find_crossing, split_loops

_MOST_MASKED_TAPS = 9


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
                if (padding := _foldable(nest, read))
            }
            if paddings:
                rewrite(nest, paddings)


def _foldable(nest: Nest, read: Access) -> Nest | None:
    lanes = nest.rank - 1
    if read.is_contiguous_along(lanes) and (padding := roles.padding_of(read.tensor)):
        return padding
    # Where the lanes are pixels, each tap needs a mask, and those must fit in registers.
    step = step_along(read.indices[-1], lanes) if read.indices else 0
    # Masks that aren't constant cost as much as the copy, unless a stride leaves few of them.
    slides = step == 2 or (step == 1 and isinstance(nest.sizes[lanes], int))
    is_small = prod(map(roles.typical, nest.sizes[nest.rank :])) <= _MOST_MASKED_TAPS
    if not slides or not is_small or len(read.loops) < len(nest.sizes):
        return None
    padding, crossing = roles.padding_of(unreshaped(read.tensor), True), find_crossing(nest, read)
    if (
        not padding
        or not crossing
        or crossing.consumer
        or not can_split(padding, crossing.producer)
    ):
        return None
    return split_loops(before_kernel(nest.op), padding, crossing.producer)
