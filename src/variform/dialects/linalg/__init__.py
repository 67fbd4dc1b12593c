"""Structured ops: loop nests described by indexing maps and a scalar body."""

from variform.dialects.linalg import contractions, named, rearranging, structured
from variform.dialects.linalg.named import FillOp
from variform.dialects.linalg.structured import (
    PARALLEL,
    REDUCTION,
    GenericOp,
    IndexOp,
    SoftmaxOp,
    StructuredOp,
    YieldOp,
)
from variform.ir.context import Dialect
from variform.ir.inlining import INLINE_ANYWHERE

__all__ = [
    "LINALG",
    "PARALLEL",
    "REDUCTION",
    "FillOp",
    "GenericOp",
    "IndexOp",
    "SoftmaxOp",
    "StructuredOp",
    "YieldOp",
]

LINALG = Dialect.of_modules(
    "linalg", [structured, named, contractions, rearranging], INLINE_ANYWHERE
)
