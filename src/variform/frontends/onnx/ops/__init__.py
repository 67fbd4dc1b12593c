"""The lowerings, one file for each family of operators."""

from variform.frontends.onnx.ops import (
    activations,
    convolution,
    creation,
    elementwise,
    gathering,
    linear,
    normalization,
    pooling,
    reductions,
    shapes,
    slicing,
)
from variform.frontends.onnx.table import OperatorTable

_FAMILIES = (
    activations,
    convolution,
    creation,
    elementwise,
    gathering,
    linear,
    normalization,
    pooling,
    reductions,
    shapes,
    slicing,
)


def standard_operators() -> OperatorTable:
    return OperatorTable(operator for family in _FAMILIES for operator in family.OPERATORS)
