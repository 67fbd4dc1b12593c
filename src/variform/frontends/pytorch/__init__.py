"""PyTorch models come in as ONNX graphs of PyTorch's own operators. This file needs no torch."""

import os
import sys
from typing import TYPE_CHECKING, Any

from variform.errors import CompileError
from variform.files import suffix_of

if TYPE_CHECKING:
    from variform.frontends.pytorch.exported import Exported


def is_pytorch(model: Any) -> bool:
    if isinstance(model, str | os.PathLike):
        return suffix_of(model) == ".pt2"
    exporting = sys.modules.get("torch.export")
    return is_module(model) or isinstance(model, exporting.ExportedProgram if exporting else ())


def is_module(model: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def export(model: Any, example_inputs: Any = None, dynamic_shapes: Any = None) -> "Exported":
    """Takes a `torch.nn.Module` with example inputs, an `ExportedProgram` or a .pt2 file."""
    try:
        import onnxscript  # noqa: F401 (torch imports it only later)

        from variform.frontends.pytorch.exporter import export_model
    except ModuleNotFoundError as error:
        raise CompileError(
            f"a PyTorch model needs the package {error.name}: install Variform's extra 'torch'"
        ) from None
    return export_model(model, example_inputs, dynamic_shapes)
