"""From a model's raw scores to its outputs: the transforms, and the winning class."""

import math

import numpy as np

from variform.builder import Scalar, Tensor, reducing
from variform.builder.dtypes import INT32, INT64, Array
from variform.frontends.onnx.labels import Strings
from variform.frontends.onnx.node import Node

# In the order that `TreeEnsemble` numbers them.
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
# `SOFTMAX_ZERO` takes a score up to this size for zero.
_ZERO = 1e-7
# Of Winitzki's formula for the inverse of erf, which ONNX's reference and ONNX Runtime both use.
_WINITZKI = 0.147


def transform_of(node: Node) -> str:
    return node.choice("post_transform", *TRANSFORMS)


def logistic(x: Scalar) -> Scalar:
    return 1 / (1 + (-x).exp())


def _probit(p: Scalar) -> Scalar:
    x = p * 2 - 1
    log = ((1 - x) * (1 + x)).log()
    half, term = log * 0.5 + 2 / (math.pi * _WINITZKI), log * (-1 / _WINITZKI)
    root = (half * half + term).sqrt()
    size = ((half > 0).select(term / (root + half), root - half) * 2).sqrt()
    return (x < 0).select(-size, size)


def _softmax_of_nonzero(scores: Tensor) -> Tensor:
    kept = scores.map(lambda x: (abs(x) <= _ZERO).select(-np.inf, x))
    return reducing.softmax(kept, 1)


def transformed(scores: Tensor, transform: str) -> Tensor:
    match transform:
        case "SOFTMAX":
            return reducing.softmax(scores, 1)
        case "SOFTMAX_ZERO":
            return _softmax_of_nonzero(scores)
        case "LOGISTIC":
            return scores.map(logistic)
        case "PROBIT":
            return scores.map(_probit)
    return scores


def both_classes(score: Tensor, transform: str, is_probability: bool) -> Tensor:
    """Two columns from the second class's. As in ONNX Runtime, no softmax is applied."""
    builder = score.builder

    def element(row: Scalar, column: Scalar) -> Scalar:
        own, is_second = score[[row, 0]], column.astype(INT32).equals(1)
        if transform == "LOGISTIC":
            return logistic(is_second.select(own, -own))
        if transform == "PROBIT":
            return _probit(is_second.select(own, 1 - own))
        return is_second.select(own, 1 - own if is_probability else -own)

    return builder.generate([score.shape[0], 2], element)


def first_greatest(scores: Tensor) -> Tensor:
    """For each row, a column."""

    def element(row: Scalar) -> Scalar:
        def compare(column: Scalar, best: Scalar, score: Scalar) -> list[Scalar]:
            is_better = (rival := scores[[row, column]]) > score
            return [is_better.select(column.astype(INT32), best), is_better.select(rival, score)]

        start = [row.body.number(0, INT32), scores[[row, 0]]]
        return row.body.loop(1, scores.shape[1], start, compare)[0]

    return scores.builder.generate(scores.shape[:1], element)


def exceeds(scores: Tensor, column: int, limit: float) -> Tensor:
    """For each row, 1 or 0."""
    return scores.builder.generate(
        scores.shape[:1], lambda row: (scores[[row, column]] > limit).astype(INT32)
    )


def labelled(positions: Tensor, labels: Array) -> Tensor | Strings:
    """The labels at some positions, which are in bounds. Strings are objects."""
    if labels.dtype == object:
        return Strings(positions.astype(INT64), tuple(labels))
    if labels.dtype.kind == "i" and np.array_equal(labels, np.arange(labels.size)):
        return positions.astype(labels.dtype)
    table = positions.builder.constant(labels)
    return positions.map(lambda position: table[position])
