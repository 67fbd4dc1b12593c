"""Importing ONNX models as tensor-level IR."""

from variform.builder.core import NeedsFixedShapesError
from variform.frontends.onnx.importer import NeedsConstantInputsError, import_onnx
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable

__all__ = [
    "NeedsConstantInputsError",
    "NeedsFixedShapesError",
    "Node",
    "OperatorTable",
    "import_onnx",
]
