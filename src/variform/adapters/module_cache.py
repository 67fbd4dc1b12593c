"""Whole modules for this machine, kept on disk and keyed by the model's content."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib.metadata import entry_points
from pathlib import Path
from typing import TYPE_CHECKING

from variform import compiler
from variform.compiler.cache import cache_folder, compiler_fingerprint, trim_folder
from variform.compiler.targets import host_target
from variform.errors import CompileError, Error
from variform.files import suffix_of
from variform.format import Archive, Module, encode_json

if TYPE_CHECKING:
    from onnx import ModelProto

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


def _compile(source: Path | bytes, sizes: Mapping[str, int]) -> Module:
    # ONNX is slow to import, and a hit doesn't need it.
    from variform.frontends.onnx.files import parse_model, read_model
    from variform.frontends.onnx.metadata import external_files

    options = compiler.Options("host")
    external: dict[str, str | None] = {}
    if isinstance(source, bytes):
        with _naming("the model"):
            model = parse_model(source)
        module = compiler.compile(model, _used(sizes, model), options)
    elif suffix_of(source) in (".mlir", ".pt2"):
        module = compiler.compile(source, sizes, options)
    else:
        with _naming(f"{source}:"):
            model = read_model(source)
        sizes, names = _used(sizes, model), external_files(model)
        del model  # The compile reads it again, and it may be large.
        module = compiler.compile(source, sizes, options)
        external = {name: _digest(source.parent / name) for name in names}
    return Module({_EXTERNAL: [encode_json(external)], **module.entries})


@contextmanager
def _naming(subject: str) -> Iterator[None]:
    try:
        yield
    except CompileError as error:
        raise CompileError(f"{subject} {error}") from None


def _used(sizes: Mapping[str, int], model: "ModelProto") -> dict[str, int]:
    """ONNX Runtime passes over the size of a dimension that the model doesn't have."""
    shapes = (value.type.tensor_type.shape for value in model.graph.input)
    names = {dimension.dim_param for shape in shapes for dimension in shape.dim}
    return {name: size for name, size in sizes.items() if name in names}


def _digest(content: Path | bytes) -> str | None:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with suppress(OSError):
        if content.is_file():
            with content.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None
