"""Moving divisions out of loops. They become branches, which LLVM would leave where they are."""

from collections.abc import Collection

from variform.dialects import arith, memref, scf, vector
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.ir.attributes import IntegerAttr
from variform.ir.core import Operation, Value
from variform.ir.traits import ConstantLike, constant_of

_STORES = (memref.StoreOp, vector.StoreOp, vector.MaskedStoreOp, vector.ScatterOp)


def unwritten_buffers(kernel: FuncOp) -> set[Value]:
    """The arguments that a kernel on buffers never stores to."""
    arguments = kernel.entry.arguments
    return {each for each in arguments if not any(isinstance(op, _STORES) for op in each.users)}


def hoist_divisions(kernel: FuncOp) -> None:
    """Moves each division by an unknown as far out as it can go. None of what moves can trap."""
    unwritten = unwritten_buffers(kernel)
    for division in kernel.find_all(arith.FloorDivSIOp):
        if constant_of(division.rhs) is not None:
            continue
        for loop in [op for op in division.ancestors() if isinstance(op, scf.ForOp)]:
            needed = _sources_within(division, loop)
            if not all(_is_movable(op, unwritten) for op in needed):
                break
            for op in loop.walk():
                if op in needed:
                    op.move_before(loop)


def _sources_within(op: Operation, loop: scf.ForOp) -> set[Operation | None]:
    """An op and those in a loop that it follows from. None stands for a block's argument."""
    found: set[Operation | None] = {op}
    pending = [op]
    while pending:
        sources = {value.producer for value in pending.pop().operands if loop.defines(value)}
        pending += filter(None, sources - found)
        found |= sources
    return found


def _is_movable(op: Operation | None, unwritten: Collection[Value]) -> bool:
    if isinstance(op, memref.LoadOp):
        at, type = constant_of(op.indices[0]), shaped_type(op.buffer)
        exists = isinstance(at, IntegerAttr) and type.is_static and at.value < type.element_count
        return exists and op.buffer in unwritten
    return isinstance(op, arith.Elementwise | ConstantLike | vector.BroadcastOp | vector.StepOp)
