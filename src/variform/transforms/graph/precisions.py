"""Each layer's precision as a decision, and what samples showed of its input.

A *plan* has all that it takes to narrow a model in the same way again, as a set of choices.
"""

from collections.abc import Callable, Mapping

import numpy as np

from variform.dialects import flow
from variform.dialects.arith import Array
from variform.ir.core import Operation
from variform.transforms.graph import decisions
from variform.transforms.graph.decisions import observe, observed

PRECISIONS = decisions.WAYS["precision"]
# Bytes, of which the other factor's have the scale that samples gave them.
FIXED = "fixed int8"
_PREFIX = "any.precision."
_ENDS = ".low", ".high"


def label_of(weights: Array) -> str:
    """The weights' number and a checksum. It ignores their order, so a tied table shares it."""
    checksum = int(weights.view(np.uint32).sum(dtype=np.uint64)) % 999_999_937
    return f"{_PREFIX}{weights.size}x{checksum}"


def is_precision(label: str) -> bool:
    return label.startswith(_PREFIX)


def requested_precisions(root: Operation) -> dict[str, str]:
    ways = decisions.requested(root).items()
    return {label: PRECISIONS[way] for label, way in ways if is_precision(label)}


def decide_precision(
    root: Operation, label: str, suggested: str, nearest: Callable[[str], str] = str
) -> str:
    """`nearest` gives the precision that the layer can have in place of the one that is wanted."""
    wanted = PRECISIONS[decisions.requested(root).get(label, PRECISIONS.index(suggested))]
    decisions.record(root, label, PRECISIONS.index(taken := nearest(wanted)))
    return taken


def plan_of(root: Operation) -> dict[str, int]:
    """The way that each layer went, and the bits of the ranges that fix scales."""
    plan = {label: way for label, way in decisions.decided(root).items() if is_precision(label)}
    for label, ends in observed(root, flow.RANGES).items():
        if plan.get(label) == PRECISIONS.index(FIXED):
            plan |= zip((label + end for end in _ENDS), ends.view(np.int32).tolist(), strict=True)
    return plan


def request_plan(root: Operation, plan: Mapping[str, int]) -> None:
    decisions.request(root, plan)
    ends = {label: [plan.get(label + end) for end in _ENDS] for label in plan}
    bits = {label: np.array(pair, np.int64) for label, pair in ends.items() if None not in pair}
    observe(root, flow.RANGES, {k: v.astype(np.int32).view(np.float32) for k, v in bits.items()})


def precisions_in(plan: Mapping[str, int]) -> dict[str, str]:
    valid = range(len(PRECISIONS))
    return {k: PRECISIONS[way] for k, way in plan.items() if decisions.ways_of(k) and way in valid}
