"""What a session says about its model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from variform.adapters.forms import Declared, Forms
from variform.onnxruntime.element_types import type_name
from variform.runtime.signature import TensorSpec

# What ONNX Runtime reports for a model that states no version.
_NO_VERSION = 2**63 - 1
_OPENINGS = {"map": "map(int64,", "map of strings": "map(string,"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model's file says of itself."""

    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = _NO_VERSION
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def node_args(forms: Forms) -> tuple[list[NodeArg], list[NodeArg], list[NodeArg]]:
    """The inputs, the overridable initializers and the outputs."""
    overridable = [_declared_arg(each) for each in forms.inputs if each.has_default]
    inputs = [_declared_arg(each) for each in forms.inputs if not each.has_default]
    if forms.plain is None or forms.metadata.get("in_parts"):
        return inputs, overridable, list(map(_declared_arg, forms.outputs))
    inputs = inputs or _input_args(forms.plain.inputs)
    return inputs, overridable, _output_args(forms.plain.outputs, inputs, forms.metadata)


def _declared_arg(declared: Declared) -> NodeArg:
    type = type_name(declared.dtype or "undefined")
    for wrapper in reversed(declared.wrappers):
        type = f"{_OPENINGS.get(wrapper, wrapper + '(')}{type})"
    return NodeArg(declared.name, type, [] if "seq" in declared.wrappers else declared.dims or [])


def _input_args(inputs: Sequence[TensorSpec]) -> list[NodeArg]:
    return [
        _node_arg(spec, [_unless_anonymous(spec, axis) for axis in range(len(spec.shape))])
        for spec in inputs
    ]


def _output_args(
    outputs: Sequence[TensorSpec], inputs: Sequence[NodeArg], metadata: Mapping[str, Any]
) -> list[NodeArg]:
    """A dimension has its size if that is known, or else the name that the model gives it."""
    symbols = {size for each in inputs for size in each.shape}
    declared = metadata.get("output_dims") or [[]] * len(outputs)
    found = []
    for spec, names in zip(outputs, declared, strict=True):
        given = dict(enumerate(names))
        shape = [
            n if isinstance(n, int) else given.get(axis) or (n if n in symbols else None)
            for axis, n in enumerate(spec.shape)
        ]
        found.append(_with_labels(_node_arg(spec, shape), metadata.get("labels", {})))
    return found


def _with_labels(arg: NodeArg, labels: Mapping[str, Any]) -> NodeArg:
    if arg.name not in labels:
        return arg
    if "strings" in labels[arg.name]:
        return NodeArg(arg.name, "tensor(string)", arg.shape)
    key = "string" if isinstance(labels[arg.name]["keys"][0], str) else "int64"
    return NodeArg(arg.name, f"seq(map({key},{arg.type}))", [])


def model_metadata(metadata: Mapping[str, Any]) -> ModelMetadata:
    names = (each.name for each in fields(ModelMetadata))
    stated = {name: metadata[name] for name in names if metadata.get(name) is not None}
    return ModelMetadata(custom_metadata_map=dict(metadata.get("custom", {})), **stated)


def _unless_anonymous(spec: TensorSpec, axis: int) -> int | str | None:
    """The importer calls a dimension that has no name after its input and axis."""
    return None if spec.shape[axis] in ("?", f"{spec.name}.{axis}") else spec.shape[axis]


def _node_arg(spec: TensorSpec, shape: list[int | str | None]) -> NodeArg:
    return NodeArg(spec.name, type_name(spec.dtype.name), shape)
