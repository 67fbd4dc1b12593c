"""Choosing, for a device family, between procedures and the parallel forms of the same work."""

from dataclasses import dataclass

from variform.dialects import flow, scf
from variform.ir.core import Operation
from variform.ir.passes import Pass
from variform.transforms.dce import eliminate_dead_code
from variform.transforms.graph.normalize import ResolveSizes


@dataclass(frozen=True)
class ChooseForms(Pass):
    """Replaces each branch on `flow.runs_procedures` by the side that the family takes."""

    name = "choose-forms"
    runs_procedures: bool = False

    def run(self, root: Operation) -> None:
        if not root.find_all(flow.RunsProceduresOp):
            return
        for branch in reversed(root.find_all(scf.IfOp)):
            if isinstance(branch.condition.producer, flow.RunsProceduresOp):
                taken = branch.then_block if self.runs_procedures else branch.else_block
                for op in taken.without_terminator() if taken else ():
                    op.move_before(branch)
                branch.replace_with(*(taken.terminator.operands if taken else ()))
        ResolveSizes().run(root)
        eliminate_dead_code(root)
