"""Digests of models and of the compiler, which are not worked out again while nothing changes."""

import ctypes
import hashlib
import os
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from variform.caches import cache_folder, source_digest, source_files, trim_folder
from variform.errors import Error
from variform.files import PathLike, atomic_file
from variform.format import encode_json

_WORTH_REMEMBERING = 1 << 20
_DIGEST_LENGTH = 64
_MOST_REMEMBERED = 1024
_SECOND = 10**9
# Windows counts time from 1601, in steps of 100 ns.
_WINDOWS_EPOCH = 11_644_473_600 * _SECOND


def json_digest(data: Any) -> str:
    return hashlib.sha256(encode_json(data)).hexdigest()


def content_digest(content: Path | bytes) -> str | None:
    """None for a file that can't be read."""
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with suppress(OSError):
        if content.is_file():
            if content.stat().st_size < _WORTH_REMEMBERING:
                return _hash_file(content)
            return _remembered([content], lambda: _hash_file(content))
    return None


@cache
def compiler_digest() -> str:
    """Changes with any file of this package, and with the packages that add operators to it."""
    installed = []
    for folder in sys.path:
        with suppress(OSError):
            installed += [name for name in os.listdir(folder or ".") if name.endswith("-info")]
    return _remembered(source_files(), _hash_compiler, sorted(installed))


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash_compiler() -> str:
    from importlib.metadata import entry_points  # It takes as long to import as the runtime.

    plugins = entry_points(group="variform.onnx_operators")
    versions = sorted((each.value, each.dist and each.dist.version) for each in plugins)
    return json_digest([source_digest(), versions])


def _stamp(path: PathLike) -> tuple[int, ...]:
    """It ends with the time of the last change, which copying an old file over this one moves."""
    status = os.stat(path)
    changed = status.st_ctime_ns
    if sys.platform == "win32":
        import msvcrt

        # There, that is when the file was made. FILE_BASIC_INFO has it fourth, except on FAT.
        info = (ctypes.c_int64 * 5)()
        with open(path, "rb", buffering=0) as file:
            handle = ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
            ctypes.windll.kernel32.GetFileInformationByHandleEx(handle, 0, info, 40)
        changed = info[3] * 100 - _WINDOWS_EPOCH if info[3] else status.st_mtime_ns
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, changed


def _remembered(files: Iterable[PathLike], compute: Callable[[], str], context: Any = None) -> str:
    """`compute` depends only on these files and on `context`."""
    stamps = list(map(_stamp, files))
    path = cache_folder() / "digests" / json_digest([stamps, context])
    with suppress(OSError, ValueError):
        if len(digest := path.read_text(encoding="ascii")) == _DIGEST_LENGTH:
            return digest
    # A second write within one tick of the file system's clock would leave the same stamp.
    changed = max(stamp[-1] for stamp in stamps)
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
