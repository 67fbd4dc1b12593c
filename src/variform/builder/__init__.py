"""Array code that writes tensor-level IR. Front ends and graph passes are written against it."""

from variform.builder.core import Operand, Tensor, TensorBuilder
from variform.builder.scalars import Scalar

__all__ = ["Operand", "Scalar", "Tensor", "TensorBuilder"]
