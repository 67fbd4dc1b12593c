"""What the caches on disk share. A hit in the cache of modules uses this without the compiler."""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path:
    """Where `platformdirs` puts it. Importing that would take a tenth of a session's start."""
    if chosen := os.environ.get("VARIFORM_CACHE"):
        return Path(chosen)
    if sys.platform == "win32":
        local = os.environ.get("LOCALAPPDATA") or os.path.expanduser(r"~\AppData\Local")
        return Path(local, "variform", "variform", "Cache")
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    stated = os.environ.get("XDG_CACHE_HOME", "").strip()
    return Path(stated if os.path.isabs(stated) else os.path.expanduser(usual), "variform")


def trim_folder(folder: Path, limit: int) -> None:
    """Removes the files that were used longest ago, until the rest fit."""
    with suppress(OSError):
        entries = [(entry.stat(), entry.path) for entry in os.scandir(folder)]
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
            limit -= status.st_size
            if limit < 0:
                with suppress(OSError):  # Windows keeps a file that is in use.
                    os.unlink(path)


def source_files() -> list[str]:
    """Every file of this package, schedules included."""
    files, folders = [], [os.path.dirname(__file__)]
    # A session's start waits for this, and `os.walk` takes twice as long.
    for folder in folders:
        for name in sorted(os.listdir(folder)):
            if name.endswith((".py", ".mlir", ".ll", ".json")):
                files.append(f"{folder}/{name}")
            elif name != "__pycache__" and os.path.isdir(below := f"{folder}/{name}"):
                folders.append(below)
    return files


def source_digest() -> str:
    """The same on every system."""
    digest, root = hashlib.sha256(), os.path.dirname(__file__)
    for path in source_files():
        name = path.removeprefix(root).replace(os.sep, "/")
        digest.update(f"{name}\0".encode() + Path(path).read_bytes())
    return digest.hexdigest()
