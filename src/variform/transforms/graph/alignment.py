"""Removing the reshapes that would keep ops out of one kernel, by giving them the same loops.

Loops only get finer here. Those that a kernel doesn't need apart are merged again later.
"""

from variform.builder.generics import Access
from variform.builder.views import consumers, refine, replace_op, reshape, unreshaped
from variform.dialects import linalg, tensor
from variform.dialects.sizes import TensorSize, shape_of, size_of
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.expressions import Size, exact_quotient, product, unknowns
from variform.ir.passes import Pass
from variform.ir.traits import erase_if_dead
from variform.transforms.graph import roles
from variform.transforms.graph.groups import (
    members,
)
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.normalize import insert_slice
from variform.transforms.graph.rewriting import emit, rewrite
from variform.transforms.graph.splitting import Splits, can_split, find_crossing, split_loops


def align_rows(root: Operation) -> None:
    """Gives the same loops to the ops of a softmax or a normalization, and to its neighbours."""
    pending: list[Operation] = list(root.find_all(linalg.GenericOp))
    while pending:
        nest = _reading_reshapes(pending.pop())
        if nest and (found := _find_split(nest)):
            coarse, splits = found
            finer = rewrite(split_loops(Builder.before(coarse.op), coarse, splits))
            pending += [finer, *(op for result in finer.results for op in consumers(result))]


def align_epilogues(root: Operation) -> None:
    """Removes the reshape between each contraction, convolution or pool and its epilogue."""
    for op in root.find_all(linalg.GenericOp):
        if nest := _reading_reshapes(op):
            _align_epilogue(nest)


def keeps_vectors(nest: Nest, splits: Splits) -> bool:
    """Whether the kernel that an op would finish still has whole vectors after a split."""
    while splits and not nest.is_heavy:
        reads = (read for read in nest.reads.values() if nest.is_one_to_one(read))
        before = ((read, p) for read in reads if (p := roles.producer_of(read)))
        found = next(((read, p) for read, p in before if roles.is_only_for(p, nest)), None)
        if found is None or shape_of(found[0].tensor) != found[1].shape:
            return True
        read, nest = found
        splits = {read.positions.index(loop): sizes for loop, sizes in splits.items()}
    if not splits:
        return True
    channels = roles.channel_loop(nest)
    lanes = splits.get(nest.rank - 1 if channels is None else channels, (0,))[-1]
    return (not isinstance(lanes, int) or lanes % roles.PANEL == 0) and can_split(nest, splits)


def _reading_reshapes(op: Operation) -> Nest | None:
    """The op's nest, if it reads another op's result through a reshape."""
    if op.block is None or not isinstance(op, linalg.GenericOp):
        return None
    sources = (unreshaped(value) for value in op.inputs if unreshaped(value) is not value)
    return Nest.of(op) if any(isinstance(s.producer, linalg.GenericOp) for s in sources) else None


def _reads_reduction(nest: Nest | None) -> bool:
    reads = nest.reads.values() if nest else ()
    return any(roles.is_plain_reduction(unreshaped(read.tensor).producer) for read in reads)


def _is_row_work(nest: Nest) -> bool:
    """Whether an op is a plain reduction, feeds one, or uses what one has found."""
    if nest.reductions:
        return not nest.is_heavy
    if nest.op.find_all(linalg.IndexOp):
        return False
    if _reads_reduction(nest) or any(map(roles.is_plain_reduction, consumers(nest.result))):
        return True
    broadcast = (read for read in nest.reads.values() if len(read.loops) < nest.rank)
    return any(_reads_reduction(roles.producer_of(read)) for read in broadcast)


def _find_split(consumer: Nest) -> tuple[Nest, Splits] | None:
    is_row_work = _is_row_work(consumer)
    if not is_row_work and (consumer.contraction is None or roles.weights_of(consumer)):
        return None
    for read in consumer.reads.values():
        producer, crossing = roles.producer_of(read), find_crossing(consumer, read)
        if producer is None or crossing is None or producer.op.block is not consumer.op.block:
            continue
        if crossing.consumer:
            by_rows = max(crossing.consumer) < consumer.rank - 1 and _is_row_work(producer)
            if (is_row_work or by_rows) and _allows(consumer, crossing.consumer):
                return consumer, crossing.consumer
        elif crossing.producer and _is_row_work(producer) and _allows(producer, crossing.producer):
            return producer, crossing.producer
    return None


def _allows(nest: Nest, splits: Splits) -> bool:
    sizes = (size for group in splits.values() for size in group)
    if not all(_is_known_at(size, nest.op) for size in sizes) or not can_split(nest, splits):
        return False
    return bool(nest.reductions) or keeps_vectors(nest, splits)


def _is_known_at(size: Size, op: Operation) -> bool:
    values = (atom.tensor if isinstance(atom, TensorSize) else atom for atom in unknowns(size))
    producers = (value.producer for value in values if isinstance(value, Value))
    return all(p is None or p.block is not op.block or p.is_before(op) for p in producers)


def _align_epilogue(nest: Nest) -> None:
    found = roles.heavy_read(nest)
    if found is None or unreshaped(found[0].tensor) is found[0].tensor:
        return
    read, heavy = found
    crossing = find_crossing(nest, read)
    if crossing is None or not keeps_vectors(heavy, crossing.producer):
        return
    if not can_split(nest, crossing.consumer):
        return
    builder = Builder.before(nest.op)
    (result,) = emit(builder, split_loops(builder, heavy, crossing.producer))
    viewed = Access(reshape(builder, result, shape_of(read.tensor)), read.indices)
    aligned = nest.with_reads(lambda other: viewed if other == read else other)
    rewrite(split_loops(builder, aligned, crossing.consumer))
    assert viewed.tensor.producer is not None
    erase_if_dead(viewed.tensor.producer)


class AlignInsertions(Pass):
    """Gives each slice the shape that its contents are computed in, to write them in place."""

    name = "align-insertions"

    def run(self, root: Operation) -> None:
        for op in root.find_all(tensor.InsertSliceOp):
            source = unreshaped(op.source)
            if source is not op.source and members(source.producer) and consumers(source) == [op]:
                _align_insertion(op)


def _align_insertion(op: tensor.InsertSliceOp) -> None:
    factors = refine(shape_of(unreshaped(op.source)), shape_of(op.source))
    if factors is None or any(len(group) != 1 for group in factors.source):
        return
    shape: list[Size] = []
    offsets: list[Size] = []
    strides: list[Size] = []
    axes = zip(shape_of(op.destination), op.offsets, op.strides, factors.result, strict=True)
    for whole, offset, stride, group in axes:
        inner = group[1:]
        count, start = (exact_quotient(n, product(inner)) for n in (whole, size_of(offset)))
        if not group or count is None or start is None or (inner and size_of(stride) != 1):
            return
        shape += (count, *inner)
        offsets += (start, *(0 for _ in inner))
        strides += (size_of(stride), *(1 for _ in inner))
    builder, sizes = Builder.before(op), [size for group in factors.result for size in group]
    destination = reshape(builder, op.destination, shape)
    replace_op(op, [insert_slice(builder, op.source, destination, offsets, sizes, strides)])
