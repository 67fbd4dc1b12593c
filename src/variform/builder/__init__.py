"""Array code that writes tensor-level IR. Front ends and graph passes are written against it."""

from variform.builder.core import Access, Tensor, TensorBuilder
from variform.builder.scalars import Scalar

__all__ = ["Access", "Scalar", "Tensor", "TensorBuilder"]
