"""Fetching a product's operands once for a whole workgroup, through shared memory.

Threads that differ only along x need the same rows of one operand, and threads that differ only
along y the same columns of the other. So the loop is cut into chunks. For each, the threads
divide among themselves the work of fetching every (thread, step) pair's operands, with whatever
indexing and padding that takes, and then all read them from shared memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from variform.dialects import gpu, scf, vector
from variform.dialects.sizes import size_of
from variform.ir.core import Operation, Value
from variform.ir.expressions import Expr, Size, ceildiv, minimum
from variform.ir.types import F32, VectorType
from variform.transforms.gpu.dependence import LOADED, OPAQUE, origins_of
from variform.transforms.gpu.emitter import Emitter

# The widest vector that SPIR-V has.
LANES = 4
QUAD = VectorType((LANES,), F32)
_STEP = "step"


def fetched_operands(loop: scf.ForOp) -> dict[str, list[Value]]:
    """The values that the loop loads for many threads alike, by the axis that they vary along."""
    kernel = Emitter.before(loop).kernel
    marked: dict[Value, object] = {op.result: op.axis for op in kernel.find_all(gpu.ThreadIdOp)}
    for outer in loop.ancestors():
        if isinstance(outer, scf.ForOp | scf.ForallOp):
            marked[outer.body.arguments[0]] = _STEP if outer is loop else outer
    origins = origins_of(kernel, marked)

    def axis_of(op: Operation) -> str | None:
        found = origins[op.results[0]] if op.results else {OPAQUE}
        if OPAQUE in found or "z" in found or found >= {"x", "y"}:
            return None
        return None if isinstance(op, vector.BroadcastOp) else "x" if "x" in found else "y"

    operands: dict[str, list[Value]] = {"y": [], "x": []}
    x, y, _ = gpu.block_size(kernel)
    for op in loop.body:
        axis = axis_of(op)
        if axis is None or (y if axis == "x" else x) == 1:
            continue
        value = op.results[0]
        is_needed = any(axis_of(user) is None for user in value.users)
        if is_needed and value.type in (F32, QUAD) and origins[value] >= {LOADED, _STEP}:
            operands[axis].append(value)
    return operands


@dataclass(frozen=True)
class Panel:
    """What the threads along one axis need for a chunk, as quads: one vector, or four scalars.

    `put(code, quad, number, thread, step)` stores a thread's quad for a step in shared memory.
    """

    axis: str
    quads: Sequence[Sequence[Value]]
    put: Callable[[Emitter, Value, int, Size, Size], None]


class _Fetch:
    """One (thread, step) pair of a panel for each thread, where there are that many."""

    def __init__(
        self, code: Emitter, loop: scf.ForOp, panel: Panel, steps: int, item: Size
    ) -> None:
        self.loop, self.panel, self.steps = loop, panel, steps
        threads = gpu.block_size(code.kernel)[gpu.AXES.index(panel.axis)]
        self.is_mine = (item, threads * steps)
        # Neighbours read neighbouring memory: the columns of one operand, the steps of the other.
        if panel.axis == "x":
            self.step, thread = code.split(item, [steps, threads])
        else:
            thread, self.step = code.split(item, [threads, steps])
        self.thread = thread
        self.ops = _slice([value for quad in panel.quads for value in quad])
        # A thread without a pair still runs the loads that lie ahead of the loop.
        stand_in = (
            code.index(minimum(Expr.of(code.index(thread)), threads - 1)) if threads > 1 else None
        )
        self.copies: dict[Value, Value] = {}
        for op in self.ops:
            if isinstance(op, gpu.ThreadIdOp):
                assert stand_in is not None
                self.copies[op.result] = stand_in
            elif not loop.contains(op) and any(value in self.copies for value in op.operands):
                code.insert(op.clone(self.copies))

    def load(self, code: Emitter, chunk: Size) -> Sequence[Value]:
        """Steps past the loop's end give zeros."""
        step = chunk * self.steps + self.step

        def fetch(code: Emitter) -> list[Value]:
            copies = self.copies | {self.loop.induction_variable: code.index(step)}
            for op in filter(self.loop.contains, self.ops):
                code.insert(op.clone(copies))
            parts = [[copies.get(value, value) for value in quad] for quad in self.panel.quads]
            return [quad[0] if len(quad) == 1 else code.pack(quad) for quad in parts]

        exists = code.below(self.is_mine, (step, size_of(self.loop.upper_bound)))
        return code.when(exists, fetch, lambda c: [c.splat(0, QUAD)] * len(self.panel.quads))

    def store(self, code: Emitter, quads: Sequence[Value]) -> None:
        def put(code: Emitter) -> None:
            for number, quad in enumerate(quads):
                self.panel.put(code, quad, number, self.thread, self.step)

        code.when(code.below(self.is_mine), put)


def _slice(values: Sequence[Value]) -> list[Operation]:
    """The ops that some values are computed by, each after those that it needs."""
    needed: set[Operation] = set()
    pending = list(values)
    while pending:
        op = pending.pop().producer
        if op is not None and op not in needed:
            needed.add(op)
            pending += op.operands
    return [op for op in Emitter.before(next(iter(needed))).kernel.walk() if op in needed]


Consume = Callable[[Emitter, Size, Sequence[Value]], Sequence[Value]]


def run_in_chunks(
    loop: scf.ForOp, panels: Sequence[Panel], steps: int, inits: Sequence[Value], consume: Consume
) -> Sequence[Value]:
    """Emits, before a loop, one that stages a chunk of its steps and calls `consume` on it.

    The next chunk's loads are issued before that, so that their latency is hidden behind it.
    """
    code = Emitter.before(loop)
    sizes, number = gpu.block_size(code.kernel), code.thread_number()
    threads, fetches, taken = math.prod(sizes), [], 0
    for panel in panels:
        items = sizes[gpu.AXES.index(panel.axis)] * steps
        # Where both panels fit in one round, different threads take each.
        first = -taken if taken + items <= threads else 0
        starts = range(first, items, threads)
        fetches += [_Fetch(code, loop, panel, steps, number + start) for start in starts]
        taken += items

    def load(code: Emitter, chunk: Size) -> list[Value]:
        return [quad for fetch in fetches for quad in fetch.load(code, chunk)]

    def run_chunk(code: Emitter, chunk: Size, carried: Sequence[Value]) -> list[Value]:
        loaded = iter(carried[len(inits) :])
        for fetch in fetches:
            fetch.store(code, [next(loaded) for _ in fetch.panel.quads])
        code.barrier()
        following = load(code, chunk + 1)
        results = consume(code, chunk, carried[: len(inits)])
        code.barrier()
        return [*results, *following]

    chunks = ceildiv(size_of(loop.upper_bound), steps)
    return code.repeat((0, chunks), [*inits, *load(code, 0)], run_chunk)[: len(inits)]


def counts_from_zero(loop: scf.ForOp) -> bool:
    return (size_of(loop.lower_bound), size_of(loop.step)) == (0, 1)


def stage_operands(loop: scf.ForOp, steps: int) -> scf.ForOp:
    """Gives the loop that now does the arithmetic: `loop` itself, if it has nothing to share."""
    operands = fetched_operands(loop) if counts_from_zero(loop) else {}
    code, count = Emitter.before(loop), size_of(loop.upper_bound)
    steps = min(steps, count) if isinstance(count, int) else steps
    tiles = [_Tile(code, axis, values, steps) for axis, values in operands.items() if values]
    if not tiles:
        return loop
    made: list[scf.ForOp] = []

    def consume(code: Emitter, chunk: Size, carried: Sequence[Value]) -> Sequence[Value]:
        def step(code: Emitter, step: Size, carried: Sequence[Value]) -> list[Value]:
            copies: dict[Value, Value] = dict(zip(loop.carried, carried, strict=True))
            copies[loop.induction_variable] = code.index(chunk * steps + step)
            for tile in tiles:
                copies |= tile.read(code, step)
            for op in loop.body.without_terminator():
                if not op.results or op.results[0] not in copies:
                    code.insert(op.clone(copies))
            return [copies.get(value, value) for value in loop.body.terminator.operands]

        length = steps if count % steps == 0 else minimum(steps, count - chunk * steps)
        results = code.repeat((0, length), carried, step)
        assert isinstance(results[0].producer, scf.ForOp)
        made.append(results[0].producer)
        return results

    results = run_in_chunks(loop, [tile.panel for tile in tiles], steps, loop.inits, consume)
    loop.replace_with(*results)
    return made[0]


class _Tile:
    """A panel's place in shared memory. Neighbouring threads read neighbouring quads."""

    def __init__(self, code: Emitter, axis: str, values: Sequence[Value], steps: int) -> None:
        scalars = [value for value in values if value.type is F32]
        scalars += scalars[-1:] * (-len(scalars) % LANES)
        quads = [[value] for value in values if value.type is QUAD]
        quads += [scalars[start : start + LANES] for start in range(0, len(scalars), LANES)]
        self.panel = Panel(axis, quads, self._put)
        # An odd pitch spreads one thread's steps over the banks.
        self._pitch = gpu.block_size(code.kernel)[gpu.AXES.index(axis)] | (axis == "y")
        self._steps = steps
        self._array = code.shared_array(len(quads) * steps * self._pitch, QUAD)

    def _index(self, number: int, thread: Size, step: Size) -> Size:
        return (number * self._steps + step) * self._pitch + thread

    def _put(self, code: Emitter, quad: Value, number: int, thread: Size, step: Size) -> None:
        code.store(quad, self._array, self._index(number, thread, step))

    def read(self, code: Emitter, step: Size) -> dict[Value, Value]:
        found, thread = {}, code.thread(self.panel.axis)
        for number, values in enumerate(self.panel.quads):
            quad = code.load(self._array, self._index(number, thread, step))
            for lane, value in enumerate(values):
                found[value] = quad if len(values) == 1 else code.lane(quad, lane)
        return found
