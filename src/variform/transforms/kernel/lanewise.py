"""Running the trips of a procedure's lanewise loop side by side."""

from collections import ChainMap
from collections.abc import Sequence

from variform.dialects import arith, memref, scf, tile, vector
from variform.dialects.sizes import size_of
from variform.ir.affine import dim
from variform.ir.builder import Builder
from variform.ir.core import Block, Value
from variform.ir.expressions import Size, maximum, substitute, unknowns
from variform.ir.traits import constant_of
from variform.transforms.kernel.structure import Inapplicable
from variform.transforms.kernel.vectorizing import (
    Space,
    counted_loop,
    neutral_constant,
    when_positive,
    widen,
)


def vectorize_loop(loop: scf.ForOp, lanes: int) -> None:
    """What the loop carries must be totals, whose terms may come in any order."""
    if lanes.bit_count() != 1:
        raise Inapplicable("lanes must be a power of two")
    start = size_of(loop.lower_bound)
    count = maximum(size_of(loop.upper_bound) - start, 0)
    if isinstance(count, int):
        lanes = min(lanes, 1 << max(count - 1, 0).bit_length())
    if lanes == 1:
        return
    builder = Builder.before(loop)
    combiners = [op for value in loop.body.terminator.operands if (op := value.producer)]
    kinds = [vector.KIND_OF.get(type(combiner)) for combiner in combiners]
    if None in kinds or len(kinds) < len(loop.inits) or not _is_in_step(loop):
        raise Inapplicable("its trips can't run side by side")

    def chunk(builder: Builder, number: Size, totals: Sequence[Value], limit: Size) -> list[Value]:
        space = Space(builder, [start + number * lanes + dim(0)], [lanes], [limit])
        updated = _widened_body(loop, space, totals)
        if limit == lanes:
            return updated
        pairs = zip(updated, totals, strict=True)
        return [builder.emit(arith.SelectOp(space.mask(), new, old)) for new, old in pairs]

    spread = Space(builder, [], [lanes], []).broadcast
    totals: Sequence[Value] = [spread(builder.emit(neutral_constant(op))) for op in combiners]
    whole = count // lanes
    totals = counted_loop(builder, 0, whole, totals, lambda b, n, v: chunk(b, n, v, lanes))
    totals = when_positive(builder, count % lanes, totals, lambda b, n, v: chunk(b, whole, v, n))
    results = []
    for combiner, kind, first, total in zip(combiners, kinds, loop.inits, totals, strict=True):
        assert kind is not None
        reduced = builder.emit(tile.ReduceOp(kind, total, type=first.type))
        results.append(builder.emit(type(combiner)(first, reduced)))
    loop.replace_with(*results)


def _is_in_step(loop: scf.ForOp) -> bool:
    """Whether every lane takes the same way: a loop inside has bounds from outside."""
    inner = [op for op in loop.walk()[1:] if op.regions]
    bounds = (value for op in inner for value in op.operands[:3] if constant_of(value) is None)
    return all(isinstance(op, scf.ForOp) for op in inner) and not any(map(loop.defines, bounds))


def _widened_body(loop: scf.ForOp, space: Space, totals: Sequence[Value]) -> list[Value]:
    values: dict[Value, Value] = {
        loop.induction_variable: space.index(0),
        **dict(zip(loop.carried, totals, strict=True)),
    }
    return _widened(loop, loop.body, space, ChainMap(values))


def _widened(
    loop: scf.ForOp, body: Block, space: Space, values: ChainMap[Value, Value]
) -> list[Value]:
    def lookup(value: Value) -> Value:
        if value not in values:
            values[value] = space.broadcast(value)
        return values[value]

    for op in body.without_terminator():
        if isinstance(op, memref.StoreOp):
            map, symbols = space.access([_position(loop, space, index) for index in op.indices])
            limits = space.limit_values()
            space.builder.insert(tile.StoreOp(lookup(op.value), op.buffer, symbols, limits, map))
        elif isinstance(op, scf.ForOp):
            low, high, step = (space.emitter.value(size_of(bound)) for bound in op.operands[:3])
            starts = [lookup(value) for value in op.inits]
            new = space.builder.insert(scf.ForOp.build(low, high, step, starts))
            inside = Space(Builder(new.body, op.location), space.at, space.shape, space.limits)
            own: dict[Value, Value] = dict(zip(op.carried, new.carried, strict=True))
            own[op.induction_variable] = inside.broadcast(new.induction_variable)
            ends = _widened(loop, op.body, inside, values.new_child(own))
            inside.builder.insert(scf.YieldOp(ends))
            values.update(zip(op.results, new.results, strict=True))
        else:
            values[op.results[0]] = widen(op, space, lookup)
    return [lookup(value) for value in body.terminator.operands]


def _position(loop: scf.ForOp, space: Space, index: Value) -> Size:
    position = substitute(size_of(index), {loop.induction_variable: space.at[0]}.get)
    if any(isinstance(atom, Value) and loop.defines(atom) for atom in unknowns(position)):
        raise Inapplicable("it stores at positions that it computes from elements")
    return position
