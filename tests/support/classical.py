"""Models of `ai.onnx.ml`: single nodes, random forests, and a plain walk over those."""

import operator
from dataclasses import dataclass, field

import numpy as np
from onnx import helper, numpy_helper

from tests.support.onnx_models import make_model

FEATURES = 5
# Features and splits come from the same few numbers, so that they often tie.
VALUES = np.float32([-np.inf, -2, -1, -1e-42, -0.0, 0, 1e-42, 0.5, 1, 3, np.inf])
TESTS = {
    "LEQ": operator.le,
    "LT": operator.lt,
    "GTE": operator.ge,
    "GT": operator.gt,
    "EQ": operator.eq,
    "NEQ": operator.ne,
    "MEMBER": lambda value, members: value in members,
}
OLD_MODES = tuple(TESTS)[:-1]


def ml_node(op_type, inputs, outputs, **attributes):
    given = {name: value for name, value in attributes.items() if value != []}
    return helper.make_node(op_type, inputs, outputs, domain="ai.onnx.ml", **given)


def ml_model(nodes, inputs, outputs, constants=None, version=3):
    """The first axis of an input with several is symbolic."""
    shapes = {name: ["n", *x.shape[1:]] for name, x in inputs.items() if x.ndim > 1}
    model = make_model(nodes, inputs, outputs, constants, shapes=shapes)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", version))
    return model


def ml_operator(op_type, *arrays, version=3, **attributes):
    """A model of one node, and its inputs."""
    inputs = {f"x{i}": x for i, x in enumerate(arrays)}
    outputs = ["y", "z"][: 1 + op_type.endswith("Classifier")]
    node = ml_node(op_type, list(inputs), outputs, **attributes)
    return ml_model([node], inputs, outputs, version=version), inputs


def random_rows(random, count=37, nan=True, dtype=np.float32):
    return random.choice([*VALUES, *[np.nan] * nan], (count, FEATURES)).astype(dtype)


@dataclass(eq=False)
class Tree:
    """A leaf if it has no sides. Those are for true and for false."""

    votes: dict = field(default_factory=dict)
    sides: tuple = ()
    mode: str = "LEQ"
    feature: int = 0
    split: object = 0.0
    nan_is_true: bool = False

    def nodes(self):
        pending, found = [self], []
        while pending:
            found.append(pending.pop())
            pending += found[-1].sides
        return found

    def reached(self, row):
        tree = self
        while tree.sides:
            value = row[tree.feature]
            holds = tree.nan_is_true if np.isnan(value) else TESTS[tree.mode](value, tree.split)
            tree = tree.sides[not holds]
        return tree


def random_tree(random, depth, targets, modes=OLD_MODES, least_weight=-8):
    """`targets()` gives a leaf's. Weights are eighths, so that sums are exact and often tie."""
    if depth == 0 or random.random() < 0.15:
        return Tree({int(target): random.integers(least_weight, 9) / 8 for target in targets()})
    mode = str(random.choice(modes))
    split = random.choice(VALUES, random.integers(1, 7) if mode == "MEMBER" else None)
    sides = tuple(random_tree(random, depth - 1, targets, modes, least_weight) for _ in range(2))
    return Tree({}, sides, mode, int(random.integers(FEATURES)), split, random.random() < 0.5)


def aggregated(trees, rows, count, aggregate="SUM"):
    combine = {"SUM": sum, "AVERAGE": lambda w: sum(w) / len(trees), "MIN": min, "MAX": max}
    scores = np.zeros((len(rows), count), rows.dtype)
    for row, result in zip(rows, scores, strict=True):
        votes = [tree.reached(row).votes for tree in trees]
        for target in set().union(*votes):
            result[target] = combine[aggregate]([v[target] for v in votes if target in v])
    return scores


def as_nodes(trees, prefix):
    """The attributes of the older operators."""
    nodes, votes = [], []
    for number, tree in enumerate(trees):
        ids = {node: at for at, node in enumerate(tree.nodes())}
        for node, at in ids.items():
            mode = f"BRANCH_{node.mode}" if node.sides else "LEAF"
            sides = [ids[side] for side in node.sides] or [0, 0]
            nodes.append(
                (number, at, mode, node.feature, float(node.split), *sides, int(node.nan_is_true))
            )
            votes += [(number, at, *vote) for vote in node.votes.items()]
    names = "treeids nodeids modes featureids values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in [*names.split(), "missing_value_tracks_true"]]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*nodes, strict=True), *zip(*votes, strict=True)]
    return dict(zip(names, map(list, columns), strict=False))


def as_branches_and_leaves(trees, dtype):
    """The attributes of `TreeEnsemble`. Each leaf must have one vote."""
    trees = [tree if tree.sides else Tree(sides=(tree, tree)) for tree in trees]
    nodes = dict.fromkeys(node for tree in trees for node in tree.nodes())
    branches, leaves = [n for n in nodes if n.sides], [n for n in nodes if not n.sides]
    ids = {node: at for kind in (branches, leaves) for at, node in enumerate(kind)}
    targets, weights = zip(*(vote for leaf in leaves for vote in leaf.votes.items()), strict=True)
    members = [x for n in branches if n.mode == "MEMBER" for x in (*n.split, np.nan)]

    def tensor(values, dtype=dtype):
        return numpy_helper.from_array(np.array(values, dtype))

    attributes = {
        "tree_roots": [ids[tree] for tree in trees],
        "nodes_modes": tensor([list(TESTS).index(n.mode) for n in branches], np.uint8),
        "nodes_featureids": [n.feature for n in branches],
        "nodes_splits": tensor([0 if n.mode == "MEMBER" else n.split for n in branches]),
        "nodes_missing_value_tracks_true": [int(n.nan_is_true) for n in branches],
        "leaf_targetids": list(targets),
        "leaf_weights": tensor(weights),
    }
    for at, side in enumerate(["true", "false"]):
        attributes[f"nodes_{side}nodeids"] = [ids[n.sides[at]] for n in branches]
        attributes[f"nodes_{side}leafs"] = [int(not n.sides[at].sides) for n in branches]
    return attributes | ({"membership_values": tensor(members)} if members else {})
