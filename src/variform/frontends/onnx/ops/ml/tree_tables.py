"""Laying a forest out as the tables that one kernel walks."""

from typing import NamedTuple

import numpy as np

from variform.builder.dtypes import Array, DType
from variform.errors import CompileError
from variform.frontends.onnx.ops.ml.forests import Forest
from variform.frontends.onnx.ops.ml.forks import Forks, bottom_up, forks_of

# A fork's two children lie interleaved in one record, so that a comparison's result is added to
# a position as it is. These are the offsets of a node's fields; the last says whether a child is a
# fork. A leaf is its own next node. It reads the key that is always 0, so its bound is free to
# hold its vote.
BOUND, COLUMN, NEXT, GOES_ON = 0, 2, 4, 6
_RECORD = 8
# A step waits for two loads in a row, so this many trees are walked side by side.
_ABREAST = 8
# The most totals that one walk keeps.
_WIDEST = 10
_MOST_ENTRIES = 2**29


class Tables(NamedTuple):
    """A pass walks some groups of trees, and totals their votes for `width` targets in a row."""

    # What `forks.feature_keys` takes.
    columns: Array
    nodes: Array
    # For each group, its roots' positions in `nodes`.
    roots: Array
    # Each pass's first group, and then the number of groups.
    passes: Array
    width: int
    # A leaf's vote is a position in these. Without them it is the bits of its only weight.
    weights: Array | None
    depth: int
    # For each target, whether some tree votes for it whatever the input.
    is_always_voted: Array


def tables_of(forest: Forest, dtype: DType, combine: np.ufunc, identity: float) -> Tables:
    forks, roots = forks_of(forest, dtype)
    least, greatest, depths = _survey(forest, forks)
    votes, count = forest.votes, forest.target_count
    is_narrow = bool((least[roots] >= greatest[roots]).all())
    passes = count if is_narrow else -(-count // _WIDEST)
    width = -(-count // passes)
    length = 1 if is_narrow else passes * width
    # The last leaf votes for nothing. It fills up the groups.
    leaves = forest.leaf_count + 1
    if max(leaves * length, passes * roots.size, _RECORD * forks.bounds.size) > _MOST_ENTRIES:
        raise CompileError(f"its trees need a table of over {_MOST_ENTRIES} entries")
    weights = np.full((leaves, length), identity, dtype)
    combine.at(weights, (votes.leaves, votes.targets % length), votes.weights.astype(dtype))
    if is_narrow:
        payloads = weights.view(forks.bounds.dtype).ravel()
    else:
        rows, numbers = np.unique(weights.view(f"V{weights[0].nbytes}"), return_inverse=True)
        weights, payloads = rows.view(dtype), numbers.ravel() * length
    starts = np.arange(passes)[:, None] * width
    takes_part = (least[roots] < starts + width) & (greatest[roots] >= starts)
    groups, firsts = _grouped(takes_part)
    tops = np.append(roots, -leaves)
    columns, nodes = _records(forks, tops, payloads)
    positions = (groups // 2 * _RECORD + groups % 2).astype(np.int32)
    return Tables(
        columns,
        nodes,
        positions,
        firsts,
        width,
        None if is_narrow else weights,
        int(depths[roots].max()),
        _is_always_voted(forest, roots, least, greatest),
    )


def _survey(forest: Forest, forks: Forks) -> tuple[Array, Array, Array]:
    """The least and the greatest target under each node, and its depth; by a child's number."""
    size, votes = forks.bounds.size + forest.leaf_count, forest.votes
    least, greatest = np.full(size, forest.target_count), np.full(size, -1)
    np.minimum.at(least, ~votes.leaves, votes.targets)
    np.maximum.at(greatest, ~votes.leaves, votes.targets)
    depths = np.zeros(size, np.int64)
    for depth, level in enumerate(bottom_up(forks.children), 1):
        below = forks.children[level]
        least[level], greatest[level] = least[below].min(1), greatest[below].max(1)
        depths[level] = depth
    return least, greatest, depths


def _is_always_voted(forest: Forest, roots: Array, least: Array, greatest: Array) -> Array:
    """Sure only where each leaf votes for every target that its tree has."""
    votes, count = forest.votes, forest.target_count
    pairs = np.unique(votes.leaves * count + votes.targets)
    own = np.bincount(pairs // count, minlength=forest.leaf_count)
    if (least[roots] == greatest[roots]).all() and own.all():
        return np.isin(np.arange(count), least[roots])
    return np.asarray(np.bincount(pairs % count, minlength=count) == forest.leaf_count)


def _grouped(takes_part: Array) -> tuple[Array, Array]:
    """Each pass's trees in groups, and its first group. One past the last tree fills gaps."""
    counts = takes_part.sum(1)
    most = max(int(counts.max()), 1)
    abreast = -(-most // -(-most // _ABREAST))
    firsts = np.concatenate([[0], np.cumsum(np.maximum(-(-counts // abreast), 1))])
    groups = np.full(firsts[-1] * abreast, takes_part.shape[1])
    passes, trees = np.nonzero(takes_part)
    within = np.arange(trees.size) - (np.cumsum(counts) - counts)[passes]
    groups[firsts[passes] * abreast + within] = trees
    return groups.reshape(-1, abreast), firsts.astype(np.int32)


def _records(forks: Forks, tops: Array, payloads: Array) -> tuple[Array, Array]:
    """The columns of keys, and the records: those of the `tops`, and then one for each fork."""
    tops = np.resize(tops, (-(-tops.size // 2), 2))
    children = np.concatenate([tops, forks.children])
    is_fork, dtype = children >= 0, forks.bounds.dtype
    inner, outer = children[is_fork], ~children[~is_fork]
    columns, numbers = np.unique(forks.columns, return_inverse=True)
    bound, column, goes_on = (np.zeros(children.shape, dtype) for _ in range(3))
    following = np.arange(len(children))[:, None] * _RECORD + np.arange(2)
    bound[is_fork], bound[~is_fork] = forks.bounds[inner], payloads[outer]
    column[is_fork] = 1 + numbers[inner]
    following[is_fork] = (len(tops) + inner) * _RECORD
    goes_on[is_fork] = (forks.children[inner] >= 0).any(1)
    nodes = np.stack([bound, column, following.astype(dtype), goes_on], 1)
    return columns, nodes.ravel()
