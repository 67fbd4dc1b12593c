"""Structured control flow."""

from variform.dialects.scf.choices import ChoiceOp, ExecuteRegionOp, IfOp, IndexSwitchOp
from variform.dialects.scf.loops import ConditionOp, ForOp, WhileOp
from variform.dialects.scf.parallel import ForallOp, InParallelOp
from variform.dialects.scf.regions import LoopOp, YieldOp
from variform.ir.context import Dialect
from variform.ir.inlining import INLINE_ANYWHERE

__all__ = [
    "SCF",
    "ChoiceOp",
    "ConditionOp",
    "ExecuteRegionOp",
    "ForOp",
    "ForallOp",
    "IfOp",
    "InParallelOp",
    "IndexSwitchOp",
    "LoopOp",
    "WhileOp",
    "YieldOp",
]

SCF = Dialect.of_module("scf", globals(), INLINE_ANYWHERE)
