"""Barriers for a workgroup whose threads hand values to each other through scratch memory."""

from collections.abc import Container
from typing import Literal

from variform.dialects import gpu, scf
from variform.ir.core import Block, Operation, Value
from variform.ir.traits import ReadOnly
from variform.transforms.gpu.emitter import Emitter

_Access = tuple[Value, Literal["read", "write", "first thread's write"]]


def separate_turns(block: Block, common: Container[Value], split: Container[Operation]) -> None:
    """`split` are the loops that threads share out, and the branches that only the first takes."""
    _Turns(common, split).separate(block, set())


class _Turns:
    def __init__(self, common: Container[Value], split: Container[Operation]) -> None:
        self._common, self._split = common, split

    def separate(self, block: Block, pending: set[_Access]) -> set[_Access]:
        """Takes and gives the accesses since the last barrier."""
        for op in list(block):
            own = self._accesses(op)
            if isinstance(op, gpu.BarrierOp):
                pending = set()
            elif any(_conflict(a, b) for a in own for b in pending):
                Emitter.before(op).barrier()
                pending = set()
            if own and op.regions and op not in self._split:
                # A loop's next trip follows its last, and it may have no trip at all.
                inner = [inner for region in op.regions for inner in region.blocks]
                own = set().union(*(self.separate(b, self.separate(b, set())) for b in inner))
            pending = pending | own
        return pending

    def _accesses(self, op: Operation) -> set[_Access]:
        is_first = isinstance(op, scf.IfOp) and op in self._split
        if op.regions and op not in self._split:
            inside = (inner for region in op.regions for block in region.blocks for inner in block)
            return set().union(*map(self._accesses, inside))
        return {
            (value, "read")
            if isinstance(inner, ReadOnly)
            else (value, "first thread's write" if is_first else "write")
            for inner in op.walk()
            for value in inner.operands
            if value in self._common
        }


def _conflict(first: _Access, second: _Access) -> bool:
    return first[0] is second[0] and (first[1] != second[1] or first[1] == "write")
