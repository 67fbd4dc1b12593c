"""One arena per command buffer, for the buffers that nothing outside it uses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from variform.dialects import arith
from variform.dialects.hal import buffers, commands, devices
from variform.dialects.sizes import SizeEmitter, size_of
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Expr, Size, ceildiv, estimate, from_terms
from variform.ir.passes import Pass
from variform.ir.types import INDEX

# The strictest alignment that a device may ask of a binding.
ALIGNMENT = 256


class PlanArenas(Pass):
    """Share memory between buffers that aren't in use at the same time.

    Time is counted in barriers, so they must be placed already, and sharing needs no more of them.
    """

    name = "hal-plan-arenas"

    def run(self, root: Operation) -> None:
        for create in root.find_all(commands.CreateOp):
            plan_arena(create)


@dataclass(eq=False)
class Lifetime:
    size: Size
    first: int
    last: int

    def overlaps(self, other: "Lifetime") -> bool:
        return self.first <= other.last and other.first <= self.last


def plan_arena(create: commands.CreateOp) -> None:
    recorded, finalize = create.commands(), create.finalize()
    submissions = [op for op in create.result.users if isinstance(op, devices.ExecuteOp)]
    lifetimes = _lifetimes(recorded, create)
    if not lifetimes or len(submissions) != 1:
        return
    # An offset may depend on any size in the segment, so the commands go after them all.
    builder = Builder.before(finalize)
    offsets, total = _emit_offsets(list(lifetimes.values()), builder)
    model = next(iter(lifetimes)).producer
    assert isinstance(model, buffers.AllocateOp)
    arena = builder.insert(model.clone({model.size: total}))
    arena.location = builder.location
    sums: dict[tuple[Value, Value], Value] = {}

    def rebase(access: commands.BufferUse) -> tuple[Value, Value]:
        lifetime = lifetimes.get(access.buffer)
        if lifetime is None:
            return access.buffer, access.offset
        key = offsets[lifetime], access.offset
        if key not in sums:
            sums[key] = key[0] if size_of(key[1]) == 0 else builder.emit(arith.AddIOp(*key))
        return arena.result, sums[key]

    for command in recorded:
        command.rebind([rebase(access) for access in command.accesses()])
    for command in recorded:
        command.move_before(finalize)
    for buffer in lifetimes:
        assert buffer.producer is not None
        buffer.producer.erase()
    for wait in submissions[0].signal.users:
        if isinstance(wait, devices.FenceAwaitOp) and wait.block is create.block:
            Builder.after(wait).insert(buffers.DeallocateOp(arena.allocator, arena.result))
            break


def _lifetimes(
    recorded: Sequence[commands.CommandOp], create: commands.CreateOp
) -> dict[Value, Lifetime]:
    inside = set(recorded)
    lifetimes: dict[Value, Lifetime] = {}
    time = 0
    for command in recorded:
        time += isinstance(command, commands.BarrierOp)
        for access in command.accesses():
            op = access.buffer.producer
            if not isinstance(op, buffers.AllocateOp) or op.block is not create.block:
                continue
            if op.result in lifetimes:
                lifetimes[op.result].last = time
            elif inside.issuperset(access.buffer.users):
                lifetimes[op.result] = Lifetime(size_of(op.size), time, time)
    return lifetimes


def _emit_offsets(
    lifetimes: Sequence[Lifetime], builder: Builder
) -> tuple[dict[Lifetime, Value], Value]:
    """Buffers of known size come first. After them are slots, each as large as its tenants."""
    emitter = SizeEmitter(builder)
    static, static_size = pack_static([item for item in lifetimes if isinstance(item.size, int)])
    offsets = {lifetime: emitter.value(offset) for lifetime, offset in static.items()}
    end = emitter.value(static_size)
    for slot in assign_slots([item for item in lifetimes if isinstance(item.size, Expr)]):
        offsets.update(dict.fromkeys(slot, end))
        size = builder.emit(arith.constant(0, INDEX))
        for candidate in _largest_sizes(slot):
            size = builder.emit(arith.MaxSIOp(size, emitter.value(_aligned(candidate))))
        end = builder.emit(arith.AddIOp(end, size))
    return offsets, end


def _aligned(size: Size) -> Size:
    return ceildiv(size, ALIGNMENT) * ALIGNMENT


def pack_static(lifetimes: Sequence[Lifetime]) -> tuple[dict[Lifetime, int], int]:
    """Offsets and the total. The largest go first, each into the lowest gap that holds it."""
    placed: dict[Lifetime, tuple[int, int]] = {}
    for lifetime in sorted(lifetimes, key=_estimate, reverse=True):
        size, start = _estimate(lifetime) + -_estimate(lifetime) % ALIGNMENT, 0
        for low, high in sorted(span for other, span in placed.items() if other.overlaps(lifetime)):
            if start + size <= low:
                break
            start = max(start, high)
        placed[lifetime] = start, start + size
    total = max((high for _, high in placed.values()), default=0)
    return {lifetime: low for lifetime, (low, _) in placed.items()}, total


def assign_slots(lifetimes: Sequence[Lifetime]) -> list[list[Lifetime]]:
    """Groups that can share memory. A buffer prefers a slot that grows at its own rate."""
    slots: list[list[Lifetime]] = []
    for lifetime in sorted(lifetimes, key=_estimate, reverse=True):
        free = [slot for slot in slots if not any(map(lifetime.overlaps, slot))]
        growth, _ = _factor(lifetime.size)
        alike = [slot for slot in free if _factor(slot[0].size)[0] == growth]
        if free:
            (alike or free)[0].append(lifetime)
        else:
            slots.append([lifetime])
    return slots


def _estimate(lifetime: Lifetime) -> int:
    return estimate(lifetime.size)


def _factor(size: Size) -> tuple[Size, int]:
    """A size as an expression times the largest whole number possible."""
    assert isinstance(size, Expr)
    factor = math.gcd(*size.terms.values())
    return from_terms({term: count // factor for term, count in size.terms.items()}), factor


def _largest_sizes(slot: Sequence[Lifetime]) -> list[Size]:
    factors: dict[Size, int] = {}
    for growth, factor in (_factor(lifetime.size) for lifetime in slot):
        factors[growth] = max(factor, factors.get(growth, 0))
    return [growth * factor for growth, factor in factors.items()]
