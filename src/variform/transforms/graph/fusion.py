"""Computing elementwise ops inside the ops that read them."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from variform.builder.generics import Access
from variform.builder.views import consumers, is_known_at_load, replace_op, unreshaped
from variform.dialects import linalg
from variform.ir.affine import dims
from variform.ir.builder import Builder
from variform.ir.core import Operation, Value
from variform.ir.passes import Pass
from variform.ir.traits import erase_if_dead
from variform.transforms.graph import roles
from variform.transforms.graph.alignment import align_epilogues, align_rows, keeps_vectors
from variform.transforms.graph.nests import Nest
from variform.transforms.graph.rewriting import rewrite
from variform.transforms.graph.splitting import Crossing, can_split, find_crossing, split_loops

# Bounds on one fused op: compile time grows with its body, and devices limit its bindings.
_MAX_BODY = 160
_MAX_READS = 10
# An op that costs no more than this is computed again by each of a few readers.
_REPEATABLE_COST = 2
_MAX_REPEATS = 3


class Edge(NamedTuple):
    """A read of an elementwise op's result, perhaps through a reshape."""

    producer: Nest
    consumer: Nest
    read: Access
    crossing: Crossing

    @property
    def is_exclusive(self) -> bool:
        """Whether this is the only read of the result."""
        reads = {r for r in self.consumer.reads.values() if _source(r) is self.producer.result}
        return len(reads) == 1 and roles.is_only_for(self.producer, self.consumer)

    @property
    def repeats(self) -> bool:
        """Whether the consumer reads elements more than once, in a broadcast or a window."""
        loops = [self.consumer.loops_behind(index) for index in self.read.indices]
        every = frozenset().union(*loops)
        is_dense = self.consumer.is_linear(self.read) and not self.consumer.has_window
        return len(every) < len(self.consumer.sizes) or not is_dense


Policy = Callable[[Edge], bool]


class FoldCopies(Pass):
    """Folds transposes, broadcasts and slices into the indexing maps of their readers."""

    name = "fold-copies"

    def run(self, root: Operation) -> None:
        _fuse(root, _is_foldable_copy)


class FuseElementwise(Pass):
    """Joins chains of elementwise ops, then moves them into their readers where that is cheap.

    A chain that follows a contraction, convolution or pool stays there, to be its epilogue.
    """

    name = "fuse-elementwise"

    def run(self, root: Operation) -> None:
        _fuse(root, _continues_chain)
        align_rows(root)
        _fuse(root, _is_cheap_in_reader)
        align_epilogues(root)


class FuseTransposes(Pass):
    """Has elementwise ops write their results in the order that a transposing copy wanted."""

    name = "fuse-transposes"

    def run(self, root: Operation) -> None:
        align_epilogues(root)
        _fuse(root, _can_write_transposed)


def _source(read: Access) -> Value:
    return unreshaped(read.tensor)


def _is_foldable_copy(edge: Edge) -> bool:
    producer, consumer, _, crossing = edge
    if producer.copied is None or not producer.is_linear(producer.copied):
        return False
    if not crossing.consumer:
        return True
    if producer.is_one_to_one(producer.copied):
        # The op before a transpose can write in that order, and a constant can be stored in it.
        return False
    return not consumer.is_heavy or max(crossing.consumer) < consumer.rank - 1


def _continues_chain(edge: Edge) -> bool:
    if not edge.consumer.is_elementwise or not edge.consumer.is_one_to_one(edge.read):
        return False
    if not edge.is_exclusive or not _is_due_together(edge):
        return False
    return keeps_vectors(edge.producer, edge.crossing.producer)


def _is_due_together(edge: Edge) -> bool:
    """What depends only on weights is done once, so it mustn't join work done at each call."""
    if not edge.producer.reads or not is_known_at_load(edge.producer.result):
        return True
    return roles.only_moves_data(edge.producer) or is_known_at_load(edge.consumer.result)


def _is_cheap_in_reader(edge: Edge) -> bool:
    producer, consumer = edge.producer, edge.consumer
    if consumer.is_heavy or not _is_due_together(edge) or roles.heavy_read(producer):
        return False
    if edge.is_exclusive and not edge.repeats:
        return True
    is_cheap = roles.cost(producer) <= _REPEATABLE_COST
    if not producer.reads:
        return is_cheap
    if edge.repeats:
        if not consumer.is_elementwise or not consumer.is_linear(edge.read):
            return False
        if not edge.is_exclusive and producer.rank:
            return False
        return roles.only_moves_data(producer) or (
            is_cheap and not any(roles.finished_reads(producer))
        )
    if not is_cheap or edge.crossing != ({}, {}):
        return False
    reads = producer.reads.values()
    full = [read for read in reads if len(producer.loops_read(read)) == producer.rank]
    if len(full) > 1 or not all(map(producer.is_linear, reads)):
        return False
    readers = [Nest.of(op) for op in consumers(producer.result)]
    usable = [r for r in readers if r and not r.is_heavy and r.op.block is producer.op.block]
    if not len(usable) == len(readers) <= _MAX_REPEATS:
        return False
    # An op that ends a normalization is best computed there, while its row is at hand.
    ahead = (op for reader in usable for op in (reader.op, *consumers(reader.result)))
    return len(full) == len(reads) or any(map(roles.is_plain_reduction, ahead))


def _can_write_transposed(edge: Edge) -> bool:
    producer, consumer, read, crossing = edge
    if consumer.copied is None or not consumer.is_one_to_one(read) or not edge.is_exclusive:
        return False
    if roles.heavy_read(producer):
        return crossing == ({}, {}) and read.is_contiguous_along(consumer.rank - 1)
    if roles.sampled_channels(producer) is not None or _would_gather(edge):
        return False
    leading = (tuple(dims(count)) for count in range(1, producer.rank))
    statistics = {*leading} & {r.indices for r in producer.reads.values() if roles.producer_of(r)}
    return not statistics


def _would_gather(edge: Edge) -> bool:
    """Whether a pad's lines would be read across: only plain ones are turned in squares."""
    producer, consumer, read, crossing = edge
    if crossing != ({}, {}) or not read.indices or read.is_contiguous_along(consumer.rank - 1):
        return False
    if roles.typical(consumer.sizes[-1]) < roles.PANEL:
        return False
    lines = (Access(each.tensor, each.indices[-1:]) for each in producer.reads.values())
    return any(not producer.is_linear(line) and not producer.follows_data(line) for line in lines)


def _fuse(root: Operation, policy: Policy) -> None:
    """Last ops first, so that a result with several readers has one once those have fused."""
    # Nothing changes for an op before its own turn, so it is read once.
    nest_of = cache(Nest.of)
    for op in reversed(root.find_all(linalg.GenericOp)):
        erase_if_dead(op)
        nest = nest_of(op) if op.block is not None else None
        while nest is not None:
            fused = _absorb_producers(nest, policy, nest_of)
            if fused is None:
                _forward_identity(nest)
            nest = Nest.of(fused)


def _forward_identity(nest: Nest) -> None:
    read = nest.copied
    if read and read.indices == tuple(dims(nest.rank)) and nest.is_one_to_one(read):
        replace_op(nest.op, [read.tensor])


def _absorb_producers(
    nest: Nest, policy: Policy, nest_of: Callable[[Operation], Nest | None]
) -> Operation | None:
    producers: dict[Value, Nest] = {}
    body, reads = len(list(nest.op.body)), len(nest.reads)
    for key, read in nest.reads.items():
        op = _source(read).producer
        if not isinstance(op, linalg.GenericOp) or op.reduction_loops:
            continue
        producer, crossing = nest_of(op), find_crossing(nest, read)
        if producer is None or not producer.is_elementwise or crossing is None:
            continue
        more_body, more_reads = len(list(op.body)) - 1, len(producer.reads) - 1
        if more_body and (body + more_body > _MAX_BODY or reads + more_reads > _MAX_READS):
            continue
        if not can_split(producer, crossing.producer) or not can_split(nest, crossing.consumer):
            continue
        if not policy(Edge(producer, nest, read, crossing)):
            continue
        builder = Builder.before(nest.op)
        if not crossing.consumer:
            producers[key] = split_loops(builder, producer, crossing.producer)
            body, reads = body + more_body, reads + more_reads
        elif not producers:
            finer = split_loops(builder, nest, crossing.consumer)
            return _rewrite(finer, {key: split_loops(builder, producer, crossing.producer)})
    return _rewrite(nest, producers) if producers else None


def _rewrite(nest: Nest, producers: dict[Value, Nest]) -> Operation:
    fused = rewrite(nest, producers)
    # Splitting may have left reshapes that nothing reads, and they would count as readers.
    for each in (nest, *producers.values()):
        for read in each.reads.values():
            if read.tensor.producer is not None:
                erase_if_dead(read.tensor.producer)
    return fused
