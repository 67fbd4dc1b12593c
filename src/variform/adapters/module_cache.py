"""Whole modules for this machine, kept on disk and keyed by the model's content."""

import hashlib
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from variform import compiler
from variform.compiler.cache import cache_folder, compiler_fingerprint, trim_folder
from variform.compiler.targets import host_target
from variform.errors import CompileError, Error
from variform.format import Archive, Module, encode_json

# An entry of a cached module: the digest of each file of external data that went into it.
_EXTERNAL = "external-data.json"
_SIZE_LIMIT = 4 << 30


def cached_module(source: Path | bytes, sizes: Mapping[str, int]) -> Archive:
    """`source` is an ONNX model, and `sizes` fixes named dimensions. A bad entry is a miss."""
    plugins = entry_points(group="variform.onnx_operators")
    versions = sorted((each.value, each.dist and each.dist.version) for each in plugins)
    key = [compiler_fingerprint(), host_target().name, versions, dict(sizes), _digest(source)]
    path = cache_folder() / "modules" / f"{hashlib.sha256(encode_json(key)).hexdigest()}.vfm"
    folder = source.parent if isinstance(source, Path) else Path()
    with suppress(Error):
        archive = Archive(path)
        external = archive.read_json(_EXTERNAL).items()
        if all(_digest(folder / name) == digest for name, digest in external):
            with suppress(OSError):
                path.touch()
            return archive
    module = _compile(source, sizes)
    with suppress(OSError, Error):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        trim_folder(path.parent, _SIZE_LIMIT)
        module.save(path)
        return Archive(path)
    return Archive(module)


def _compile(source: Path | bytes, sizes: Mapping[str, Any]) -> Module:
    # ONNX is slow to import, and a hit doesn't need it.
    from variform.frontends.onnx.files import parse_model, read_model
    from variform.frontends.onnx.metadata import external_files

    options = compiler.Options("host")
    if isinstance(source, bytes):
        try:
            model = parse_model(source)
        except CompileError as error:
            raise CompileError(f"the model {error}") from None
        module, external = compiler.compile(model, sizes, options), {}
    else:
        module = compiler.compile(source, sizes, options)
        names = external_files(read_model(source)) if source.suffix not in (".mlir", ".pt2") else []
        external = {name: _digest(source.parent / name) for name in names}
    return Module({_EXTERNAL: [encode_json(external)], **module.entries})


def _digest(content: Path | bytes) -> str | None:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with suppress(OSError):
        if content.is_file():
            with content.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None
