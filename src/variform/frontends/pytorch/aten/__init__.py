"""PyTorch's primitive operators, as operators of the ONNX domain `aten`. Nothing imports torch."""

from functools import reduce
from operator import or_

from variform.frontends.onnx.table import OperatorTable
from variform.frontends.pytorch.aten import (
    creation,
    elementwise,
    indexing,
    layers,
    movement,
    reductions,
    selection,
    special,
    windows,
)

_FAMILIES = (
    creation,
    elementwise,
    indexing,
    layers,
    movement,
    reductions,
    selection,
    special,
    windows,
)

OPERATORS: OperatorTable = reduce(or_, (family.ATEN.operators for family in _FAMILIES))
# These work on the two parts of complex numbers separately.
LINEAR = frozenset().union(*(family.ATEN.linear for family in _FAMILIES))
