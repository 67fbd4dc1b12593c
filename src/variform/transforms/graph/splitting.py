"""Making a reshape between two ops vanish, by splitting the loops of both."""

from collections.abc import Mapping
from typing import NamedTuple

from variform.builder.generics import Access
from variform.builder.views import Shape, refine, reshape, unreshaped
from variform.dialects.sizes import shape_of
from variform.ir.affine import dim, dims_in
from variform.ir.builder import Builder
from variform.ir.expressions import Size, product, total
from variform.transforms.graph.nests import Nest, at_loops

# The factors that each loop is split into, outermost first.
Splits = Mapping[int, Shape]


class Crossing(NamedTuple):
    """How to split a producer and a consumer, so that the consumer can read it directly."""

    producer: Splits
    consumer: Splits


def find_crossing(consumer: Nest, read: Access) -> Crossing | None:
    source, viewed = shape_of(unreshaped(read.tensor)), shape_of(read.tensor)
    if source == viewed:
        return Crossing({}, {})
    factors = refine(source, viewed)
    if factors is None or 1 in source or 1 in viewed:
        return None
    splits: dict[int, Shape] = {}
    for loop, is_whole, group in zip(
        read.positions, consumer.whole_axes(read), factors.result, strict=True
    ):
        if len(group) > 1:
            if loop is None or not is_whole or read.positions.count(loop) > 1:
                return None
            splits[loop] = group
    return Crossing({a: group for a, group in enumerate(factors.source) if len(group) > 1}, splits)


def can_split(nest: Nest, splits: Splits) -> bool:
    """Whether the reads stay as regular as they are: a map can't scale a loop by an unknown."""
    dynamic = {loop for loop, sizes in splits.items() if not isinstance(product(sizes[1:]), int)}
    for read in nest.reads.values() if dynamic else ():
        for index, is_whole in zip(read.indices, nest.whole_axes(read), strict=True):
            if not is_whole and nest.is_linear(read) and nest.loops_behind(index) & dynamic:
                return False
    return True


def split_loops(builder: Builder, nest: Nest, splits: Splits) -> Nest:
    """Splits loops, and with them the axes that they run over. `builder` inserts the reshapes."""
    if not splits:
        return nest
    sizes: list[Size] = []
    parts: list[range] = []
    for loop, size in enumerate(nest.sizes):
        group = splits.get(loop, (size,))
        parts.append(range(len(sizes), len(sizes) + len(group)))
        sizes += group
    old_loops = [total(dim(i) * product(sizes[i + 1 : p.stop]) for i in p) for p in parts]
    finer = nest.reindexed(sizes, sum(map(len, parts[: nest.rank])), old_loops)
    for key, read in nest.reads.items():
        shape: list[Size] = []
        indices: list[Size] = []
        axes = zip(read.indices, nest.whole_axes(read), shape_of(read.tensor), strict=True)
        for index, is_whole, size in axes:
            loops = [part for loop in dims_in(index) for part in parts[loop]]
            inner = product(sizes[loop] for loop in loops[1:])
            start = index - sum(map(dim, dims_in(index)))
            if is_whole:
                shape += (sizes[loop] for loop in loops)
                indices += map(dim, loops)
            elif len(dims_in(index)) == 1 and _are_multiples(inner, start, size):
                # A slice that starts on a boundary of the inner loops, as a Split into heads does.
                shape += (size // inner, *(sizes[loop] for loop in loops[1:]))
                indices += (dim(loops[0]) + start // inner, *map(dim, loops[1:]))
            else:
                shape.append(size)
                indices.append(at_loops(index, old_loops))
        finer = finer.with_read(key, Access(reshape(builder, read.tensor, shape), tuple(indices)))
    return finer


def _are_multiples(factor: Size, *sizes: Size) -> bool:
    return isinstance(factor, int) and all(isinstance(n, int) and n % factor == 0 for n in sizes)
