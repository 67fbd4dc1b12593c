"""Parsing a model's file around its large weights, of which Protobuf would make two copies."""

from collections.abc import Iterator
from typing import Any

import onnx

# In a tensor's `external_data`: its `raw_data` was left in the model's own file, as "start stop".
LEFT_IN_FILE = "variform.raw_data"

_LEAST_LEFT_BYTES = 1 << 16
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def parse_leaving_weights(contents: memoryview) -> onnx.ModelProto:
    """Raises `ValueError` or Protobuf's `DecodeError` for what only a plain parse can judge."""
    model = onnx.ModelProto()
    for graph in _merge_without(model, "graph", contents, slice(0, len(contents))):
        for span in _merge_without(model.graph, "initializer", contents, graph):
            tensor = model.graph.initializer.add()
            if span.stop - span.start < _LEAST_LEFT_BYTES:
                tensor.MergeFromString(contents[span])
                continue
            for raw in _merge_without(tensor, "raw_data", contents, span)[-1:]:
                tensor.external_data.add(key=LEFT_IN_FILE, value=f"{raw.start} {raw.stop}")
    return model


def _merge_without(message: Any, name: str, contents: memoryview, span: slice) -> list[slice]:
    """Parses all fields but one into a message. Gives where that one's values lie."""
    wanted, start, skipped = message.DESCRIPTOR.fields_by_name[name].number, span.start, []
    for number, field_start, value in _sized_fields(contents, span):
        if number == wanted:
            message.MergeFromString(contents[start:field_start])
            skipped.append(value)
            start = value.stop
    message.MergeFromString(contents[start : span.stop])
    return skipped


def _sized_fields(contents: memoryview, span: slice) -> Iterator[tuple[int, int, slice]]:
    """Of each field that has a length: its number, where it starts, and where its value lies."""
    at = span.start
    while (start := at) < span.stop:
        tag, at = _varint(contents, at)
        number, kind = divmod(tag, 8)
        if kind == _VARINT:
            at = _varint(contents, at)[1]
        elif kind == _SIZED:
            length, at = _varint(contents, at)
            yield number, start, slice(at, at + length)
            at += length
        elif kind in _FIXED_BYTES:
            at += _FIXED_BYTES[kind]
        else:
            raise ValueError(f"a field of kind {kind}")
    if at > span.stop:
        raise ValueError("a field runs past its message")


def _varint(contents: memoryview, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    value = 0
    for count, byte in enumerate(contents[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    raise ValueError("a number doesn't end")
