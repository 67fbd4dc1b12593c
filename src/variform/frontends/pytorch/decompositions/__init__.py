"""Which of PyTorch's operators are traced in terms of plainer ones, and how.

PyTorch's own decompositions serve for all that have no lowering. The rules of this package fill
their gaps. One that gives `NotImplemented` leaves the operator to its lowering.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import decomposition_table

from variform.frontends.pytorch.decompositions import (
    complex_numbers,
    indexing,
    numerics,
    resizing,
    transformers,
)
from variform.frontends.pytorch.encoding import lowered_name
from variform.frontends.pytorch.translation import is_borrowed

_FAMILIES = (complex_numbers, indexing, numerics, resizing, transformers)


def decompositions(with_composites: bool = False) -> dict[Any, Callable[..., Any]]:
    """Composite operators are those that eager PyTorch itself computes by calling others."""
    composites = torch.export.default_decompositions().materialize() if with_composites else {}
    theirs = {**decomposition_table, **composites}
    ours = {op: rule for family in _FAMILIES for op, rule in family.RULES.items()}
    return {op: rule for op, rule in theirs.items() if not _is_kept(op)} | ours


@cache
def _is_kept(op: Any) -> bool:
    return not hasattr(op, "_schema") or lowered_name(op) is not None or is_borrowed(op)
