"""The steps of a script for a whole model."""

from variform.dialects.transform.base import AnyOpType, TransformOp
from variform.ir.attributes import ElementsAttr
from variform.ir.fields import STRING, Attr, Operand, OptionalAttr, instance_of


class BuildOp(TransformOp):
    """Has the graph passes take one way wherever they meet the decision with this label.

    For a layer with a fixed scale, `range` has the least and the greatest number of its input.
    """

    name = "transform.variform.build"
    changes_payload = True
    model = Operand(AnyOpType)
    label = Attr(STRING)
    way = Attr(STRING)
    range = OptionalAttr(instance_of(ElementsAttr))
    syntax = "$model $label `as` $way attr-dict `:` type($model)"
