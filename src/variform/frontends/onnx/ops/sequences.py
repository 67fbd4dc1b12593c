"""Sequences and optionals inside a graph, whose lengths are known while importing."""

from typing import Any

from variform.builder import Tensor, arrays
from variform.builder.dtypes import BOOL, INT64
from variform.errors import CompileError
from variform.frontends.onnx.node import Node, TensorSequence
from variform.frontends.onnx.table import OperatorTable

OPERATORS = OperatorTable()


def _position(sequence: TensorSequence, position: Tensor | None, spare: int = 0) -> int:
    """By default the last; `spare` more are allowed past the end."""
    length = len(sequence)
    (found,) = [length + spare - 1] if position is None else position.numbers("the position")
    if not -length <= found < length + spare:
        raise CompileError(f"position {found} is out of range for a sequence of {length}")
    return int(found + length if found < 0 else found)


@OPERATORS.define("SequenceConstruct", "SequenceEmpty")
def construct(node: Node, *tensors: Tensor) -> TensorSequence:
    return TensorSequence(tensors)


@OPERATORS.define("SequenceLength")
def length(node: Node, sequence: TensorSequence) -> Tensor:
    return node.builder.constant(len(sequence), INT64)


@OPERATORS.define("SequenceAt")
def at(node: Node, sequence: TensorSequence, position: Tensor) -> Tensor:
    return sequence[_position(sequence, position)]


@OPERATORS.define("SequenceInsert")
def insert(
    node: Node, sequence: TensorSequence, x: Tensor, position: Tensor | None = None
) -> TensorSequence:
    place = _position(sequence, position, spare=1)
    return TensorSequence([*sequence[:place], x, *sequence[place:]])


@OPERATORS.define("SequenceErase")
def erase(node: Node, sequence: TensorSequence, position: Tensor | None = None) -> TensorSequence:
    return TensorSequence(arrays.replaced(sequence, _position(sequence, position)))


@OPERATORS.define("ConcatFromSequence")
def concat(node: Node, sequence: TensorSequence) -> Tensor:
    join = arrays.stack if node.flag("new_axis") else arrays.concatenate
    return join(sequence, node.int("axis"))


@OPERATORS.define("SplitToSequence")
def split(node: Node, x: Tensor, sizes: Tensor | None = None) -> TensorSequence:
    axis = x.axis(node.int("axis"))
    if sizes is not None and sizes.rank:
        return TensorSequence(arrays.split(x, axis, sizes.sizes()))
    (each,) = [1] if sizes is None else sizes.numbers("split")
    whole = node.host.simplified(x.shape[axis])
    if not isinstance(whole, int):
        raise CompileError(f"needs a fixed size on axis {axis}; give one with --shape")
    parts = arrays.split(x, axis, [min(each, whole - start) for start in range(0, whole, each)])
    if sizes is None and not node.flag("keepdims"):
        parts = [arrays.squeeze(part, axis) for part in parts]
    return TensorSequence(parts)


@OPERATORS.define("OptionalHasElement")
def has_element(node: Node, value: Any = None) -> Tensor:
    return node.builder.constant(value is not None, BOOL)


@OPERATORS.define("Optional", "OptionalGetElement")
def element(node: Node, value: Any = None) -> Any:
    if value is None:
        raise CompileError("an empty optional is not supported")
    return value
