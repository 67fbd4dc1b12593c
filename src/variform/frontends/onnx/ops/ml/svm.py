"""Support vector machines, as libsvm defines them."""

from itertools import combinations

import numpy as np

from variform.builder import Scalar, Tensor, reducing
from variform.builder.dtypes import FLOAT32, INT32, Array
from variform.dialects import math
from variform.frontends.onnx.labels import Strings
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.ml import scores
from variform.frontends.onnx.ops.ml.attributes import (
    class_labels,
    feature_rows,
    floats,
    integers,
    matrix,
    require_below,
    require_length,
)
from variform.frontends.onnx.ops.ml.coupling import coupled
from variform.frontends.onnx.ops.ml.linear import affine
from variform.frontends.onnx.table import ML, OperatorTable
from variform.ir.affine import dims

OPERATORS = OperatorTable()

# With more classes, a matrix of each vector's weight in each pair's decision is nearly all zeros.
_MOST_DENSE_CLASSES = 16
_LEAST_PROBABILITY = 1e-7


def _similarities(node: Node, x: Tensor, count: int) -> Tensor:
    """The kernel function of each row and each support vector."""
    builder = node.builder
    vectors = matrix("support_vectors", floats(node, "support_vectors"), count)
    parameters = require_length("kernel_params", floats(node, "kernel_params"), 3, 0)
    gamma, offset, degree = parameters.tolist() or (0, 0, 0)
    kernel = node.choice("kernel_type", "LINEAR", "POLY", "RBF", "SIGMOID")
    x, columns = feature_rows(x, FLOAT32, vectors.shape[1]), builder.constant(vectors.T.copy())
    if kernel == "RBF":
        # The square isn't multiplied out, since its terms cancel for features far from 0.
        row, vector, feature = dims(3)
        distances = builder.reduce(
            [x.shape[0], count],
            x.shape[1:],
            [x.at(row, feature), columns.at(feature, vector)],
            0,
            FLOAT32,
            lambda total, a, b: total + (gap := a - b) * gap,
        )
        return (distances * -gamma).exp()
    products = reducing.matmul(x, columns)
    if kernel == "LINEAR":
        return products
    products = products * gamma + offset
    return products.tanh() if kernel == "SIGMOID" else products.call(math.PowFOp, degree)


@OPERATORS.define("SVMRegressor", domain=ML)
def regressor(node: Node, x: Tensor) -> Tensor:
    coefficients, rho = floats(node, "coefficients"), require_length("rho", floats(node, "rho"), 1)
    if count := node.int("n_supports"):
        x = _similarities(node, x, require_length("coefficients", coefficients, count).size)
    raw = affine(x, matrix("coefficients", coefficients, 1), rho)
    if node.flag("one_class"):
        raw = raw.map(lambda score: (score > 0).select(score.like(1), -1))
    return scores.transformed(raw, scores.transform_of(node))


@OPERATORS.define("SVMClassifier", domain=ML)
def classifier(node: Node, x: Tensor) -> tuple[Tensor | Strings, Tensor]:
    labels, transform = class_labels(node, "classlabels_ints"), scores.transform_of(node)
    counts = require_below("vectors_per_class", integers(node, "vectors_per_class"), 2**31)
    if not counts.any():
        winners, raw = _without_vectors(node, x, labels.size)
        return scores.labelled(winners, labels), scores.transformed(raw, transform)
    node.host.require(labels.size > 1, "needs two classes or more")
    decisions = _decisions(node, x, require_length("vectors_per_class", counts, labels.size))
    if floats(node, "prob_a").size:
        result = scores.transformed(_probabilities(node, decisions, labels.size), transform)
    elif labels.size == 2:
        result = scores.both_classes(decisions, transform, is_probability=transform != "NONE")
    else:
        result = scores.transformed(decisions, transform)
    return scores.labelled(scores.first_greatest(_wins(decisions, labels.size)), labels), result


def _without_vectors(node: Node, x: Tensor, classes: int) -> tuple[Tensor, Tensor]:
    """A linear score for each class. The rule for two classes is ONNX Runtime's."""
    coefficients, rho = floats(node, "coefficients"), floats(node, "rho")
    node.host.require(rho.size > 0, "needs attribute 'rho'")
    raw = affine(x, matrix("coefficients", coefficients, classes), rho[:1])
    winners = scores.first_greatest(raw)
    if classes == 2 and not floats(node, "prob_a").size:
        top = reducing.reduce(reducing.MAXIMUM, raw, [1], keep=False)
        winners = (top >= 0.5 if (coefficients >= 0).all() else top > 0).select(1, winners)
    return winners, raw


def _pairs(classes: int) -> Array:
    """In the order of their decisions."""
    return np.array(list(combinations(range(classes), 2)), np.int32)


def _pair_numbers(classes: int) -> Array:
    """For two classes in either order, their decision's column."""
    numbers = np.zeros((classes, classes), np.int32)
    first, second = _pairs(classes).T
    numbers[first, second] = numbers[second, first] = np.arange(first.size)
    return numbers


def _decisions(node: Node, x: Tensor, counts: Array) -> Tensor:
    """For each pair of classes, a number that is positive if the first wins."""
    builder, classes, total = node.builder, counts.size, int(counts.sum())
    rho = require_length("rho", floats(node, "rho"), classes * (classes - 1) // 2)
    # A vector has a row for each class but its own.
    listed = require_length("coefficients", floats(node, "coefficients"), (classes - 1) * total)
    coefficients, similarities = listed.reshape(-1, total), _similarities(node, x, total)
    if classes <= _MOST_DENSE_CLASSES:
        own, rival = np.repeat(np.arange(classes), counts), np.arange(classes - 1)[:, None]
        weights = np.zeros((rho.size, total), np.float32)
        weights[_pair_numbers(classes)[own, rival + (rival >= own)], np.arange(total)] = (
            coefficients
        )
        return affine(similarities, weights, rho)
    table, pairs, offsets = map(builder.constant, (coefficients, _pairs(classes), rho))
    starts = builder.constant(np.concatenate([[0], np.cumsum(counts)]), INT32)

    def decision(row: Scalar, pair: Scalar) -> Scalar:
        def plus_class(total: Scalar, own: Scalar, line: Scalar) -> Scalar:
            def add(at: Scalar, total: Scalar) -> list[Scalar]:
                return [total + table[[line, at]] * similarities[[row, at]]]

            return row.body.loop(starts[own], starts[own + 1], [total], add)[0]

        first, second = pairs[[pair, 0]], pairs[[pair, 1]]
        return plus_class(plus_class(offsets[pair], first, second - 1), second, first)

    return builder.generate([similarities.shape[0], rho.size], decision)


def _wins(decisions: Tensor, classes: int) -> Tensor:
    """Over how many others each class wins."""
    builder = decisions.builder
    numbers = builder.constant(_pair_numbers(classes))

    def count(row: Scalar, own: Scalar) -> Scalar:
        def add(rival: Scalar, total: Scalar) -> list[Scalar]:
            is_first = decisions[[row, numbers[[own, rival]]]] > 0
            return [total + is_first.select(own < rival, own > rival).astype(INT32)]

        return row.body.loop(0, classes, [row.body.number(0, INT32)], add)[0]

    return builder.generate([decisions.shape[0], classes], count)


def _probabilities(node: Node, decisions: Tensor, classes: int) -> Tensor:
    builder, numbers = node.builder, node.builder.constant(_pair_numbers(classes))
    slopes, offsets = (
        builder.constant(require_length(name, floats(node, name), classes * (classes - 1) // 2))
        for name in ("prob_a", "prob_b")
    )

    def chance(own: Scalar, rival: Scalar, row: Scalar) -> Scalar:
        pair = numbers[[own, rival]]
        first = scores.logistic(-(decisions[[row, pair]] * slopes[pair] + offsets[pair]))
        first = first.clamp(_LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY)
        return own.equals(rival).select(0, (own < rival).select(first, 1 - first))

    return coupled(builder.generate([classes, classes, decisions.shape[0]], chance))
