"""Array code that writes tensor-level IR. ONNX operators are written against it."""

from variform.frontends.onnx.builder.core import Access, Tensor, TensorBuilder
from variform.frontends.onnx.builder.scalars import Scalar

__all__ = ["Access", "Scalar", "Tensor", "TensorBuilder"]
