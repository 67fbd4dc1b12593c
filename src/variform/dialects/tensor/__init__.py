"""Making tensors, and reading and writing their parts."""

from variform.dialects.tensor.basic import CastOp, DimOp, EmptyOp, ExtractOp, RankOp
from variform.dialects.tensor.building import (
    ConcatOp,
    FromElementsOp,
    GenerateOp,
    InsertOp,
    PadOp,
    SplatOp,
    YieldOp,
)
from variform.dialects.tensor.reshaping import CollapseShapeOp, ExpandShapeOp, ReshapeOp
from variform.dialects.tensor.slices import (
    ExtractSliceOp,
    InsertingOp,
    InsertSliceOp,
    ParallelInsertSliceOp,
    SliceOp,
)
from variform.ir.context import Dialect
from variform.ir.inlining import INLINE_ANYWHERE

__all__ = [
    "TENSOR",
    "CastOp",
    "CollapseShapeOp",
    "ConcatOp",
    "DimOp",
    "EmptyOp",
    "ExpandShapeOp",
    "ExtractOp",
    "ExtractSliceOp",
    "FromElementsOp",
    "GenerateOp",
    "InsertOp",
    "InsertSliceOp",
    "InsertingOp",
    "PadOp",
    "ParallelInsertSliceOp",
    "RankOp",
    "ReshapeOp",
    "SliceOp",
    "SplatOp",
    "YieldOp",
]

TENSOR = Dialect.of_module("tensor", globals(), INLINE_ANYWHERE)
