"""Digests of models and of the compiler, which are not worked out again while nothing changes."""

import hashlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from variform.caches import cache_folder, source_digest, source_files, trim_folder
from variform.errors import Error
from variform.files import atomic_file
from variform.format import encode_json

_WORTH_REMEMBERING = 1 << 20
_DIGEST_LENGTH = 64
_MOST_REMEMBERED = 1024
_SECOND = 10**9


def json_digest(data: Any) -> str:
    return hashlib.sha256(encode_json(data)).hexdigest()


def content_digest(content: Path | bytes) -> str | None:
    """None for a file that can't be read."""
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with suppress(OSError):
        if content.is_file():
            if (status := content.stat()).st_size < _WORTH_REMEMBERING:
                return _hash_file(content)
            return _remembered([status], lambda: _hash_file(content))
    return None


@cache
def compiler_digest() -> str:
    """Changes with any file of this package, and with the packages that add operators to it."""
    installed = []
    for folder in sys.path:
        with suppress(OSError):
            installed += [name for name in os.listdir(folder or ".") if name.endswith("-info")]
    return _remembered(list(map(os.stat, source_files())), _hash_compiler, sorted(installed))


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_compiler() -> str:
    from importlib.metadata import entry_points  # It takes as long to import as the runtime.

    plugins = entry_points(group="variform.onnx_operators")
    versions = sorted((each.value, each.dist and each.dist.version) for each in plugins)
    return json_digest([source_digest(), versions])


def _remembered(
    files: Sequence[os.stat_result], compute: Callable[[], str], context: Any = None
) -> str:
    """`compute` depends only on these files and on `context`."""
    stamps = [(f.st_dev, f.st_ino, f.st_size, f.st_mtime_ns, f.st_ctime_ns) for f in files]
    path = cache_folder() / "digests" / json_digest([stamps, context])
    with suppress(OSError, ValueError):
        if len(digest := path.read_text()) == _DIGEST_LENGTH:
            return digest
    # A second write within one tick of the file system's clock would leave the same stamp.
    changed = max(file.st_ctime_ns for file in files)
    tick = _SECOND // 50 if changed % _SECOND else 2 * _SECOND
    is_settled = time.time_ns() - changed > tick
    digest = compute()
    if is_settled:
        with suppress(OSError, Error):
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            trim_folder(path.parent, _MOST_REMEMBERED * _DIGEST_LENGTH)
            with atomic_file(path, durable=False) as file:
                file.write(digest.encode())
    return digest
