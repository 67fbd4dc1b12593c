"""The lowerings, one file for each family of operators."""

from variform.frontends.onnx.ops import (
    activations,
    casts,
    control,
    convolution,
    creation,
    elementwise,
    gathering,
    linear,
    normalization,
    pooling,
    quantized,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    scattering,
    selection,
    sequences,
    shapes,
    signals,
    slicing,
    suppression,
)
from variform.frontends.onnx.ops.microsoft import (
    attention,
    blocks,
    channels_last,
    fused,
    grouped,
    rotary,
)
from variform.frontends.onnx.ops.microsoft import quantized as microsoft_quantized
from variform.frontends.onnx.ops.microsoft.declarations import DECLARATIONS
from variform.frontends.onnx.ops.ml import encoders, preprocessing, svm, trees
from variform.frontends.onnx.ops.ml import linear as ml_linear
from variform.frontends.onnx.table import OperatorTable

_FAMILIES = (
    activations,
    attention,
    blocks,
    casts,
    channels_last,
    control,
    convolution,
    creation,
    elementwise,
    encoders,
    fused,
    gathering,
    grouped,
    linear,
    microsoft_quantized,
    ml_linear,
    normalization,
    pooling,
    preprocessing,
    quantized,
    random,
    recurrent,
    reductions,
    resize,
    rotary,
    sampling,
    scattering,
    selection,
    sequences,
    shapes,
    signals,
    slicing,
    suppression,
    svm,
    trees,
)


def standard_operators() -> OperatorTable:
    return OperatorTable(
        operator._replace(declaration=DECLARATIONS.get((operator.domain, operator.op_type)))
        for family in _FAMILIES
        for operator in family.OPERATORS
    )
