"""Giving a kernel more `index` arguments, in place of numbers that it had built in."""

from collections.abc import Hashable, Sequence

from variform.dialects import arith, flow
from variform.dialects.func import FuncOp
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.equivalence import region_key
from variform.ir.expressions import Expr
from variform.ir.types import INDEX, FunctionType


def add_parameter(kernel: FuncOp) -> Expr:
    position = sum(argument.type is INDEX for argument in kernel.entry.arguments)
    return Expr.of(kernel.entry.add_argument(INDEX, position))


def likeness(kernel: FuncOp) -> Hashable:
    """Equal for kernels of which one can stand for the others."""
    return region_key(kernel.regions[0]), kernel.attributes[flow.KERNEL]


class Calls:
    """A module's kernels, and the dispatches of each."""

    def __init__(self, module: ModuleOp) -> None:
        functions = (op for op in module.body if isinstance(op, FuncOp))
        self.kernels = [op for op in functions if flow.KERNEL in op.attributes]
        self._dispatches: dict[str, list[flow.DispatchOp]] = {}
        for dispatch in module.find_all(flow.DispatchOp) if self.kernels else ():
            self._dispatches.setdefault(dispatch.kernel, []).append(dispatch)

    def redirect(self, old: FuncOp, new: FuncOp, numbers: Sequence[int]) -> None:
        """Has what ran `old` run `new`, with `numbers` for the parameters that were added."""
        moved = self._dispatches.pop(old.sym_name, [])
        self._dispatches.setdefault(new.sym_name, []).extend(moved)
        for dispatch in moved:
            passed = [Builder.before(dispatch).emit(arith.constant(n, INDEX)) for n in numbers]
            dispatch.kernel, dispatch.workload = new.sym_name, [*dispatch.workload, *passed]
        ports = new.entry.arguments, new.entry.terminator.operands
        new.function_type = FunctionType(*(tuple(v.type for v in values) for values in ports))
        if old is not new:
            old.erase()
