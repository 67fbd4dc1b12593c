"""Looking categories up, and naming columns."""

import numpy as np
import onnx

from variform.builder import Scalar, Tensor, arrays
from variform.builder.dtypes import FLOAT32, INT32, INT64, Array, is_float
from variform.errors import CompileError
from variform.frontends.onnx.labels import Maps, Strings, texts_of
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.ops.ml.attributes import (
    class_labels,
    elements,
    floats,
    integers,
    require_length,
    strings,
)
from variform.frontends.onnx.ops.ml.scores import labelled
from variform.frontends.onnx.table import ML, OperatorTable

OPERATORS = OperatorTable()


def _positions(x: Tensor | Strings, keys: Array, last_wins: bool = True) -> Tensor:
    """Where each element is among the keys, or else their number. A NaN finds a NaN."""
    order = np.arange(keys.size, dtype=np.int32)[:: -1 if last_wins else 1]
    own = "string" if isinstance(x, Strings) else x.dtype.name
    if own != (wanted := "string" if keys.dtype == object else keys.dtype.name):
        raise CompileError(f"its keys have type {wanted}, but its input has {own}")
    if isinstance(x, Strings):
        known = dict(zip(keys[order[::-1]], order[::-1], strict=True))
        table = x.positions.builder.constant([known.get(t, keys.size) for t in x.texts], INT32)
        return x.positions.map(lambda at: table[at])
    distinct, firsts = np.unique(keys[order], return_index=True)
    if not distinct.size:
        return x.builder.full(x.shape, 0, INT32)
    ascending, places = map(x.builder.constant, (distinct, order[firsts]))

    def find(value: Scalar) -> Scalar:
        at, span = value.body.number(0, INT32), distinct.size
        while span > 1:
            at = (ascending[at + span // 2] <= value).select(at + span // 2, at)
            span -= span // 2
        found = ascending[at].equals(value).select(places[at], keys.size)
        if is_float(x.dtype) and np.isnan(distinct[-1]):
            return value.is_nan().select(int(order[firsts[-1]]), found)
        return found

    return x.map(find)


def _mapped(
    x: Tensor | Strings, keys: Array, values: Array, default: Array, last_wins: bool = True
) -> Tensor | Strings:
    if keys.size != values.size:
        raise CompileError(f"has {keys.size} keys and {values.size} values")
    return labelled(_positions(x, keys, last_wins), np.append(values, default.astype(values.dtype)))


def _default(node: Node, values: Array) -> Array:
    if node.has("default_tensor"):
        return require_length("default_tensor", _tensor(node, "default_tensor"), 1)
    if values.dtype == object:
        return np.array([node.string("default_string")], object)
    return np.array(
        [node.float("default_float") if is_float(values.dtype) else node.int("default_int64")]
    )


def _tensor(node: Node, name: str) -> Array:
    tensor = node.attributes[name].t
    is_text = tensor.data_type == onnx.TensorProto.STRING
    return np.array(texts_of(tensor), object) if is_text else elements(node, name)


def _listed(node: Node, prefix: str) -> Array:
    readers = {"int64s": integers, "floats": floats, "strings": strings, "tensor": _tensor}
    given = [kind for kind in readers if node.has(f"{prefix}_{kind}")]
    if len(given) != 1:
        raise CompileError(f"needs just one attribute with its {prefix}")
    return readers[given[0]](node, f"{prefix}_{given[0]}")


@OPERATORS.define("LabelEncoder", since=2, domain=ML)
def label_encoder(node: Node, x: Tensor | Strings) -> Tensor | Strings:
    keys, values = _listed(node, "keys"), _listed(node, "values")
    return _mapped(x, keys, values, _default(node, values), last_wins=node.opset >= 4)


@OPERATORS.define("CategoryMapper", "LabelEncoder", domain=ML)
def either_way(node: Node, x: Tensor | Strings) -> Tensor | Strings:
    if node.op_type == "LabelEncoder":
        texts = strings(node, "classes_strings")
        numbers = np.arange(texts.size, dtype=np.int64)
    else:
        texts, numbers = strings(node, "cats_strings"), integers(node, "cats_int64s")
    keys, values = (texts, numbers) if isinstance(x, Strings) else (numbers, texts)
    return _mapped(x, keys, values, _default(node, values))


@OPERATORS.define("OneHotEncoder", domain=ML)
def one_hot(node: Node, x: Tensor | Strings) -> Tensor:
    name = "cats_strings" if isinstance(x, Strings) else "cats_int64s"
    categories = strings(node, name) if isinstance(x, Strings) else integers(node, name)
    count = categories.size
    node.host.require(count > 0, f"needs attribute {name!r}")
    if isinstance(x, Tensor) and is_float(x.dtype):
        # No integer stands for a NaN or a huge number, so they get one that is no category.
        spare = int(np.setdiff1d(np.arange(count + 1), categories)[0])
        x = x.map(lambda value: (abs(value) < 2.0**63).select(value.astype(INT64), spare))
    found = _positions(x.astype(INT64) if isinstance(x, Tensor) else x, categories)
    if not node.flag("zeros"):
        found = found.map(lambda at: at.checked(at < count, 0, "a value is not a category"))
    columns = node.builder.constant(np.arange(count), INT32)
    return arrays.unsqueeze(found, -1).equals(columns).astype(FLOAT32)


@OPERATORS.define("ZipMap", domain=ML)
def zip_map(node: Node, x: Tensor) -> Maps:
    keys = class_labels(node)
    arrays.require_rank(x, "its input", 1, 2)
    node.host.require_equal(x.shape[-1], keys.size, f"its input must have {keys.size} columns")
    return Maps(x, tuple(keys.tolist()))
