"""Running passes on host code and not on kernels."""

from dataclasses import dataclass

from variform.dialects import flow, util
from variform.dialects.func import FuncOp
from variform.ir.builtin import ModuleOp
from variform.ir.core import Operation
from variform.ir.passes import Pass


@dataclass(frozen=True)
class OnHostCode(Pass):
    """Runs passes on each host function and initializer."""

    name = "on-host-code"
    passes: tuple[Pass, ...]

    def run(self, root: Operation) -> None:
        for op in root.regions[0].blocks[0]:
            if isinstance(op, ModuleOp):
                self.run(op)
            elif isinstance(op, FuncOp | util.InitializerOp) and flow.KERNEL not in op.attributes:
                for step in self.passes:
                    step.run(op)
