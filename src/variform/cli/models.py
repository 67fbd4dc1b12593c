"""What `variform compile` is told of its models."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from variform.cli.options import parse_shapes
from variform.errors import InputError


def model_name(model: Path) -> str:
    """A checkpoint's name may have dots, as in SmolLM2-1.7B."""
    is_repository = model.parts[:1] == ("hf:",) and len(model.parts) == 3
    if is_repository or os.path.isdir(model):
        return os.path.basename(os.path.abspath(model)).partition("@")[0]
    return model.stem


def parse_models(paths: Sequence[Path], shapes: Sequence[str] | None) -> tuple[Any, Any]:
    """One model and its shapes, or each of those by entry point."""
    if len(paths) == 1:
        return paths[0], parse_shapes(shapes)
    models = {model_name(path): path for path in paths}
    if len(models) < len(paths):
        raise InputError("entry points are named after their files, so those names must differ")
    by_entry: dict[str, dict[str, tuple[int, ...]]] = {}
    for name, sizes in parse_shapes(shapes).items():
        entry, _, port = name.partition(":")
        if entry not in models:
            example = f"{next(iter(models))}:{name}"
            raise InputError(f"with several models, --shape names one, as in {example}=SIZES")
        by_entry.setdefault(entry, {})[port] = sizes
    return models, by_entry


def parse_state(texts: Sequence[str] | None) -> dict[str, str] | Literal["auto"]:
    if list(texts or ()) == ["auto"]:
        return "auto"
    for text in texts or ():
        if "=" not in text:
            raise InputError(f"--state takes auto alone, or pairs as INPUT=OUTPUT, not {text!r}")
    return dict(text.split("=", 1) for text in texts or ())
