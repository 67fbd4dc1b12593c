"""Running a product on a GPU's matrix units, which multiply f16 and add in f32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from variform.dialects import arith, gpu, scf, vector
from variform.dialects.math import FmaOp
from variform.ir.core import Value
from variform.ir.expressions import Expr, Size
from variform.ir.types import F16, F32
from variform.transforms.gpu.dependence import has_effects
from variform.transforms.gpu.emitter import Emitter
from variform.transforms.gpu.staging import (
    LANES,
    QUAD,
    Panel,
    counts_from_zero,
    fetched_operands,
    run_in_chunks,
)

_HALF_QUAD = QUAD.with_element(F16)
# In quads. It keeps rows 16-byte aligned, and shifts each by a few banks.
_PADDING = 2


class MatrixUnit(NamedTuple):
    """The shape of the product that one subgroup does at once."""

    rows: int
    columns: int
    depth: int
    subgroup_size: int


class _OuterProducts(NamedTuple):
    """A loop body that adds, to accumulator (i, j), `rows[i][k] * columns[j][k]` for four k."""

    rows: list[tuple[Value, ...]]
    columns: list[tuple[Value, ...]]
    places: list[tuple[int, int]]

    @staticmethod
    def of(loop: scf.ForOp) -> _OuterProducts | None:
        fetched = fetched_operands(loop)
        found = _OuterProducts([], [], [])
        for accumulator, value in zip(loop.carried, loop.body.terminator.operands, strict=True):
            terms = []
            while isinstance(op := value.producer, FmaOp):
                row, column = (op.b, op.a) if op.a in fetched["x"] else (op.a, op.b)
                is_spread = isinstance(row.producer, vector.BroadcastOp)
                if not is_spread or column not in fetched["x"] or column.type is not QUAD:
                    return None
                assert row.producer is not None
                terms.append((row.producer.operands[0], column))
                value = op.c
            if value is not accumulator or len(terms) != LANES:
                return None
            rows, columns = zip(*reversed(terms), strict=True)
            if not set(rows) <= set(fetched["y"]):
                return None
            found.places.append((_position(found.rows, rows), _position(found.columns, columns)))
        return found


def _position(seen: list[tuple[Value, ...]], item: tuple[Value, ...]) -> int:
    if item not in seen:
        seen.append(item)
    return seen.index(item)


def multiply_on_units(loops: Sequence[scf.ForOp], unit: MatrixUnit, steps: int) -> bool:
    """Rewrites nested loops that pass their accumulators straight on, if they are a product
    whose tile the unit divides. Says whether they were. The operands are rounded to f16."""
    products = _OuterProducts.of(loops[-1]) if counts_from_zero(loops[-1]) else None
    if products is None or has_effects(loops[0]):
        return False
    x, y, z = gpu.block_size(Emitter.before(loops[0]).kernel)
    rows, columns = y * len(products.rows), x * len(products.columns) * LANES
    if z > 1 or rows % unit.rows or columns % unit.columns or steps * LANES % unit.depth:
        return False
    subgroups, spare_threads = divmod(x * y, unit.subgroup_size)
    grid = _subgroup_grid(rows // unit.rows, columns // unit.columns, subgroups)
    if spare_threads or grid is None:
        return False
    _MatrixUnitProduct(loops[0], products, unit, steps, (rows, columns), grid).replace(loops)
    return True


def _subgroup_grid(rows: int, columns: int, subgroups: int) -> tuple[int, int] | None:
    """The arrangement in which each subgroup loads the fewest matrices."""
    grids = [(n, subgroups // n) for n in range(1, subgroups + 1) if subgroups % n == 0]
    fitting = [grid for grid in grids if rows % grid[0] == 0 and columns % grid[1] == 0]
    return min(fitting, key=lambda grid: rows // grid[0] + columns // grid[1], default=None)


class _MatrixUnitProduct:
    """The operands and the result are row-major in shared memory. Positions there count quads."""

    def __init__(
        self,
        outermost: scf.ForOp,
        products: _OuterProducts,
        unit: MatrixUnit,
        steps: int,
        shape: tuple[int, int],
        grid: tuple[int, int],
    ) -> None:
        self.products, self.unit, self.steps = products, unit, steps
        self.code = code = Emitter.before(outermost)
        self.x, self.y, _ = gpu.block_size(code.kernel)
        rows, columns = shape
        self.lhs_pitch, self.rhs_pitch = steps + _PADDING, columns // LANES + _PADDING
        self.result_pitch = columns // LANES
        self.lhs = code.shared_array(rows * self.lhs_pitch, _HALF_QUAD)
        self.rhs = code.shared_array(steps * LANES * self.rhs_pitch, _HALF_QUAD)
        self.result = code.shared_array(rows * self.result_pitch, QUAD)
        down, across = code.split(Expr.of(code.emit(gpu.SubgroupIdOp())), grid)
        height, width = rows // grid[0], columns // grid[1]
        self.rows = [down * height + row for row in range(0, height, unit.rows)]
        self.quads = [(across * width + at) // LANES for at in range(0, width, unit.columns)]

    def replace(self, loops: Sequence[scf.ForOp]) -> None:
        code, unit = self.code, self.unit
        type = gpu.MatrixType(unit.rows, unit.columns, F32, "COp")
        zero = code.emit(gpu.MatrixSplatOp(code.splat(0, F32), type=type))
        sums = self._accumulate(loops, [zero] * (len(self.rows) * len(self.quads)))

        outermost = loops[0]
        code = Emitter.after(outermost)
        corners = [row * self.result_pitch + quad for row in self.rows for quad in self.quads]
        for matrix, corner in zip(sums, corners, strict=True):
            code.insert(
                gpu.MatrixStoreOp(matrix, self.result, code.index(corner), self.result_pitch)
            )
        code.barrier()
        x, y = code.thread("x"), code.thread("y")
        old = zip(outermost.results, outermost.inits, self.products.places, strict=False)
        for result, init, (i, j) in old:
            mine = code.load(self.result, (i * self.y + y) * self.result_pitch + j * self.x + x)
            result.replace_uses(code.emit(arith.AddFOp(init, mine)))
        outermost.erase()

    def _accumulate(self, loops: Sequence[scf.ForOp], sums: Sequence[Value]) -> Sequence[Value]:
        """Emits, before the first loop, a copy of the nest that carries matrices."""
        loop, *inner = loops
        if not inner:
            lhs = Panel("y", self.products.rows, self._put_lhs)
            by_step = [[value] for column in self.products.columns for value in column]
            rhs = Panel("x", by_step, self._put_rhs)
            return run_in_chunks(loop, [lhs, rhs], self.steps, sums, self._multiply)
        bounds = loop.lower_bound, loop.upper_bound, loop.step
        new = Emitter.before(loop).insert(scf.ForOp.build(*bounds, sums))
        loop.induction_variable.replace_uses(new.induction_variable)
        new.body.extend(loop.body.without_terminator())
        end = new.body.insert(scf.YieldOp())
        end.values = self._accumulate(inner, new.carried)
        loop.body.terminator.erase()
        inner[0].erase()
        return new.results

    def _put_lhs(self, code: Emitter, quad: Value, row: int, thread: Size, step: Size) -> None:
        halves = code.emit(arith.TruncFOp(quad, type=_HALF_QUAD))
        code.store(halves, self.lhs, (row * self.y + thread) * self.lhs_pitch + step)

    def _put_rhs(self, code: Emitter, quad: Value, number: int, thread: Size, step: Size) -> None:
        column, depth = divmod(number, LANES)
        halves = code.emit(arith.TruncFOp(quad, type=_HALF_QUAD))
        code.store(
            halves, self.rhs, (step * LANES + depth) * self.rhs_pitch + column * self.x + thread
        )

    def _multiply(self, code: Emitter, chunk: Size, sums: Sequence[Value]) -> Sequence[Value]:
        unit = self.unit
        lhs_type = gpu.MatrixType(unit.rows, unit.depth, F16, "AOp")
        rhs_type = gpu.MatrixType(unit.depth, unit.columns, F16, "BOp")

        def load(array: Value, row: Size, pitch: int, quad: Size, type: gpu.MatrixType) -> Value:
            return code.emit(
                gpu.MatrixLoadOp(array, code.index(row * pitch + quad), pitch, type=type)
            )

        for depth in range(0, self.steps * LANES, unit.depth):
            lhs = [load(self.lhs, at, self.lhs_pitch, depth // LANES, lhs_type) for at in self.rows]
            rhs = [load(self.rhs, depth, self.rhs_pitch, at, rhs_type) for at in self.quads]
            pairs = zip(((a, b) for a in lhs for b in rhs), sums, strict=True)
            sums = [code.emit(gpu.MatrixProductOp(a, b, c)) for (a, b), c in pairs]
        return sums
