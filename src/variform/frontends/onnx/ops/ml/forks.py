"""Rewriting every kind of branch as one: whether an unsigned key is above a bound.

A feature's key is ordered as its value is. That of a NaN is the least integer or the greatest, so
a feature has up to two columns of keys.
"""

from typing import NamedTuple

import numpy as np

from variform.builder import Scalar, Tensor
from variform.builder.dtypes import INT32, Array, DType
from variform.errors import CompileError
from variform.frontends.onnx.ops.ml.forests import Forest, Mode


class Forks(NamedTuple):
    """One entry for each. A child is a fork's position, or `~position` for a leaf."""

    # Twice the feature, plus 1 if a NaN is the greatest.
    columns: Array
    bounds: Array
    # The child for a key that isn't above the bound, and the other.
    children: Array


def _keys(values: Array) -> Array:
    """A NaN gets a key that no feature has, above those of all numbers."""
    bits = values.view(f"u{values.itemsize}")
    sign = bits.dtype.type(1 << (8 * bits.itemsize - 1))
    return np.where(
        np.isnan(values), ~bits.dtype.type(1), np.where(bits < sign, bits + sign, -bits)
    )


def feature_keys(x: Tensor, columns: Array) -> Tensor:
    """For each row of floats a key of 0, and then its keys in some columns."""
    builder, signed, dtype = x.builder, *(np.dtype(f"{kind}{x.dtype.itemsize}") for kind in "iu")
    limits, infinity = np.iinfo(signed), np.array(np.inf, x.dtype).view(signed).item()
    features = builder.constant(np.append(0, columns // 2), INT32)
    for_nan = builder.constant(np.append(0, -(columns % 2)), signed)

    def key(row: Scalar, column: Scalar) -> Scalar:
        bits = x[[row, features[column]]].bitcast(signed)
        is_special: Scalar = ((bits & limits.max) > infinity) | column.astype(INT32).equals(0)
        ordinary = (bits < 0).select(-bits, bits ^ limits.min)
        return is_special.select(for_nan[column], ordinary).bitcast(dtype)

    return builder.tabulate([x.shape[0], 1 + columns.size], key)


def forks_of(forest: Forest, dtype: DType) -> tuple[Forks, Array]:
    """The forks, for features and splits of a float type; and the roots among them.

    A branch is a list of bounds, at each of which its answer changes, and becomes a binary search
    of that list.
    """
    branches = forest.branches
    owners, bounds = _bounds(forest, dtype)
    counts = np.bincount(owners, minlength=branches.modes.size)
    stops = np.cumsum(counts)
    starts = stops - counts
    entries = (starts + stops) // 2

    def renumbered(children: Array) -> Array:
        found = children.copy()
        found[children >= 0] = entries[children[children >= 0]]
        return found

    starts_true = np.isin(branches.modes, (Mode.LEQ, Mode.LT, Mode.NEQ))
    sides = renumbered(branches.if_true), renumbered(branches.if_false)
    first, second = np.where(starts_true, *sides), np.where(starts_true, *sides[::-1])
    children = np.empty((bounds.size, 2), np.int64)
    low, high = starts, stops
    while low.size:
        middle = (low + high) // 2
        forks, side = np.tile(middle, 2), np.repeat([0, 1], middle.size)
        low, high = np.concatenate([low, middle + 1]), np.concatenate([middle, high])
        owner, goes_on = owners[forks], low < high
        exits = np.where((low - starts[owner]) % 2, second[owner], first[owner])
        children[forks, side] = np.where(goes_on, (low + high) // 2, exits)
        low, high = low[goes_on], high[goes_on]
    columns = 2 * branches.features + (branches.nan_is_true != starts_true)
    return Forks(columns[owners], bounds, children), renumbered(forest.roots)


def _bounds(forest: Forest, dtype: DType) -> tuple[Array, Array]:
    """Each bound's branch and the bound, sorted. Each branch has an odd number of them."""
    modes, splits = forest.branches.modes, forest.branches.splits.astype(dtype)
    keys = _keys(splits)
    limits = np.iinfo(keys.dtype)
    single = np.where(np.isin(modes, (Mode.LT, Mode.GTE)), keys - 1, keys)
    # No number compares as true with a NaN.
    single = np.where(np.isnan(splits) & (modes <= Mode.LT), limits.min, single)
    # A test for some values ends with a bound that only a NaN passes.
    single = np.where(modes >= Mode.EQ, limits.max - 1, single).astype(keys.dtype)
    equalities = np.flatnonzero(np.isin(modes, (Mode.EQ, Mode.NEQ)))
    testers = np.concatenate([equalities, forest.members[0]])
    tested = np.concatenate([keys[equalities], _keys(forest.members[1].astype(dtype))])
    testers, tested = np.unique(np.stack([testers.astype(keys.dtype), tested]), axis=1)
    testers = testers.astype(np.int64)
    owners = np.concatenate([np.arange(modes.size), testers, testers])
    bounds = np.concatenate([single, tested - 1, tested]).astype(keys.dtype)
    order = np.lexsort((bounds, owners))
    return owners[order], bounds[order]


def bottom_up(children: Array) -> list[Array]:
    """The forks in levels, each after those of its children."""
    parents, sides = np.nonzero(children >= 0)
    below = children[parents, sides]
    waiting = np.bincount(parents, minlength=len(children))
    counts = np.bincount(below, minlength=len(children))
    parents, starts = parents[np.argsort(below, kind="stable")], np.cumsum(counts) - counts
    levels, level = [], np.flatnonzero(waiting == 0)
    while level.size:
        levels.append(level)
        sizes = counts[level]
        edges = np.repeat(starts[level] - (np.cumsum(sizes) - sizes), sizes)
        above, times = np.unique(parents[edges + np.arange(edges.size)], return_counts=True)
        waiting[above] -= times
        level = above[waiting[above] == 0]
    if waiting.any():
        raise CompileError("a tree has a cycle")
    return levels
