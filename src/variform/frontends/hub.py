"""Models on the Hugging Face Hub: hf://OWNER/NAME[@REVISION]/PATH."""

import os
import re
from pathlib import Path, PurePosixPath
from typing import Any

from variform.errors import CompileError

# `pathlib` turns the two slashes into one.
_SCHEME = re.compile(r"hf:/+")
_ADDRESS = re.compile(r"([^/@]+/[^/@]+)(?:@([^/]+))?/(.+)")


def local_model(model: Any) -> Any:
    """The downloaded file if `model` is an address on the Hub, and otherwise `model` itself."""
    scheme = _SCHEME.match(os.fspath(model)) if isinstance(model, str | Path) else None
    if scheme is None:
        return model
    address = scheme.string[scheme.end() :]
    if not (parts := _ADDRESS.fullmatch(address)):
        raise CompileError(f"hf://{address}: name a file, as in hf://OWNER/NAME/onnx/model.onnx")
    repository, revision, name = parts.groups()
    path = _download(repository, revision, name)
    for location in _external_files(path):
        _download(repository, revision, str(PurePosixPath(name).parent / location))
    return path


def _download(repository: str, revision: str | None, name: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ModuleNotFoundError:
        raise CompileError(
            "hf:// needs the package huggingface_hub: install Variform's extra 'hub'"
        ) from None
    try:
        return Path(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # The library lets its HTTP client's own errors through.
        reason = " ".join(str(error).split())
        raise CompileError(f"hf://{repository}/{name}: can't be downloaded: {reason}") from error


def _external_files(path: Path) -> list[str]:
    """The importer reports a damaged model, and data that lies outside its folder."""
    from variform.frontends.onnx.files import read_model
    from variform.frontends.onnx.metadata import external_files

    try:
        locations = map(PurePosixPath, external_files(read_model(path)))
    except CompileError:
        return []
    return [str(each) for each in locations if not each.is_absolute() and ".." not in each.parts]
