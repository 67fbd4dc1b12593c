"""Unstructured control flow, and assertions."""

from variform.ir.attributes import TRUE
from variform.ir.context import Dialect
from variform.ir.core import Operation
from variform.ir.fields import STRING, Attr, Operand
from variform.ir.rewriter import Rewriter
from variform.ir.traits import constant_of
from variform.ir.types import I1


class AssertOp(Operation):
    name = "cf.assert"
    condition = Operand(I1)
    message = Attr(STRING, "msg")

    def canonicalize(self, rewriter: Rewriter) -> bool:
        if constant_of(self.condition) is not TRUE:
            return False
        rewriter.erase(self)
        return True


CF = Dialect.of_module("cf", globals())
