"""Running a product on a GPU's matrix units, which take f16 into f32, or bytes into i32."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from variform.dialects import arith, gpu, nn, vector
from variform.dialects.math import FmaOp
from variform.ir.core import Value
from variform.ir.expressions import Expr, Size
from variform.ir.interning import Type
from variform.ir.types import F16, F32, I8, I32, VectorType, byte_width, element_type
from variform.transforms.gpu.cells import Template
from variform.transforms.gpu.emitter import Emitter
from variform.transforms.gpu.staging import (
    LANES,
    QUAD,
    WORD_QUAD,
    Chunks,
    Panel,
    fetched_operands,
    lies_along_steps,
)

# The size of an element of the operands' arrays.
_PIECE_BYTES = 8
# It keeps the rows of an operand aligned, and shifts each by a few banks.
_PADDING_BYTES = 16
_SHARED_BYTES = 32768
# Makers' units multiply only bytes of one sign, so 128 is taken from each unsigned one.
_SIGN_BITS, _SHIFT = -0x7F7F_7F80, -128


class MatrixUnit(NamedTuple):
    """The shape of the product that one subgroup does at once, and whether it is of bytes."""

    rows: int
    columns: int
    depth: int
    subgroup_size: int
    of_bytes: bool = False

    @property
    def step_depth(self) -> int:
        """The terms in a step, which is four halves or four words."""
        return 4 * LANES if self.of_bytes else LANES

    @property
    def step_bytes(self) -> int:
        return 4 * LANES if self.of_bytes else 2 * LANES

    def operand_bytes(self, rows: int, columns: int, steps: int) -> int:
        return (rows + columns) * (steps * self.step_bytes + _PADDING_BYTES)

    def subgroup_grid(self, rows: int, columns: int, threads: int) -> tuple[int, int] | None:
        """How subgroups divide a tile so that each loads the fewest matrices, if they can."""
        count, spare = divmod(threads, self.subgroup_size)
        grids = [
            (down, count // down)
            for down in range(1, count + 1)
            if not (spare or count % down or rows % (down * self.rows))
            if not columns % (count // down * self.columns)
        ]
        return min(grids, key=lambda grid: rows // grid[0] + columns // grid[1], default=None)


def multiply_on_units(code: Emitter, template: Template, unit: MatrixUnit, steps: int) -> bool:
    """Emits a workgroup's code, if it is a product whose tile the unit divides, and says whether
    it is. Floats are rounded to f16."""
    x, y, z = gpu.block_size(code.kernel)
    factors = _factors(template, unit)
    grid = unit.subgroup_grid(template.rows, template.columns * LANES, x * y)
    if factors is None or grid is None or z > 1 or steps * unit.step_depth % unit.depth:
        return False
    _Product(code, template, unit, steps, grid).run(code, *factors)
    return True


def _factors(template: Template, unit: MatrixUnit) -> tuple[list[Value], list[Value]] | None:
    """A step's four scalars and four vectors, if it only adds their products to the sum."""
    loop, fetched = template.loops[-1], fetched_operands(template)
    rows: list[Value] = []
    columns: list[Value] = []
    value, *others = loop.body.terminator.operands
    kind, quad = (nn.DotBytesOp, WORD_QUAD) if unit.of_bytes else (FmaOp, QUAD)
    while isinstance(op := value.producer, kind):
        row, column, value = op.operands
        if row in fetched["x"] and not unit.of_bytes:
            row, column = column, row
        if not isinstance(row.producer, vector.BroadcastOp) or column.type is not quad:
            return None
        rows.insert(0, row.producer.source)
        columns.insert(0, column)
    are_fetched = set(rows) <= set(fetched["y"]) and set(columns) <= set(fetched["x"])
    is_product = not others and value is loop.carried[0] and len(rows) == LANES and are_fetched
    return (list(map(_unwidened, rows)), list(map(_unwidened, columns))) if is_product else None


def _unwidened(value: Value) -> Value:
    op = value.producer
    is_half = isinstance(op, arith.ExtFOp) and element_type(op.operand.type) is F16
    return op.operands[0] if op and is_half else value


def _or_zeros(code: Emitter, terms: Sequence[Value], exists: Value | None) -> Sequence[Value]:
    """A step past the end must add nothing."""
    if exists is None:
        return terms
    return [code.emit(arith.SelectOp(exists, term, code.splat(0, term.type))) for term in terms]


class _Product:
    """In shared memory, both operands lie along the reduction."""

    def __init__(
        self, code: Emitter, template: Template, unit: MatrixUnit, steps: int, grid: tuple[int, int]
    ) -> None:
        self.template, self.unit, self.grid = template, unit, grid
        self.chunks = Chunks(code, template, steps)
        self.factor: Type = I8 if unit.of_bytes else F16
        self.sum: Type = I32 if unit.of_bytes else F32
        self.piece = VectorType((2,), I32) if unit.of_bytes else VectorType((LANES,), F16)
        self.pitch = (steps * unit.step_bytes + _PADDING_BYTES) // _PIECE_BYTES
        rows, columns = template.rows, template.columns * LANES
        self.lhs = code.shared_array(rows * self.pitch, self.piece)
        self.rhs = code.shared_array(columns * self.pitch, self.piece)
        self.room = _SHARED_BYTES - unit.operand_bytes(rows, columns, steps)
        self.subgroup = Expr.of(code.emit(gpu.SubgroupIdOp()))
        self.height, self.width = rows // grid[0], columns // grid[1]
        down, across = code.split(self.subgroup, grid)
        self.rows = [down * self.height + n for n in range(0, self.height, unit.rows)]
        self.columns = [across * self.width + n for n in range(0, self.width, unit.columns)]

    def run(self, code: Emitter, rows: Sequence[Value], columns: Sequence[Value]) -> None:
        unit, across = self.unit, len(self.columns)
        zero = self._splat(code, 0, gpu.MatrixType(unit.rows, unit.columns, self.sum, "COp"))
        panels = [
            Panel("y", rows, lies_along_steps(self.template, rows), self._put_row),
            Panel("x", columns, True, self._put_columns),
        ]
        # For bytes, a last row of matrices sums what the shift takes away.
        count = len(self.rows) * across
        inits = [zero] * (count + across * unit.of_bytes)
        sums = self.chunks.run(code, panels, inits, self._multiply)
        if unit.of_bytes:
            pairs = zip(sums[:count], list(sums[count:]) * len(self.rows), strict=True)
            sums = [code.emit(gpu.MatrixDifferenceOp(*pair)) for pair in pairs]
        self._finish(code, sums)

    def _splat(self, code: Emitter, number: int, type: gpu.MatrixType) -> Value:
        return code.emit(gpu.MatrixSplatOp(code.splat(number, type.element), type=type))

    def _store(
        self, code: Emitter, terms: Sequence[Value], array: Value, line: Size, step: Size
    ) -> None:
        lanes = self.piece.element_count
        for number in range(LANES // lanes):
            piece = code.pack(terms[number * lanes :][:lanes])
            if piece.type is not self.piece:
                piece = code.emit(arith.TruncFOp(piece, type=self.piece))
            code.store(piece, array, line * self.pitch + step * (LANES // lanes) + number)

    def _put_row(
        self, code: Emitter, values: Sequence[Value], row: Size, step: Size, exists: Value | None
    ) -> None:
        terms = _or_zeros(code, values, exists)
        if self.unit.of_bytes:
            terms = [code.emit(arith.XOrIOp(word, code.splat(_SIGN_BITS, I32))) for word in terms]
        self._store(code, terms, self.lhs, row, step)

    def _put_columns(
        self, code: Emitter, values: Sequence[Value], cell: Size, step: Size, exists: Value | None
    ) -> None:
        for lane in range(LANES):
            terms = _or_zeros(code, [code.lane(value, lane) for value in values], exists)
            self._store(code, terms, self.rhs, cell * LANES + lane, step)

    def _multiply(self, code: Emitter, chunk: Size, sums: Sequence[Value]) -> Sequence[Value]:
        unit = self.unit
        lhs_type = gpu.MatrixType(unit.rows, unit.depth, self.factor, "AOp")
        rhs_type = gpu.MatrixType(unit.depth, unit.columns, self.factor, "BOp")

        def load(array: Value, line: Size, piece: int, type: gpu.MatrixType) -> Value:
            index, is_rhs = code.index(line * self.pitch + piece), type is rhs_type
            return code.emit(
                gpu.MatrixLoadOp(array, index, self.pitch, transpose=is_rhs, type=type)
            )

        terms = _PIECE_BYTES // byte_width(self.factor)
        for piece in range(0, self.chunks.steps * unit.step_depth // terms, unit.depth // terms):
            rhs = [load(self.rhs, column, piece, rhs_type) for column in self.columns]
            before, after = iter(sums), []
            for row in [*self.rows, *[None] * unit.of_bytes]:
                if row is None:
                    lhs = self._splat(code, _SHIFT, lhs_type)
                else:
                    lhs = load(self.lhs, row, piece, lhs_type)
                after += [code.emit(gpu.MatrixProductOp(lhs, b, next(before))) for b in rhs]
            sums = after
        return sums

    def _finish(self, code: Emitter, sums: Sequence[Value]) -> None:
        """Results reach their cells through shared memory, a few of each subgroup's at a time."""
        unit, across, subgroups = self.unit, len(self.columns), math.prod(self.grid)
        fitting = self.room // (subgroups * unit.rows * unit.columns * 4)
        together = max(n for n in range(1, across + 1) if across % n == 0 and n <= max(fitting, 1))
        pitch, threads = together * unit.columns // LANES, subgroups * unit.subgroup_size
        length = subgroups * unit.rows * pitch
        results = code.shared_array(length, VectorType((LANES,), self.sum))

        def store(first: int, code: Emitter) -> None:
            for number, matrix in enumerate(sums[first : first + together]):
                corner = self.subgroup * unit.rows * pitch + number * unit.columns // LANES
                code.insert(gpu.MatrixStoreOp(matrix, results, code.index(corner), pitch))

        def take(code: Emitter, turn: Size, place: Size) -> None:
            down, over, row, column = code.split(place, [*self.grid, unit.rows, pitch])
            band, part = code.split(turn, [len(self.rows), across // together])
            x = over * (self.width // LANES) + part * pitch + column
            cell = self.template.cell(code, x, down * self.height + band * unit.rows + row)
            (start,) = cell.compute(code, self.template.loops[0].inits)
            add = arith.AddIOp if unit.of_bytes else arith.AddFOp
            self.template.finish(code, cell, [code.emit(add(start, code.load(results, place)))])

        def pass_on(code: Emitter, turn: Size, _: Sequence[Value]) -> list[Value]:
            def take_round(code: Emitter, number: Size, _: Sequence[Value]) -> list[Value]:
                take(code, turn, code.thread_number() + number * threads)
                return []

            for first in range(0, len(sums), together):
                code.when(code.below((turn - first // together, 1)), partial(store, first))
            code.barrier()
            code.repeat((0, length // threads), [], take_round)
            code.barrier()
            return []

        code.repeat((0, len(sums) // together), [], pass_on)
