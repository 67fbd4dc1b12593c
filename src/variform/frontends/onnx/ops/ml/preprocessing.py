"""Scaling, filling in and picking numeric features."""

from variform.builder import Scalar, Tensor, arrays, reducing
from variform.builder.dtypes import FLOAT32, FLOAT64, Array, DType, is_float
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.ml.attributes import floats, integers, require_length
from variform.frontends.onnx.table import ML, OperatorTable
from variform.ir.expressions import product

OPERATORS = OperatorTable()


def _per_feature(x: Tensor, name: str, values: Array, dtype: DType) -> Tensor:
    """One number for all features, or one for each."""
    host = x.builder.host
    host.require(x.rank > 0, "its input can't be a scalar")
    host.require(values.size > 0, f"needs attribute {name!r}")
    if values.size > 1:
        message = f"attribute {name!r} is for {values.size} features"
        host.require_equal(x.shape[-1], values.size, message)
    return x.builder.constant(values, dtype)


@OPERATORS.define("Scaler", domain=ML)
def scaler(node: Node, x: Tensor) -> Tensor:
    x = x if x.dtype == FLOAT64 else x.astype(FLOAT32)
    offset, scale = (_per_feature(x, n, floats(node, n), x.dtype) for n in ("offset", "scale"))
    return ((x - offset) * scale).astype(FLOAT32)


@OPERATORS.define("Normalizer", domain=ML)
def normalizer(node: Node, x: Tensor) -> Tensor:
    arrays.require_rank(x, "its input", 1, 2)
    x, norm = x.astype(FLOAT32), node.choice("norm", "MAX", "L1", "L2")
    if norm == "MAX":
        divisors = reducing.reduce(reducing.MAXIMUM, x, [-1])
    elif norm == "L1":
        divisors = reducing.reduce(reducing.SUM, abs(x), [-1])
    else:
        divisors = reducing.reduce(reducing.SUM, x * x, [-1]).sqrt()
    return x.map(lambda value, divisor: divisor.equals(0).select(value, value / divisor), divisors)


@OPERATORS.define("Binarizer", domain=ML)
def binarizer(node: Node, x: Tensor) -> Tensor:
    real = x if is_float(x.dtype) else x.astype(FLOAT64)
    return (real > node.float("threshold")).astype(x.dtype)


@OPERATORS.define("Imputer", domain=ML)
def imputer(node: Node, x: Tensor) -> Tensor:
    if is_float(x.dtype):
        name, missing = "imputed_value_floats", node.float("replaced_value_float")
        values = floats(node, name)
    else:
        name, missing = "imputed_value_int64s", node.int("replaced_value_int64")
        values = integers(node, name)

    def filled(value: Scalar, instead: Scalar) -> Scalar:
        is_missing = value.equals(missing) if missing == missing else value.is_nan()
        return is_missing.select(instead, value)

    return x.map(filled, _per_feature(x, name, values, x.dtype))


@OPERATORS.define("ArrayFeatureExtractor", domain=ML)
def extractor(node: Node, x: Tensor, indices: Tensor) -> Tensor:
    node.host.require(x.rank > 0, "its input can't be a scalar")
    taken = arrays.take(x, arrays.flatten(indices), -1, wraps=False)
    # Exporters count on this axis, which ONNX Runtime adds.
    return taken if x.rank > 1 else arrays.unsqueeze(taken, 0)


@OPERATORS.define("FeatureVectorizer", domain=ML)
def vectorizer(node: Node, *inputs: Tensor) -> Tensor:
    widths = require_length("inputdimensions", integers(node, "inputdimensions"), len(inputs))

    def fitted(x: Tensor, width: int) -> Tensor:
        """Cut, or filled up with zeros."""
        rows, features = (x.shape[0], x.shape[1:]) if x.rank > 1 else (1, x.shape)
        x = arrays.reshape(x.astype(FLOAT32), [rows, product(features)])
        kept = arrays.narrow(x, 1, 0, node.host.minimum(x.shape[1], width))
        if kept.shape[1] == width:
            return kept
        return arrays.insert(kept, node.builder.full([rows, width], 0, FLOAT32), [0, 0])

    return arrays.concatenate(list(map(fitted, inputs, widths.tolist())), 1)
