"""What the classical operators read alike: long lists of numbers, labels, and rows of features."""

import numpy as np

from variform.builder import Tensor, arrays
from variform.builder.dtypes import Array, DType
from variform.errors import CompileError
from variform.frontends.onnx.node import Node


def integers(node: Node, name: str) -> Array:
    return np.array(node.ints(name, []), np.int64)


def floats(node: Node, name: str) -> Array:
    """A list of floats, or the tensor that may stand in for it."""
    if node.has(f"{name}_as_tensor"):
        return elements(node, f"{name}_as_tensor")
    return np.array(node.floats(name, []), np.float32)


def elements(node: Node, name: str) -> Array:
    """Of a tensor attribute."""
    found = node.tensor(name).constant
    assert found is not None
    return found.ravel()


def require_length(name: str, values: Array, *lengths: int) -> Array:
    if values.size not in lengths:
        wanted = " or ".join(map(str, dict.fromkeys(lengths)))
        raise CompileError(f"attribute {name!r} has {values.size} entries, not {wanted}")
    return values


def require_below(name: str, values: Array, limit: int) -> Array:
    wrong = values[(values < 0) | (values >= limit)]
    if wrong.size:
        raise CompileError(f"attribute {name!r} has {wrong[0]}, outside 0 to {limit - 1}")
    return values


def matrix(name: str, values: Array, rows: int) -> Array:
    if rows < 1 or not values.size or values.size % rows:
        raise CompileError(f"attribute {name!r} has {values.size} entries, not {rows} whole rows")
    return values.reshape(rows, -1)


def strings(node: Node, name: str) -> Array:
    return np.array(node.strings(name, []), object)


def class_labels(node: Node, integers_name: str = "classlabels_int64s") -> Array:
    """Integers, or strings as objects."""
    named, numbered = strings(node, "classlabels_strings"), integers(node, integers_name)
    if bool(named.size) == bool(numbered.size):
        raise CompileError(f"needs one of 'classlabels_strings' and {integers_name!r}")
    return named if named.size else numbered


def feature_rows(x: Tensor, dtype: DType, count: int | None = None) -> Tensor:
    """The input as a matrix, with `count` features in a row. A vector is one row."""
    arrays.require_rank(x, "its input", 1, 2)
    x = (x if x.rank == 2 else arrays.unsqueeze(x, 0)).astype(dtype)
    if count is None:
        return x
    x.builder.host.require_equal(x.shape[1], count, f"its input must have {count} features")
    return x if isinstance(x.shape[1], int) else arrays.reshape(x, [x.shape[0], count])
