"""What a model says besides its computation."""

from collections.abc import Iterator
from typing import Any

import onnx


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
