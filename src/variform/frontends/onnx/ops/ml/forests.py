"""Reading either of ONNX's two encodings of trees as arrays, and checking them."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from variform.builder.dtypes import Array
from variform.builder.host import LARGEST_SIZE
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.ml.attributes import (
    elements,
    floats,
    integers,
    require_below,
    require_length,
)


class Mode(IntEnum):
    """A branch's test, numbered as `TreeEnsemble` does."""

    LEQ = 0
    LT = 1
    GTE = 2
    GT = 3
    EQ = 4
    NEQ = 5
    MEMBER = 6


_LEAF = -1
_MODES = {"LEAF": _LEAF} | {f"BRANCH_{mode.name}": mode for mode in Mode if mode != Mode.MEMBER}


class Branches(NamedTuple):
    """One entry for each. A child is a branch's position, or `~position` for a leaf."""

    features: Array
    modes: Array
    splits: Array
    nan_is_true: Array
    if_true: Array
    if_false: Array


class Votes(NamedTuple):
    leaves: Array
    targets: Array
    weights: Array


class Forest(NamedTuple):
    """Trees may share branches and leaves. A root is written as a child is."""

    roots: Array
    branches: Branches
    # For each value in a set, the `MEMBER` branch that tests for it; and the values.
    members: tuple[Array, Array]
    leaf_count: int
    votes: Votes
    target_count: int


def from_nodes(node: Node, prefix: str, target_count: int) -> Forest:
    """The older encoding, with ids for all nodes. The votes' attributes start with `prefix`."""
    names = node.strings("nodes_modes", [])
    if unknown := set(names).difference(_MODES):
        raise CompileError(f"{min(unknown)!r} is not a mode of a node")
    if not names:
        raise CompileError("has no trees")
    modes = np.fromiter(map(_MODES.__getitem__, names), np.int64, len(names))
    trees, ids, features, if_true, if_false = (
        require_length(f"nodes_{name}", integers(node, f"nodes_{name}"), modes.size)
        for name in ("treeids", "nodeids", "featureids", "truenodeids", "falsenodeids")
    )
    is_branch = modes != _LEAF
    numbers = np.where(is_branch, np.cumsum(is_branch) - 1, -np.cumsum(~is_branch))
    index = _NodeIndex(trees, ids)
    children = [index.find(trees[is_branch], each[is_branch]) for each in (if_true, if_false)]
    branches = Branches(
        require_below("nodes_featureids", features[is_branch], LARGEST_SIZE),
        modes[is_branch],
        require_length("nodes_values", floats(node, "nodes_values"), modes.size)[is_branch],
        _nan_is_true(node, modes.size)[is_branch],
        *(numbers[each] for each in children),
    )
    weights = floats(node, f"{prefix}_weights")
    vote_trees, vote_ids, targets = (
        require_length(f"{prefix}_{name}", integers(node, f"{prefix}_{name}"), weights.size)
        for name in ("treeids", "nodeids", "ids")
    )
    require_below(f"{prefix}_ids", targets, target_count)
    voters = numbers[index.find(vote_trees, vote_ids)]
    # Old exporters give weights to branches too.
    votes = Votes(*(each[voters < 0] for each in (~voters, targets, weights)))
    roots = numbers[_roots(trees, np.concatenate(children))]
    no_members = (np.zeros(0, np.int64), branches.splits[:0])
    return Forest(roots, branches, no_members, int((~is_branch).sum()), votes, target_count)


class _NodeIndex:
    """Finds nodes by their tree and their id."""

    def __init__(self, trees: Array, ids: Array) -> None:
        self._trees, self._ids = trees, ids
        self._distinct = np.unique(trees), np.unique(ids)
        keys = self._keys(trees, ids)
        self._order = np.argsort(keys, kind="stable")
        self._sorted = keys[self._order]
        for twice in self._order[1:][np.diff(self._sorted) == 0][:1]:
            raise CompileError(f"tree {trees[twice]} has node {ids[twice]} twice")

    def _keys(self, trees: Array, ids: Array) -> Array:
        all_trees, all_ids = self._distinct
        return np.searchsorted(all_trees, trees) * all_ids.size + np.searchsorted(all_ids, ids)

    def find(self, trees: Array, ids: Array) -> Array:
        nearest = np.searchsorted(self._sorted, self._keys(trees, ids))
        found: Array = self._order[np.minimum(nearest, self._order.size - 1)]
        for wrong in np.flatnonzero((self._trees[found] != trees) | (self._ids[found] != ids))[:1]:
            raise CompileError(f"tree {trees[wrong]} has no node {ids[wrong]}")
        return found


def _roots(trees: Array, children: Array) -> Array:
    """Each tree's first node that is no child, in the order that the trees are listed."""
    orphans = np.flatnonzero(np.bincount(children, minlength=trees.size) == 0)
    rooted, firsts = np.unique(trees[orphans], return_index=True)
    for tree in np.setdiff1d(trees, rooted)[:1]:
        raise CompileError(f"tree {tree} has a cycle")
    return np.sort(orphans[firsts])


def _nan_is_true(node: Node, count: int) -> Array:
    name = "nodes_missing_value_tracks_true"
    flags = require_length(name, integers(node, name), count, 0)
    return np.asarray(flags != 0) if flags.size else np.zeros(count, bool)


def from_branches_and_leaves(node: Node) -> Forest:
    """The encoding of `TreeEnsemble`."""
    modes = require_below("nodes_modes", elements(node, "nodes_modes").astype(np.int64), len(Mode))
    weights = elements(node, "leaf_weights")

    def column(name: str) -> Array:
        return require_length(name, integers(node, name), modes.size)

    def children(side: str) -> Array:
        name, is_leaf = f"nodes_{side}nodeids", column(f"nodes_{side}leafs") != 0
        ids = column(name)
        require_below(name, ids[is_leaf], weights.size)
        require_below(name, ids[~is_leaf], modes.size)
        return np.where(is_leaf, ~ids, ids)

    branches = Branches(
        require_below("nodes_featureids", column("nodes_featureids"), LARGEST_SIZE),
        modes,
        require_length("nodes_splits", elements(node, "nodes_splits"), modes.size),
        _nan_is_true(node, modes.size),
        children("true"),
        children("false"),
    )
    roots = require_below("tree_roots", integers(node, "tree_roots"), modes.size)
    if not roots.size:
        raise CompileError("has no trees")
    target_count = node.int("n_targets")
    targets = require_length("leaf_targetids", integers(node, "leaf_targetids"), weights.size)
    require_below("leaf_targetids", targets, target_count)
    votes = Votes(np.arange(weights.size), targets, weights)
    return Forest(roots, branches, _members(node, modes), weights.size, votes, target_count)


def _members(node: Node, modes: Array) -> tuple[Array, Array]:
    owners = np.flatnonzero(modes == Mode.MEMBER)
    values = elements(node, "membership_values") if owners.size else np.zeros(0, np.float32)
    is_end = np.isnan(values)
    # The last set needn't be followed by a NaN.
    count = int(is_end.sum()) + (not is_end[-1:].all())
    if count != owners.size:
        raise CompileError(f"attribute 'membership_values' has {count} sets, not {owners.size}")
    return owners[np.cumsum(is_end)[~is_end]], values[~is_end]
