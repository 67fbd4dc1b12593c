"""Operators that make a tensor from a few numbers."""

from collections.abc import Callable

import numpy as np

from variform.builder import Scalar, Tensor, arrays
from variform.builder.core import normalize_axis
from variform.builder.dtypes import FLOAT32, INT32, INT64, is_float
from variform.builder.host import LARGEST_SIZE
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable
from variform.ir.expressions import Size, ceildiv

OPERATORS = OperatorTable()


@OPERATORS.define("Constant")
def constant(node: Node) -> Tensor:
    make = node.builder.constant
    readers: dict[str, Callable[[str], Tensor]] = {
        "value": node.tensor,
        "sparse_value": node.tensor,
        "value_int": lambda name: make(node.int(name), INT64),
        "value_ints": lambda name: make(node.ints(name), INT64),
        "value_float": lambda name: make(node.float(name), FLOAT32),
        "value_floats": lambda name: make(node.floats(name), FLOAT32),
    }
    for name, read in readers.items():
        if node.has(name):
            return read(name)
    raise CompileError("needs a value that is made of numbers")


@OPERATORS.define("ConstantOfShape")
def constant_of_shape(node: Node, shape: Tensor) -> Tensor:
    value = node.tensor("value") if node.has("value") else node.builder.constant(0, FLOAT32)
    return arrays.expand(arrays.reshape(value, []), shape.sizes())


def real_to_size(x: Tensor) -> list[Size]:
    """Whole floats as sizes for the host. One that is too great, or NaN, becomes -1."""
    return x.map(lambda x: (abs(x) < LARGEST_SIZE).select(x, -1).astype(INT32)).sizes()


@OPERATORS.define("Range", widen=True)
def range_operator(node: Node, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    start, limit, delta = (arrays.reshape(each, []) for each in (start, limit, delta))
    host = node.host
    if is_float(start.dtype):
        (count,) = real_to_size(((limit - start) / delta).ceil().maximum(0))
    else:
        span, step = limit.size() - start.size(), delta.size()
        stride = host.maximum(step, -step)
        host.require_at_least(stride, 1, "delta is 0")
        distance = host.select(host.less(step, 0), -span, span)
        count = host.maximum(ceildiv(distance, host.maximum(stride, 1)), 0)
    positions = node.builder.generate([count], lambda i: i.astype(start.dtype))
    return positions.map(lambda i, start, delta: i * delta + start, start, delta)


@OPERATORS.define("EyeLike")
def eye_like(node: Node, x: Tensor) -> Tensor:
    arrays.require_rank(x, "the input", 2)
    dtype, offset = node.dtype("dtype", x.dtype), node.int("k")
    return node.builder.generate(x.shape, lambda i, j: (j - i).equals(offset).astype(dtype))


@OPERATORS.define("OneHot")
def one_hot(node: Node, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    axis = normalize_axis(node.int("axis"), indices.rank + 1)
    count = real_to_size(depth.floor())[0] if is_float(depth.dtype) else depth.size()
    arrays.require_shape(values, [2], "values")
    integer = INT32 if is_float(indices.dtype) or indices.dtype == np.int32 else INT64
    positions = node.builder.generate([count], lambda i: i.astype(integer))

    def element(index: Scalar, position: Scalar) -> Scalar:
        index = index.astype(integer)
        if node.opset >= 11:
            index = (index < 0).select(index + count, index)
        return index.equals(position).select(values[[1]], values[[0]])

    spread = arrays.unsqueeze(indices, axis)
    return spread.map(element, arrays.along(positions, axis, spread.rank))
