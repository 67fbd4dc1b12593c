"""Models on the Hugging Face Hub: hf://OWNER/NAME[@REVISION], and perhaps /PATH."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from variform.errors import CompileError

# `pathlib` turns the two slashes into one.
_SCHEME = re.compile(r"hf:/+")
_CHECKPOINT_FILES = ["*.safetensors", "*.json", "*.jinja", "*.txt", "*.model"]


def local_model(model: Any) -> Any:
    """What is downloaded if `model` is an address on the Hub, and otherwise `model` itself."""
    text = model.as_posix() if isinstance(model, Path) else model
    scheme = _SCHEME.match(text) if isinstance(text, str) else None
    if scheme is None:
        return model
    address = f"hf://{scheme.string[scheme.end() :]}"
    try:
        from huggingface_hub import hf_hub_download, parse_hf_uri, snapshot_download
    except ImportError:
        raise CompileError(
            "hf:// needs huggingface_hub 2.8 or later: install Variform's extra 'hub'"
        ) from None
    advice = f"{address}: name a file, as in hf://OWNER/NAME[@REVISION]/onnx/model.onnx"
    try:
        uri = parse_hf_uri(address)
    except ValueError as error:
        raise CompileError(f"{advice} ({error})") from None
    kind: dict[str, Any] = {} if uri.type == "model" else {"repo_type": uri.type}

    def download(name: str, subject: str) -> Path:
        with _downloading(subject):
            return Path(hf_hub_download(uri.id, name, revision=uri.revision, **kind))

    if not uri.path_in_repo:
        with _downloading(f"{address}:"):
            parts: dict[str, Any] = {"allow_patterns": _CHECKPOINT_FILES, "ignore_patterns": "*/*"}
            folder = Path(snapshot_download(uri.id, revision=uri.revision, **parts, **kind))
        if not any(folder.glob("*.safetensors")):
            raise CompileError(f"{advice}, or a checkpoint with .safetensors weights")
        return folder
    path = download(uri.path_in_repo, f"{address}:")
    for location in _external_files(path):
        name = PurePosixPath(uri.path_in_repo).parent / location
        download(str(name), f"{address}: its external data {location!r}")
    return path


@contextmanager
def _downloading(subject: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The library lets its HTTP client's own errors through.
        reason = " ".join(str(error).split())
        raise CompileError(f"{subject} can't be downloaded: {reason}") from error


def _external_files(path: Path) -> list[str]:
    """The importer reports a damaged model, and data that lies outside its folder."""
    from variform.frontends.onnx.files import read_model
    from variform.frontends.onnx.metadata import external_files

    try:
        locations = map(PurePosixPath, external_files(read_model(path)))
    except CompileError:
        return []
    return [str(each) for each in locations if not each.is_absolute() and ".." not in each.parts]
