"""The steps of a script for a whole model."""

from variform.dialects.transform.base import AnyOpType, TransformOp
from variform.ir.fields import STRING, Attr, Operand


class BuildOp(TransformOp):
    """Has the graph passes take one way wherever they meet the decision with this label."""

    name = "transform.variform.build"
    changes_payload = True
    model = Operand(AnyOpType)
    label = Attr(STRING)
    way = Attr(STRING)
    syntax = "$model $label `as` $way attr-dict `:` type($model)"
