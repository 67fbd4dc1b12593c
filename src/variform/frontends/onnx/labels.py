"""Values with labels that no kernel sees: strings from a list in the model, and `ZipMap`'s maps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from variform.builder import Tensor, TensorBuilder, arrays
from variform.builder.dtypes import INT64
from variform.errors import CompileError

# These only move the elements of their first input, or for `Concat` of all.
_MOVING = frozenset(
    [
        "ArrayFeatureExtractor",
        "Concat",
        "Expand",
        "Flatten",
        "Gather",
        "GatherElements",
        "GatherND",
        "Reshape",
        "Slice",
        "Split",
        "Squeeze",
        "Tile",
        "Transpose",
        "Unsqueeze",
    ]
)
_LOOKING_UP = frozenset(["CategoryMapper", "LabelEncoder", "OneHotEncoder"])


@dataclass(frozen=True)
class Strings:
    """A tensor of strings, as int64 positions in `texts`."""

    positions: Tensor
    texts: tuple[str, ...]

    @staticmethod
    def of(builder: TensorBuilder, tensor: onnx.TensorProto) -> "Strings":
        texts = texts_of(tensor)
        if min(tensor.dims, default=0) < 0 or np.prod(tensor.dims, dtype=object) != len(texts):
            problem = f"its data doesn't fit its shape {list(tensor.dims)}"
            raise CompileError(f"tensor {tensor.name!r}: {problem}")
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        positions = np.array([numbers[text] for text in texts], INT64).reshape(tensor.dims)
        return Strings(builder.constant(positions), tuple(numbers))


@dataclass(frozen=True)
class Maps:
    """For each row of `values`, a map from the keys to its elements."""

    values: Tensor
    keys: tuple[str, ...] | tuple[int, ...]


Labelled = Strings | Maps


def texts_of(tensor: onnx.TensorProto) -> list[str]:
    return [text.decode(errors="replace") for text in tensor.string_data]


def numbers_of(value: Labelled) -> Tensor:
    """What a module gives in its place."""
    if isinstance(value, Strings):
        return value.positions
    return value.values if value.values.rank == 2 else arrays.unsqueeze(value.values, 0)


def description_of(value: Labelled) -> dict[str, Any]:
    """JSON data, for a module's metadata."""
    return (
        {"strings": list(value.texts)} if isinstance(value, Strings) else {"keys": list(value.keys)}
    )


def refusal(value: Labelled, place: str) -> CompileError:
    kind = "strings" if isinstance(value, Strings) else "maps"
    return CompileError(f"{kind} are not supported {place}")


def lower_labelled(
    node: onnx.NodeProto, inputs: list[Any], lower: Callable[[list[Any]], list[Any]]
) -> list[Any]:
    """The outputs of a node that has a labelled input. `lower` gives those for other inputs."""
    first = inputs[0]
    is_cast_to_string = node.op_type == "Cast" and any(
        each.name == "to" and each.i == onnx.TensorProto.STRING for each in node.attribute
    )
    if len(inputs) == 1 and node.op_type == "Identity":
        return inputs
    if len(inputs) == 1 and isinstance(first, Strings):
        if is_cast_to_string:
            return inputs
        if node.op_type in _LOOKING_UP:
            return lower(inputs)
    count = len(inputs) if node.op_type == "Concat" else 1
    moved, others = inputs[:count], inputs[count:]
    are_strings = all(isinstance(each, Strings) for each in moved)
    if node.op_type in _MOVING and are_strings and not any(isinstance(x, Labelled) for x in others):
        positions, texts = _in_one_list(moved)
        return [Strings(each, texts) for each in lower([*positions, *others])]
    raise refusal(next(x for x in inputs if isinstance(x, Labelled)), "as its input")


def _in_one_list(parts: Sequence[Strings]) -> tuple[list[Tensor], tuple[str, ...]]:
    starts: dict[tuple[str, ...], int] = {}
    texts: tuple[str, ...] = ()
    for part in parts:
        if part.texts not in starts:
            starts[part.texts], texts = len(texts), texts + part.texts
    return [x.positions + n if (n := starts[x.texts]) else x.positions for x in parts], texts
