"""The kernel that walks a forest and totals its votes."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from variform.builder import Scalar, Tensor, arrays
from variform.builder.dtypes import INT32, Array
from variform.builder.generics import BodyBuilder
from variform.builder.scalars import Body
from variform.frontends.onnx.ops.ml.forests import Forest
from variform.frontends.onnx.ops.ml.forks import feature_keys
from variform.frontends.onnx.ops.ml.tree_tables import (
    BOUND,
    COLUMN,
    GOES_ON,
    NEXT,
    Tables,
    tables_of,
)
from variform.ir.affine import dims

# Up to this depth, taking every step costs less than asking after each whether all have arrived.
_SHALLOW = 4


class Aggregate(NamedTuple):
    of_scalars: Callable[[Scalar, Scalar], Scalar]
    of_arrays: np.ufunc
    identity: float


SUM = Aggregate(Scalar.__add__, np.add, 0)
MINIMUM = Aggregate(Scalar.minimum, np.minimum, np.inf)
MAXIMUM = Aggregate(Scalar.maximum, np.maximum, -np.inf)


class Totals(NamedTuple):
    # For each row and target. One that got no vote has the aggregate's identity.
    scores: Tensor
    is_always_voted: Array


def totals(forest: Forest, x: Tensor, aggregate: Aggregate = SUM) -> Totals:
    """Votes are taken in the trees' order, so classes whose votes are alike tie exactly."""
    builder, rows, count = x.builder, x.shape[0], forest.target_count
    builder.host.require(count > 0, "has no targets")
    needed = int(forest.branches.features.max(initial=0)) + 1
    builder.host.require_at_least(x.shape[1], needed, f"its trees read {needed} features")
    tables = tables_of(forest, x.dtype, aggregate.of_arrays, aggregate.identity)
    if rows == 0:
        return Totals(builder.full([0, count], 0, x.dtype), tables.is_always_voted)
    parts = _walk(tables, x, aggregate)
    passes, (row, column) = parts[0].shape[1], dims(2)
    if len(parts) == 1:
        return Totals(parts[0], tables.is_always_voted)

    def pick(*options: Scalar) -> Scalar:
        return arrays.choose(builder.index(3)[2].astype(INT32), options)

    joined = builder.parallel([rows, passes, len(parts)], [p.at(row, column) for p in parts], pick)
    scores = arrays.narrow(arrays.reshape(joined, [rows, passes * len(parts)]), 1, 0, count)
    return Totals(scores, tables.is_always_voted)


def is_voted(forest: Forest, x: Tensor) -> Tensor:
    """Whether a leaf that each row reaches votes for each target."""
    ones = forest.votes._replace(weights=np.ones_like(forest.votes.weights))
    return totals(forest._replace(votes=ones), x).scores > 0


def _position(entry: Scalar) -> Scalar:
    # As an unsigned number it would take 64-bit arithmetic on a GPU.
    return entry.bitcast(np.dtype(f"i{entry.dtype.itemsize}")).as_index()


def _leaves(
    nodes: Tensor, keys: Tensor, row: Scalar, roots: list[Scalar], depth: int
) -> list[Scalar]:
    """Where a row ends in each of some trees. No step branches, so none is mispredicted."""

    def following(at: Scalar) -> Scalar:
        is_above = keys[[row, _position(nodes[at + COLUMN])]] > nodes[at + BOUND]
        return _position(nodes[at + NEXT]) + is_above.select(at.like(1), 0)

    def step(*places: Scalar) -> tuple[list[Scalar], Scalar]:
        goes_on = reduce(Scalar.__or__, (nodes[at + GOES_ON] for at in places))
        return list(map(following, places)), goes_on.differs(0)

    if depth > _SHALLOW:
        return row.body.repeat(roots, step)
    places = roots
    for _ in range(depth):
        places = list(map(following, places))
    return places


def _walk(tables: Tables, x: Tensor, aggregate: Aggregate) -> list[Tensor]:
    """For each of a pass's targets, the totals of each row and pass."""
    builder, keys = x.builder, feature_keys(x, tables.columns)
    nodes, roots, firsts = map(builder.constant, (tables.nodes, tables.roots, tables.passes))
    weights = None if tables.weights is None else builder.constant(tables.weights)
    shape = (x.shape[0], tables.passes.size - 1)

    def votes(leaf: Scalar) -> list[Scalar]:
        if weights is None:
            return [nodes[leaf + BOUND].bitcast(x.dtype)]
        start = _position(nodes[leaf + BOUND]) + own_pass * tables.width
        return [weights[start + target] for target in range(tables.width)]

    def add_group(group: Scalar, *sums: Scalar) -> Sequence[Scalar]:
        starts = [roots[[group, tree]].as_index() for tree in range(tables.roots.shape[1])]
        for leaf in _leaves(nodes, keys, row, starts, tables.depth):
            sums = tuple(map(aggregate.of_scalars, sums, votes(leaf)))
        return sums

    # `generate` gives one tensor, and this kernel has several.
    writer = BodyBuilder(builder.host.emitter, shape)
    with builder.in_body(body := Body(writer, builder.host)):
        row, own_pass = builder.index(2)
        initial = [body.number(aggregate.identity, x.dtype)] * tables.width
        sums = body.loop(firsts[own_pass], firsts[own_pass + 1], initial, add_group)
    return [builder.wrap(each, x.dtype, shape) for each in writer.finish([s.value for s in sums])]
