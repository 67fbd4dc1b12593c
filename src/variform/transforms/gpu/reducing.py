"""Sharing a reduction among threads, and combining their partial results."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import reduce

from variform.dialects import arith, gpu, nn, scf, tile, vector
from variform.dialects import math as math_ops
from variform.ir.core import Operation, Value
from variform.ir.expressions import Expr, Size
from variform.ir.interning import Type
from variform.ir.types import F32, I32, VectorType, element_type
from variform.transforms.gpu.dependence import has_effects
from variform.transforms.gpu.emitter import Emitter

Combiner = type[Operation]
# Gives the totals of partial results.
Reduce = Callable[[Emitter, Sequence[Value], Sequence[Combiner]], Sequence[Value]]
# Ops that add products to their last operand.
_ADDING: dict[Combiner, Combiner] = {math_ops.FmaOp: arith.AddFOp, nn.DotBytesOp: arith.AddIOp}


def share_iterations(loop: scf.ForOp, axis: str) -> None:
    """Deals a loop's iterations to the threads along an axis, in turn."""
    code = Emitter.before(loop)
    threads, step = gpu.block_size(code.kernel)[gpu.AXES.index(axis)], Expr.of(loop.step)
    loop.lower_bound = code.index(Expr.of(loop.lower_bound) + code.thread(axis) * step)
    loop.step = code.index(step * threads)


@dataclass(frozen=True)
class Accumulation:
    """Nested loops that do nothing but combine terms into `carried` values, in any order."""

    loops: Sequence[scf.ForOp]
    combiners: Sequence[Combiner]

    @staticmethod
    def of(loop: scf.ForOp) -> Accumulation | None:
        if not loop.inits or has_effects(loop, tile.FailOp):
            return None
        loops = [loop]
        while (inner := _loop_passed_to(loops[-1])) is not None:
            loops.append(inner)
        updated = zip(loops[-1].carried, loops[-1].body.terminator.operands, strict=True)
        combiners = [_combiner_between(before, after) for before, after in updated]
        if None in combiners:
            return None
        return Accumulation(loops, [kind for kind in combiners if kind])

    def make_partial(self, axis: str, reduce: Reduce) -> None:
        """Readies the loops for the threads along an axis to take some iterations each."""
        outermost = self.loops[0]
        code = Emitter.before(outermost)
        outermost.inits = self.partial_starts(code, axis, outermost.inits)
        partial = outermost.results
        users = [set(result.users) for result in partial]
        totals = self.totals(Emitter.after(outermost), partial, reduce)
        for result, earlier, total in zip(partial, users, totals, strict=True):
            result.replace_uses(total, earlier.__contains__)

    def partial_starts(self, code: Emitter, axis: str, inits: Sequence[Value]) -> list[Value]:
        """Only the first thread keeps the `inits`. They may be those of several such nests."""
        is_first, starts = code.below((code.thread(axis), 1)), []
        for init, combiner in zip(inits, itertools.cycle(self.combiners)):
            neutral = code.splat(vector.neutral_value(combiner, element_type(init.type)), init.type)
            starts.append(code.emit(arith.SelectOp(is_first, init, neutral)))
        return starts

    def totals(self, code: Emitter, partial: Sequence[Value], reduce: Reduce) -> list[Value]:
        combiners = [*self.combiners] * (len(partial) // len(self.combiners))
        return _reduce_in_parts(code, partial, combiners, reduce)


def _reduce_in_parts(
    code: Emitter, values: Sequence[Value], combiners: Sequence[Combiner], reduce: Reduce
) -> list[Value]:
    """Shared memory may have to pack or emulate most types, which rules out vectors of them."""
    groups = [_parts_of(code, value) for value in values]
    kinds = [kind for kind, group in zip(combiners, groups, strict=True) for _ in group]
    totals = iter(reduce(code, [part for group in groups for part in group], kinds))
    parts = [[next(totals) for _ in group] for group in groups]
    return [
        group[0] if group[0].type is value.type else code.pack(group)
        for value, group in zip(values, parts, strict=True)
    ]


def _parts_of(code: Emitter, value: Value) -> list[Value]:
    if not isinstance(value.type, VectorType) or value.type.element in (F32, I32):
        return [value]
    return [code.lane(value, lane) for lane in range(value.type.element_count)]


def _loop_passed_to(loop: scf.ForOp) -> scf.ForOp | None:
    inner = loop.body.terminator.operands[0].producer
    if not isinstance(inner, scf.ForOp) or inner.results != loop.body.terminator.operands:
        return None
    used_once = all(sum(value.users.values()) == 1 for value in (*loop.carried, *inner.results))
    return inner if used_once and list(inner.inits) == loop.carried else None


def _combiner_between(value: Value, last: Value) -> Combiner | None:
    """The one kind of op that takes an accumulator to its next value, if nothing else sees it."""
    kinds: set[Combiner] = set()
    while sum(value.users.values()) == 1 and value is not last:
        (user,) = value.users
        kind = _ADDING.get(type(user)) if user.operands[-1] is value else None
        if kind is None and type(user) not in vector.KIND_OF:
            return None
        kinds.add(kind or type(user))
        value = user.results[0]
    return kinds.pop() if len(kinds) == 1 and sum(value.users.values()) == 1 else None


def _fold(code: Emitter, combiner: Combiner, values: Sequence[Value]) -> Value:
    return reduce(lambda lhs, rhs: code.emit(combiner(lhs, rhs)), values)


def reduce_along_z(
    code: Emitter, values: Sequence[Value], combiners: Sequence[Combiner]
) -> Sequence[Value]:
    """Only the first thread along z gets the totals."""
    x, y, z = gpu.block_size(code.kernel)
    number, is_first = code.thread_number(), code.below((code.thread("z"), 1))
    arrays = [code.shared_array(x * y * z, value.type) for value in values]
    for value, array in zip(values, arrays, strict=True):
        code.store(value, array, number)
    code.barrier()

    def add_slice(code: Emitter, slice: Size, totals: Sequence[Value]) -> list[Value]:
        parts = [code.load(array, number + slice * (x * y)) for array in arrays]
        return [code.emit(k(a, b)) for k, a, b in zip(combiners, totals, parts, strict=True)]

    return code.when(is_first, lambda c: c.repeat((1, z), values, add_slice), lambda _: values)


@dataclass(frozen=True)
class WorkgroupReducer:
    """`subgroup_kinds` are the reductions that the target's subgroups can do."""

    subgroup_kinds: Collection[tuple[str, Type]] = ()

    def reduce(
        self, code: Emitter, values: Sequence[Value], combiners: Sequence[Combiner]
    ) -> list[Value]:
        """Every thread gets the same totals, to the last bit."""
        totals = []
        for value, combiner in zip(values, combiners, strict=True):
            if (vector.KIND_OF[combiner], element_type(value.type)) in self.subgroup_kinds:
                totals.append(_through_subgroups(code, value, combiner))
            else:
                totals.append(_through_shared_memory(code, value, combiner))
        parent = code.builder.block.parent
        if parent is not None and parent.enclosing(scf.ForOp):
            # The next trip writes the same shared memory.
            code.barrier()
        return totals


def _through_subgroups(code: Emitter, value: Value, combiner: Combiner) -> Value:
    """Right for any subgroup size, down to one thread."""
    partial = code.shared_array(gpu.block_size(code.kernel)[0], value.type)
    reduced = code.emit(gpu.SubgroupReduceOp(vector.KIND_OF[combiner], value))
    subgroup = Expr.of(code.emit(gpu.SubgroupIdOp()))
    code.when(code.emit(gpu.ElectOp()), lambda then: then.store(reduced, partial, subgroup))
    code.barrier()

    def add(code: Emitter, other: Size, total: Sequence[Value]) -> list[Value]:
        return [code.emit(combiner(total[0], code.load(partial, other)))]

    count = Expr.of(code.emit(gpu.SubgroupCountOp()))
    return code.repeat((1, count), [code.load(partial, 0)], add)[0]


def _through_shared_memory(code: Emitter, value: Value, combiner: Combiner) -> Value:
    """In two rounds, of about the square root of the thread count each."""
    threads, thread = gpu.block_size(code.kernel)[0], code.thread("x")
    groups = max(n for n in range(1, math.isqrt(threads) + 1) if threads % n == 0)
    partial = code.shared_array(threads, value.type)
    code.store(value, partial, thread)
    code.barrier()

    def gather(code: Emitter) -> None:
        parts = [code.load(partial, thread + start) for start in range(0, threads, groups)]
        code.store(_fold(code, combiner, parts), partial, thread)

    code.when(code.below((thread, groups)), gather)
    code.barrier()
    return _fold(code, combiner, [code.load(partial, group) for group in range(groups)])
