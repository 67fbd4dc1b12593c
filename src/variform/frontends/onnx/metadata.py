"""What a model says besides its computation."""

from collections.abc import Iterator
from typing import Any

import onnx

# Some exporters write one of these for every size that they don't know.
_ANONYMOUS = ("", "?", "None", "-1", "unk", "*")
# Before this version of ONNX, every initializer had to be listed as an input.
_OVERRIDING_IR_VERSION = 4


def metadata_of(model: onnx.ModelProto) -> dict[str, Any]:
    """JSON data. `output_dims` has the names that the model gives its outputs' dimensions."""
    return {
        "producer_name": _text(model.producer_name),
        "graph_name": _text(model.graph.name),
        "domain": _text(model.domain),
        "description": _text(model.doc_string),
        "graph_description": _text(model.graph.doc_string),
        "version": model.model_version if model.HasField("model_version") else None,
        "custom": {_text(entry.key): _text(entry.value) for entry in model.metadata_props},
        "output_dims": [
            [_text(dimension.dim_param) for dimension in output.type.tensor_type.shape.dim]
            for output in model.graph.output
        ],
    }


def unwrapped(type: onnx.TypeProto) -> tuple[onnx.TypeProto.Tensor, list[str]]:
    """The tensor type inside, and from the outside in "optional" and "seq" for what holds it."""
    wrappers = []
    if type.HasField("optional_type"):
        type, wrappers = type.optional_type.elem_type, ["optional"]
    if type.HasField("sequence_type"):
        type, wrappers = type.sequence_type.elem_type, [*wrappers, "seq"]
    return type.tensor_type, wrappers


def declared_dims(type: onnx.TypeProto) -> list[int | str | None] | None:
    """None for no rank, and for a dimension with neither a size nor a name."""
    tensor = unwrapped(type)[0]
    if not tensor.HasField("shape"):
        return None
    return [
        each.dim_value
        if each.HasField("dim_value") and each.dim_value >= 0
        else (None if each.dim_param in _ANONYMOUS else _text(each.dim_param))
        for each in tensor.shape.dim
    ]


def interface_of(model: onnx.ModelProto) -> dict[str, Any]:
    """JSON data: the inputs and outputs as they are declared, which no one form shows."""
    graph = model.graph
    defaults = {tensor.name for tensor in graph.initializer}
    defaults.update(sparse.values.name for sparse in graph.sparse_initializer)

    def row(value: onnx.ValueInfoProto) -> dict[str, Any]:
        tensor, wrappers = unwrapped(value.type)
        if (maps := value.type.sequence_type.elem_type).HasField("map_type"):
            has_strings = maps.map_type.key_type == onnx.TensorProto.STRING
            tensor = maps.map_type.value_type.tensor_type
            wrappers = [*wrappers, "map of strings" if has_strings else "map"]
        is_typed = tensor.elem_type in onnx.helper.get_all_tensor_dtypes()
        return {
            "name": _text(value.name),
            "dtype": onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
            if is_typed
            else None,
            "wrappers": wrappers,
            "dims": declared_dims(value.type),
            "has_default": value.name in defaults,
        }

    can_override = model.ir_version >= _OVERRIDING_IR_VERSION
    inputs = [value for value in graph.input if can_override or value.name not in defaults]
    return {"inputs": list(map(row, inputs)), "outputs": list(map(row, graph.output))}


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that isn't UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="replace")


def external_files(model: onnx.ModelProto) -> list[str]:
    """Where the model's tensors lie, relative to its folder."""
    return sorted(
        {
            _text(entry.value)
            for tensor in _tensors(model)
            if tensor.data_location == onnx.TensorProto.EXTERNAL
            for entry in tensor.external_data
            if entry.key == "location"
        }
    )


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(child)
