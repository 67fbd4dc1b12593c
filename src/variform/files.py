"""Paths and text from users, and writing a file whole or not at all."""

import gc
import io
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from variform.errors import CompileError, Error

PathLike = str | os.PathLike[str]

# Windows's errors for replacing a file that is open: access denied, and a sharing violation.
_IN_USE = (5, 32)
_RETRY_SECONDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.6)


def check_path(path: PathLike, kind: type[Error] = Error) -> None:
    """Refuses what makes Python raise `TypeError` or `ValueError` instead of `OSError`."""
    if not isinstance(path, str | os.PathLike):
        raise kind(f"expected a path, not {type(path).__name__}")
    with suppress(UnicodeEncodeError):
        if b"\0" not in os.fsencode(path):
            return
    raise kind(f"{os.fspath(path)!r} is not a path: it has a character that no file's name can")


def suffix_of(path: PathLike) -> str:
    """In lower case, since `MODEL.ONNX` is as good a name as `model.onnx`."""
    return Path(path).suffix.lower()


def decode_text(data: bytes) -> str:
    """Without a byte order mark, and with every kind of line ending as `\\n`."""
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    raise CompileError("isn't text in UTF-8; save it in that encoding")


@contextmanager
def atomic_file(path: PathLike, durable: bool = True) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is complete."""
    check_path(path)
    target = Path(os.path.realpath(path))
    temporary = target.parent / f".variform-{os.urandom(8).hex()}.tmp"
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # A device or a pipe must be written to, not replaced.
            with open(path, "wb") as device:
                yield (stream := io.BytesIO())
                device.write(stream.getbuffer())
            return
        with temporary.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        _replace(temporary, target)
    except OSError as error:
        raise Error(f"{path}: can't write the file: {error.strerror or error}") from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def _replace(new: Path, old: Path) -> None:
    """Waits a little, since a virus scanner or another reader has a file open only briefly."""
    for pause in (0, *_RETRY_SECONDS):
        time.sleep(pause)
        try:
            new.replace(old)
            return
        except PermissionError as error:
            if getattr(error, "winerror", None) not in _IN_USE:
                raise
        if not pause:
            gc.collect()  # A session that was dropped keeps its file mapped until then.
    raise PermissionError(
        "it is in use or read-only. Windows can't replace a file while a program has it open, "
        "or has loaded a model from it"
    )
