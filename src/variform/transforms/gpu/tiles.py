"""Giving a workgroup a tile of a product, whose operands it keeps in shared memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from variform.dialects import arith, gpu
from variform.dialects.func import FuncOp
from variform.ir.attributes import DenseArrayAttr
from variform.ir.builder import Builder
from variform.ir.core import Value
from variform.ir.expressions import Size, minimum
from variform.ir.interning import Type
from variform.ir.types import F32, I32, VectorType, element_type, with_element
from variform.transforms.gpu.cells import Cell, Copies, Template
from variform.transforms.gpu.emitter import Emitter
from variform.transforms.gpu.mapping import map_to_threads
from variform.transforms.gpu.matrices import MatrixUnit, multiply_on_units
from variform.transforms.gpu.reducing import reduce_along_z
from variform.transforms.gpu.staging import LANES, Chunks, Panel, fetched_operands, lies_along_steps

# Shared memory serves this many neighbouring quads at once.
_BANKS = 8


class Tiling(NamedTuple):
    """Each of `x` by `y` threads has `rows` by `columns` cells, and `z` threads share each."""

    rows: int
    columns: int
    x: int
    y: int
    z: int
    steps: int


def map_to_tiles(kernel: FuncOp, tiling: Tiling, unit: MatrixUnit | None = None) -> None:
    """Takes a kernel whose parallel loop has an iteration for each cell."""
    rows, columns, x, y, z, steps = tiling
    map_to_threads(kernel, x * columns, y * rows, z)
    template = Template(kernel)
    kernel.attributes[gpu.BLOCK_SIZE] = DenseArrayAttr(I32, (x, y, z))
    code = Emitter(Builder.before(template.block.terminator), kernel)
    if not template.loops or (template.columns, template.rows) != (x * columns, y * rows):
        _take_cells_in_turn(code, template)
    elif unit is None or not multiply_on_units(code, template, unit, steps):
        _RegisterTile(code, template, tiling).run(code)
    template.erase()


def _take_cells_in_turn(code: Emitter, template: Template) -> None:
    """For a kernel that turns out to have nothing to share."""
    (x, y, _), cells = gpu.block_size(code.kernel), template.rows * template.columns
    first = code.thread("x") + code.thread("y") * x
    template.loops = ()

    def take(code: Emitter, turn: Size, _: Sequence[Value]) -> list[Value]:
        def run(code: Emitter) -> None:
            row, column = code.split(first + turn * (x * y), [template.rows, template.columns])
            template.finish(code, template.cell(code, column, row), ())

        code.when(code.below((first + turn * (x * y), cells)), run)
        return []

    code.repeat((0, -(-cells // (x * y))), [], take)


class _RegisterTile:
    """A thread's cells are interleaved with its neighbours', so that their accesses coalesce."""

    def __init__(self, code: Emitter, template: Template, tiling: Tiling) -> None:
        self.template, self.tiling = template, tiling
        self.chunks = Chunks(code, template, tiling.steps)
        self.places = {
            "x": [code.thread("x") + n * tiling.x for n in range(tiling.columns)],
            "y": [code.thread("y") + n * tiling.y for n in range(tiling.rows)],
        }
        operands = fetched_operands(template).items()
        self.stores = [_Store(code, self.chunks, *operand) for operand in operands if operand[1]]

    def _cells(self, code: Emitter, common: Copies, step: Size | None = None) -> Iterator[Cell]:
        """Given a step, they know its operands. A row's are read late, to spare registers."""

        def line(axis: str, place: Size) -> Copies:
            copies = self.template.at(code, axis, place)
            for store in self.stores:
                if store.panel.axis == axis and step is not None:
                    copies |= store.read(code, place, step)
            return copies

        columns = [line("x", place) for place in self.places["x"]]
        for place in self.places["y"]:
            row = line("y", place)
            yield from (Cell(self.template, column, row, common) for column in columns)

    def run(self, code: Emitter) -> None:
        template, accumulation = self.template, self.template.accumulation
        assert accumulation is not None
        cells, width = self._cells(code, {}), len(accumulation.combiners)
        inits = [value for cell in cells for value in cell.compute(code, template.loops[0].inits)]
        panels = [store.panel for store in self.stores]
        if self.tiling.z > 1:
            inits = accumulation.partial_starts(code, "z", inits)
        sums = self.chunks.run(code, panels, inits, self._consume)
        if self.tiling.z > 1:
            sums = accumulation.totals(code, sums, reduce_along_z)
        for number, cell in enumerate(self._cells(code, {})):
            template.finish(code, cell, sums[number * width :][:width])

    def _consume(self, code: Emitter, chunk: Size, sums: Sequence[Value]) -> Sequence[Value]:
        loop, chunks, z = self.template.loops[-1], self.chunks, self.tiling.z
        first = chunk * chunks.steps

        def take(code: Emitter, turn: Size, sums: Sequence[Value]) -> list[Value]:
            step, before, after = turn * z + code.thread("z"), iter(sums), []
            for cell in self._cells(code, chunks.at(code, first + step), step):
                cell.own.update({value: next(before) for value in loop.carried})
                after += cell.compute(code, loop.body.terminator.operands)
            return after

        if chunks.are_whole and chunks.steps % z == 0:
            return code.repeat((0, chunks.steps // z), sums, take)
        length = chunks.steps if chunks.are_whole else minimum(chunks.steps, chunks.total - first)
        turns, *_ = code.split(length + z - 1 - code.thread("z"), [1, z])
        return code.repeat((0, turns), sums, take)


class _Store:
    """A panel's place in shared memory, as quads: a vector, or four scalars."""

    def __init__(self, code: Emitter, chunks: Chunks, axis: str, values: Sequence[Value]) -> None:
        template, self._steps = chunks.template, chunks.steps
        self.panel = Panel(axis, values, lies_along_steps(template, values), self._put)
        scalars = [value for value in values if not isinstance(value.type, VectorType)]
        self._quads = [[value] for value in values if isinstance(value.type, VectorType)]
        scalars += scalars[-1:] * (-len(scalars) % LANES)
        self._quads += [scalars[start : start + LANES] for start in range(0, len(scalars), LANES)]
        self._element = F32 if all(element_type(v.type) is F32 for v in values) else I32
        # The padding spreads the steps of a cell over the banks.
        self._pitch = template.rows if axis == "y" else template.columns
        self._pitch += max(_BANKS // self._steps, 1) % _BANKS * self.panel.by_steps
        length = len(self._quads) * self._steps * self._pitch
        self._array = code.shared_array(length, VectorType((LANES,), self._element))

    def _index(self, number: int, cell: Size, step: Size) -> Size:
        return (number * self._steps + step) * self._pitch + cell

    def _put(
        self, code: Emitter, values: Sequence[Value], cell: Size, step: Size, _: Value | None
    ) -> None:
        copies = dict(zip(self.panel.values, values, strict=True))
        for number, quad in enumerate(self._quads):
            parts = [_bitcast(code, copies[value], self._element) for value in quad]
            packed = parts[0] if len(parts) == 1 else code.pack(parts)
            code.store(packed, self._array, self._index(number, cell, step))

    def read(self, code: Emitter, cell: Size, step: Size) -> Copies:
        found = {}
        for number, values in enumerate(self._quads):
            quad = code.load(self._array, self._index(number, cell, step))
            for lane, value in enumerate(values):
                part = quad if len(values) == 1 else code.lane(quad, lane)
                found[value] = _bitcast(code, part, element_type(value.type))
        return found


def _bitcast(code: Emitter, value: Value, element: Type) -> Value:
    type = with_element(value.type, element)
    return value if type is value.type else code.emit(arith.BitcastOp(value, type=type))
