"""Fetching a product's operands once for a whole workgroup, through shared memory.

The cells of a row need the same values of one operand, and those of a column the same values of
the other. So the reduction, however many loops it has, is cut into chunks of steps. For each, the
threads divide the (row, step) and (column, step) pairs among themselves.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from variform.dialects import gpu, vector
from variform.dialects.sizes import size_of
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size, ceildiv, minimum, product, terms_of
from variform.ir.traits import ReadOnly
from variform.ir.types import F32, I32, VectorType
from variform.transforms.gpu.cells import STEP, Cell, Copies, Template
from variform.transforms.gpu.dependence import LOADED, OPAQUE
from variform.transforms.gpu.emitter import Emitter

# The widest vector that SPIR-V has.
LANES = 4
QUAD, WORD_QUAD = VectorType((LANES,), F32), VectorType((LANES,), I32)
# Loads that are at most this many elements apart share a line of the cache.
_NEAR = 16


def fetched_operands(template: Template) -> dict[str, list[Value]]:
    """The values that the reduction loads for many cells alike, by the axis that they vary on."""

    def axis_of(op: Operation) -> str | None:
        found = template.origins[op.results[0]] if op.results else {OPAQUE}
        if OPAQUE in found or "z" in found or found >= {"x", "y"}:
            return None
        return None if isinstance(op, vector.BroadcastOp) else "x" if "x" in found else "y"

    operands: dict[str, list[Value]] = {"y": [], "x": []}
    for op in (op for loop in template.loops for op in loop.body):
        if (axis := axis_of(op)) is None:
            continue
        value = op.results[0]
        is_needed = any(axis_of(user) is None for user in value.users)
        is_fetched = template.origins[value] >= {LOADED, STEP}
        if is_needed and is_fetched and value.type in (F32, I32, QUAD, WORD_QUAD):
            operands[axis].append(value)
    return operands


def lies_along_steps(template: Template, values: Sequence[Value]) -> bool:
    """Whether the next step's values are near in memory."""
    step = template.loops[-1].induction_variable
    loads = [op for op in template.needed(values, {}) if isinstance(op, ReadOnly)]
    strides = [terms_of(size_of(load.operands[1])).get((step,), 0) for load in loads]
    return any(0 < abs(stride) <= _NEAR for stride in strides)


class Panel(NamedTuple):
    """The `values` of each row (axis "y") or column ("x") of cells. Neighbouring threads take
    neighbouring steps if `by_steps`. `put(code, values, cell, step, exists)` stores them."""

    axis: str
    values: Sequence[Value]
    by_steps: bool
    put: Callable[[Emitter, Sequence[Value], Size, Size, Value | None], None]


class Chunks:
    """The steps of a template's loops, numbered straight through."""

    def __init__(self, code: Emitter, template: Template, steps: int) -> None:
        self.template, self.steps = template, steps
        bounds = [loop.upper_bound for loop in template.loops]
        self._counts = list(map(size_of, template.cell(code, 0, 0).compute(code, bounds)))
        self.total = product(self._counts)
        self.are_whole = self.total % steps == 0

    def at(self, code: Emitter, step: Size) -> Copies:
        pairs = zip(self.template.loops, code.split(step, self._counts), strict=True)
        return {loop.induction_variable: code.index(digit) for loop, digit in pairs}

    def run(
        self,
        code: Emitter,
        panels: Sequence[Panel],
        inits: Sequence[Value],
        consume: Callable[[Emitter, Size, Sequence[Value]], Sequence[Value]],
    ) -> Sequence[Value]:
        """Emits a loop that stages a chunk and calls `consume` on it.

        The next chunk's loads are issued before that and not touched until after, which hides
        their latency.
        """
        threads, number = math.prod(gpu.block_size(code.kernel)), code.thread_number()
        fetches, taken = [], 0
        for panel in panels:
            cells = self.template.rows if panel.axis == "y" else self.template.columns
            items = cells * self.steps
            # Where both panels fit in one round, different threads take each.
            first = -taken if taken + items <= threads else 0
            for start in range(first, items, threads):
                is_full = 0 <= start <= items - threads
                fetches.append(_Fetch(code, self, panel, cells, number + start, is_full))
            taken += items

        chunks = ceildiv(self.total, self.steps)

        def load(chunk: Size, code: Emitter) -> list[Value]:
            return [value for fetch in fetches for value in fetch.load(code, chunk)]

        def store(chunk: Size, loaded: Sequence[Value], code: Emitter) -> None:
            rest = iter(loaded)
            for fetch in fetches:
                fetch.store(code, chunk, [next(rest) for _ in fetch.loads])

        def run_chunk(code: Emitter, chunk: Size, sums: Sequence[Value]) -> Sequence[Value]:
            code.barrier()
            # The branch also keeps a driver from moving the loads down to where they are used.
            is_followed = code.below((chunk + 1, chunks))
            zeros = [code.splat(0, value.type) for fetch in fetches for value in fetch.loads]
            following = code.when(is_followed, partial(load, chunk + 1), lambda _: zeros)
            sums = consume(code, chunk, sums)
            code.barrier()
            code.when(is_followed, partial(store, chunk + 1, following))
            return sums

        def run_all(code: Emitter) -> Sequence[Value]:
            store(0, load(0, code), code)
            return code.repeat((0, chunks), inits, run_chunk)

        if isinstance(self.total, int) and self.total:
            return run_all(code)
        return code.when(code.below((0, self.total)), run_all, lambda _: inits)


class _Fetch:
    """One (cell, step) pair of a panel for each thread; or for some, unless `is_full`."""

    def __init__(
        self, code: Emitter, chunks: Chunks, panel: Panel, cells: int, item: Size, is_full: bool
    ) -> None:
        self.chunks, self.panel, template = chunks, panel, chunks.template
        items = cells * chunks.steps
        self.is_mine = None if is_full else code.below((item, items))
        if not is_full:
            # A thread without a pair loads another's: behind a branch, it would wait for memory.
            item = code.split(item, [1, items])[1]
        if panel.by_steps:
            self.number, self.step = code.split(item, [cells, chunks.steps])
        else:
            self.step, self.number = code.split(item, [chunks.steps, cells])
        ops = template.needed(panel.values, {})
        stepping = [op for op in ops if STEP in template.origins[op.results[0]]]
        self.loads = [op.results[0] for op in stepping if isinstance(op, ReadOnly)]
        self.cell = template.cell(code, self.number, self.number)
        fixed = [op.results[0] for op in ops if not template.loops[0].contains(op)]
        self.cell.compute(code, fixed)

    def _at(self, code: Emitter, chunk: Size) -> Cell:
        """Steps past the end repeat the last, which needs no branch."""
        cell, step = self.cell.nested(), chunk * self.chunks.steps + self.step
        step = step if self.chunks.are_whole else minimum(step, self.chunks.total - 1)
        cell.own |= self.chunks.at(code, step)
        return cell

    def load(self, code: Emitter, chunk: Size) -> Sequence[Value]:
        return self._at(code, chunk).compute(code, self.loads)

    def store(self, code: Emitter, chunk: Size, loaded: Sequence[Value]) -> None:
        def put(code: Emitter) -> None:
            cell, chunks = self._at(code, chunk), self.chunks
            cell.own.update(zip(self.loads, loaded, strict=True))
            position = chunk * chunks.steps + self.step, chunks.total
            exists = None if chunks.are_whole else code.below(position)
            values = cell.compute(code, self.panel.values)
            self.panel.put(code, values, self.number, self.step, exists)

        if self.is_mine is None:
            put(code)
        else:
            code.when(self.is_mine, put)
