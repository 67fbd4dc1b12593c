"""The import phase: which front end reads a model."""

from collections.abc import Mapping, Sequence
from typing import Any

from variform.ir.builtin import ModuleOp

Shapes = Mapping[str, Sequence[int]]


def import_model(model: Any, shapes: Shapes | None) -> ModuleOp:
    # Imported here, so that the processes that compile kernels start without ONNX.
    from variform.frontends.onnx import import_onnx

    return import_onnx(model, shapes)
