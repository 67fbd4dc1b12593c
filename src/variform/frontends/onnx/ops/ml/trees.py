"""The three operators for ensembles of trees."""

import numpy as np

from variform.builder import Tensor, arrays
from variform.builder.dtypes import FLOAT32, FLOAT64, Array
from variform.errors import CompileError
from variform.frontends.onnx.labels import Strings
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.ml import forests, scores, walking
from variform.frontends.onnx.ops.ml.attributes import (
    class_labels,
    feature_rows,
    floats,
    require_length,
)
from variform.frontends.onnx.ops.ml.forests import Forest
from variform.frontends.onnx.table import ML, OperatorTable

OPERATORS = OperatorTable()

# In the order that `TreeEnsemble` numbers them.
_AGGREGATES = {
    "AVERAGE": walking.SUM,
    "SUM": walking.SUM,
    "MIN": walking.MINIMUM,
    "MAX": walking.MAXIMUM,
}


def _features(x: Tensor, forest: Forest) -> Tensor:
    numbers = (x, forest.branches.splits, forest.members[1], forest.votes.weights)
    return feature_rows(x, FLOAT64 if any(each.dtype == FLOAT64 for each in numbers) else FLOAT32)


def _plus(totals: Tensor, base: Array) -> Tensor:
    return totals + totals.builder.constant(base, totals.dtype) if base.any() else totals


def _aggregated(forest: Forest, x: Tensor, aggregate: str) -> Tensor:
    x = _features(x, forest)
    totals, is_always_voted = walking.totals(forest, x, _AGGREGATES[aggregate])
    if aggregate == "AVERAGE":
        return totals / forest.roots.size
    if aggregate == "SUM" or is_always_voted.all():
        return totals
    return walking.is_voted(forest, x).select(totals, 0)


@OPERATORS.define("TreeEnsemble", since=5, domain=ML, widen=True)
def tree_ensemble(node: Node, x: Tensor) -> Tensor:
    def numbered(name: str, choices: tuple[str, ...]) -> str:
        if not 0 <= (number := node.int(name)) < len(choices):
            raise CompileError(f"{name} {number} is not one of 0 to {len(choices) - 1}")
        return choices[number]

    forest = forests.from_branches_and_leaves(node)
    totals = _aggregated(forest, x, numbered("aggregate_function", tuple(_AGGREGATES)))
    return scores.transformed(totals, numbered("post_transform", scores.TRANSFORMS)).astype(x.dtype)


@OPERATORS.define("TreeEnsembleRegressor", domain=ML)
def regressor(node: Node, x: Tensor) -> Tensor:
    forest = forests.from_nodes(node, "target", node.int("n_targets"))
    base = require_length("base_values", floats(node, "base_values"), forest.target_count, 0)
    totals = _aggregated(forest, x, node.choice("aggregate_function", *_AGGREGATES))
    return scores.transformed(_plus(totals, base), scores.transform_of(node)).astype(FLOAT32)


@OPERATORS.define("TreeEnsembleClassifier", domain=ML)
def classifier(node: Node, x: Tensor) -> tuple[Tensor | Strings, Tensor]:
    labels, transform = class_labels(node), scores.transform_of(node)
    forest = forests.from_nodes(node, "class", labels.size)
    x, base = _features(x, forest), floats(node, "base_values")
    require_length("base_values", base, labels.size, 0, *[1] * (labels.size == 2))
    voted = np.unique(forest.votes.targets).tolist()
    is_binary = labels.size == 2 and (voted == [0] or (voted == [1] and base.size < 2))
    winners, result = (_by_one_score if is_binary else _by_top_score)(forest, x, base, transform)
    return scores.labelled(winners, labels), result.astype(FLOAT32)


def _by_top_score(forest: Forest, x: Tensor, base: Array, transform: str) -> tuple[Tensor, Tensor]:
    totals, is_always_voted = walking.totals(forest, x)
    rivals = totals = _plus(totals, np.pad(base, (0, forest.target_count - base.size)))
    # A class with neither a vote nor a base value doesn't win, though its 0 may be the top score.
    if not (base.size or is_always_voted.all() or (forest.votes.weights > 0).all()):
        rivals = walking.is_voted(forest, x).select(totals, -np.inf)
    return scores.first_greatest(rivals), scores.transformed(totals, transform)


def _by_one_score(forest: Forest, x: Tensor, base: Array, transform: str) -> tuple[Tensor, Tensor]:
    """All votes name one of two classes, and speak for the second. The rules are ONNX Runtime's."""
    votes = forest.votes
    column, is_probability = int(votes.targets[0]), bool((votes.weights >= 0).all())
    single = forest._replace(votes=votes._replace(targets=votes.targets * 0), target_count=1)
    score = _plus(walking.totals(single, x).scores, base[: 1 - column])
    winners = scores.exceeds(score, 0, 0.5 if is_probability else 0)
    if column == 0 and base.size < 2:
        return winners, scores.both_classes(score, transform, is_probability)
    return winners, scores.transformed(
        arrays.pad(score, [0, column], [0, 1 - column], 0), transform
    )
