"""Linear classifiers and regressors."""

from variform.builder import Tensor, reducing
from variform.builder.dtypes import FLOAT32, Array
from variform.frontends.onnx.labels import Strings
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.ml import scores
from variform.frontends.onnx.ops.ml.attributes import (
    class_labels,
    feature_rows,
    floats,
    matrix,
    require_length,
)
from variform.frontends.onnx.table import ML, OperatorTable

OPERATORS = OperatorTable()


def affine(x: Tensor, coefficients: Array, intercepts: Array) -> Tensor:
    """A column for each row of `coefficients`."""
    builder = x.builder
    x = feature_rows(x, FLOAT32, coefficients.shape[1])
    products = reducing.matmul(x, builder.constant(coefficients.T.copy(), x.dtype))
    return products + builder.constant(intercepts, x.dtype) if intercepts.size else products


def _raw_scores(node: Node, x: Tensor, count: int) -> Tensor:
    intercepts = require_length("intercepts", floats(node, "intercepts"), count, 0)
    return affine(x, matrix("coefficients", floats(node, "coefficients"), count), intercepts)


@OPERATORS.define("LinearRegressor", domain=ML)
def regressor(node: Node, x: Tensor) -> Tensor:
    return scores.transformed(_raw_scores(node, x, node.int("targets")), scores.transform_of(node))


@OPERATORS.define("LinearClassifier", domain=ML)
def classifier(node: Node, x: Tensor) -> tuple[Tensor | Strings, Tensor]:
    labels, transform = class_labels(node, "classlabels_ints"), scores.transform_of(node)
    sizes = (floats(node, "intercepts").size, floats(node, "coefficients").size)
    if labels.size == 2 and (sizes[0] == 1 or sizes == (0, x.shape[-1] if x.rank else 0)):
        score = _raw_scores(node, x, 1)
        winners = scores.exceeds(score, 0, 0)
        return scores.labelled(winners, labels), scores.both_classes(score, transform, True)
    raw = _raw_scores(node, x, labels.size)
    return scores.labelled(scores.first_greatest(raw), labels), scores.transformed(raw, transform)
