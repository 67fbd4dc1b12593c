"""Importing ONNX models as tensor-level IR."""

from variform.frontends.onnx.importer import import_onnx
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable

__all__ = ["Node", "OperatorTable", "import_onnx"]
