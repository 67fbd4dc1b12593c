"""The code of one cell of a workgroup's tile, as a template to be copied for other cells.

A product is first mapped as if each cell, a row and a few columns, had a thread. Whatever the
real threads then do for a cell, such as fetching its operands or storing its results, is a copy
of that code with other numbers for `x` and `y`. So any indexing, padding or epilogue comes along.
"""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence

from variform.dialects import gpu, scf
from variform.dialects.func import FuncOp
from variform.dialects.sizes import size_of
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size
from variform.transforms.gpu.dependence import OPAQUE, Origins, has_effects, origins_of
from variform.transforms.gpu.emitter import Emitter
from variform.transforms.gpu.mapping import workgroup_loop
from variform.transforms.gpu.reducing import Accumulation

STEP = "step"
_VARYING = frozenset(("x", "y", OPAQUE))

Copies = dict[Value, Value]


class Template:
    """A workgroup's ops. `accumulation` is their reduction, if all cells go through it in step."""

    def __init__(self, kernel: FuncOp) -> None:
        self.block = workgroup_loop(kernel).body
        self.ops = self.block.without_terminator()
        self.columns, self.rows, _ = gpu.block_size(kernel)
        self.ids = kernel.find_all(gpu.ThreadIdOp)
        first = next((op for op in self.ops if op.regions or has_effects(op)), None)
        self.accumulation = Accumulation.of(first) if isinstance(first, scf.ForOp) else None
        self.loops = self.accumulation.loops if self.accumulation else ()
        marks: dict[Value, object] = {op.result: op.axis for op in self.ids}
        marks |= {loop.induction_variable: STEP for loop in self.loops}
        marks[self.block.arguments[0]] = "workgroup"
        self.origins = origins_of(kernel, marks)
        if not all(map(self._is_in_step, self.loops)):
            self.accumulation, self.loops = None, ()
        ops = [inner for op in self.ops for inner in op.walk()]
        self._positions = {op: position for position, op in enumerate(ops)}

    def _is_in_step(self, loop: scf.ForOp) -> bool:
        counts_from_zero = (size_of(loop.lower_bound), size_of(loop.step)) == (0, 1)
        return counts_from_zero and not self.origins[loop.upper_bound] & {*_VARYING, "z", STEP}

    def needed(self, values: Iterable[Value], known: Mapping[Value, Value]) -> list[Operation]:
        """The ops that some values are computed by, in order, back to the `known` ones."""
        found: set[Operation] = set()
        pending = list(values)
        while pending:
            op = (value := pending.pop()).producer
            if op in self._positions and op not in found and value not in known:
                assert op is not None
                found.add(op)
                pending += _captured(op)
        return sorted(found, key=self._positions.__getitem__)

    def at(self, code: Emitter, axis: str, number: Size) -> Copies:
        return {op.result: code.index(number) for op in self.ids if op.axis == axis}

    def cell(self, code: Emitter, x: Size, y: Size) -> Cell:
        return Cell(self, self.at(code, "x", x), self.at(code, "y", y), {})

    def finish(self, code: Emitter, cell: Cell, sums: Sequence[Value]) -> None:
        """Does all that follows the reduction."""
        if self.loops:
            cell.own.update(zip(self.loops[0].results, sums, strict=True))
        effects = set(filter(has_effects, self.ops))
        needed = self.needed((value for op in effects for value in _captured(op)), cell.known)
        for op in sorted({*needed, *effects}, key=self._positions.__getitem__):
            cell.copy(code, op)

    def erase(self) -> None:
        for op in reversed(self.ops):
            op.erase()


def _captured(op: Operation) -> Sequence[Value]:
    if not op.regions:
        return op.operands
    inside = op.walk()
    blocks = [block for inner in inside for region in inner.regions for block in region.blocks]
    own: set[Value] = {value for inner in inside for value in inner.results}
    own.update(value for block in blocks for value in block.arguments)
    return [value for inner in inside for value in inner.operands if value not in own]


class Cell:
    """The copies made so far for a cell. It may share them with its column, its row, or all."""

    def __init__(self, template: Template, column: Copies, row: Copies, common: Copies) -> None:
        self.template = template
        self.own: Copies = {}
        self._homes: dict[Origins, Copies]
        self._homes = {frozenset("x"): column, frozenset("y"): row, frozenset(): common}
        self.known = ChainMap(self.own, column, row, common)

    def nested(self) -> Cell:
        """For use inside a region, whose copies nothing outside may see."""
        return Cell(self.template, {}, {}, dict(self.known))

    def compute(self, code: Emitter, values: Sequence[Value]) -> list[Value]:
        for op in self.template.needed(values, self.known):
            self.copy(code, op)
        return [self.known.get(value, value) for value in values]

    def copy(self, code: Emitter, op: Operation) -> None:
        new = code.insert(op.clone({v: self.known.get(v, v) for v in _captured(op)}))
        for old, result in zip(op.results, new.results, strict=True):
            self._homes.get(self.template.origins[old] & _VARYING, self.own)[old] = result
