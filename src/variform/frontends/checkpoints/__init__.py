"""Hugging Face checkpoints, through transformers' own model code. This file needs no torch."""

from pathlib import Path
from typing import Any, NamedTuple

from variform.dialects import flow
from variform.errors import CompileError
from variform.format import encode_json
from variform.frontends.pytorch.exported import Exported
from variform.ir.attributes import StringAttr
from variform.ir.builtin import ModuleOp


class Checkpoint(NamedTuple):
    """Its entry points, its tokenizer, and what else it says of text."""

    models: dict[str, Exported]
    text: dict[str, Any]

    def complete(self, imported: ModuleOp) -> None:
        imported.attributes[flow.TEXT] = StringAttr(encode_json(self.text).decode())


def read_checkpoint(folder: Path) -> Checkpoint:
    if not (folder / "config.json").is_file():
        raise CompileError(f"{folder} is a folder, but no checkpoint: it has no config.json")
    try:
        import onnxscript  # noqa: F401 (torch imports it only later)

        from variform.frontends.checkpoints.decoders import export_checkpoint
        from variform.frontends.checkpoints.text import describe_text
    except ModuleNotFoundError as error:
        raise CompileError(
            f"a checkpoint needs the package {error.name}: install Variform's extra 'checkpoints'"
        ) from None
    models, model = export_checkpoint(folder)
    return Checkpoint(models, describe_text(folder, model))
