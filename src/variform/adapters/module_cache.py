"""Whole modules, kept on disk and keyed by the model's content. A hit imports only the runtime.

`modules/` has those that this compiler made for this machine. `shipped/` has those that were made
ahead of time, by any release and for many targets. Where a form of a model has no module because it
needs more from a call, a JSON file says what.
"""

import json
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from variform.adapters.changes import Changes
from variform.adapters.digests import compiler_digest, content_digest, json_digest
from variform.caches import cache_folder, trim_folder
from variform.errors import CompileError, Error
from variform.files import atomic_file
from variform.format import Archive, Module, encode_json
from variform.model_form import NeedsFormError
from variform.runtime.devices import NamedDevice
from variform.runtime.variants import variants_of

# These name the folder of a cache to fill for shipping, and its targets if not all.
FILL_VARIABLE, FILL_TARGETS_VARIABLE = "VARIFORM_FILL", "VARIFORM_FILL_TARGETS"
# An entry of a cached module: what a session needs to know about the model that it came from.
ORIGIN = "origin.json"
_SIZE_LIMIT = 4 << 30
_SECOND = 10**9
# The nanoseconds in the time of a file whose weights were found sound. Any write changes them.
_SOUND = 123_456_700


class CachedModules:
    """The modules of one model, as it was when this was made. A bad entry is a miss."""

    def __init__(self, source: Path | bytes) -> None:
        self._source = source.absolute() if isinstance(source, Path) else source
        self._folder = self._source.parent if isinstance(self._source, Path) else Path()
        self._digest = content_digest(source)
        self._cache = cache_folder()
        # The digest of each file of external data, from the first module on.
        self._external: dict[str, str | None] | None = None

    def archive(self, changes: Changes, device: NamedDevice) -> Archive:
        name = f"{json_digest([self._digest, changes.key()])}.vfm"
        if folder := os.environ.get(FILL_VARIABLE):
            targets = os.environ.get(FILL_TARGETS_VARIABLE) or None
            archive = self.fill(Path(folder), targets, changes)
        else:
            archive = self._read(self._cache / "shipped" / name)
        if archive is None or all(
            v.lacks(device.device) for v in variants_of(archive, device.family)
        ):
            archive = self._local(name, changes, device)
        self._external = archive.read_json(ORIGIN)["external"]
        return archive

    def fill(self, folder: Path, targets: str | None, changes: Changes) -> Archive | None:
        """Adds a module to a cache that is to be shipped."""
        path = folder / "shipped" / f"{json_digest([self._digest, changes.key()])}.vfm"
        with suppress(OSError):
            path.with_suffix(".json").unlink()
        archive = self._read(path)
        if archive and archive.read_json(ORIGIN)["build"] == [compiler_digest(), targets]:
            return archive
        del archive  # Windows can't replace a file that is mapped.
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Error(f"{folder}: can't make the folder: {error.strerror}") from None
        self._compile(changes, targets, path).save(path)
        return self._read(path)

    def _local(self, name: str, changes: Changes, device: NamedDevice) -> Archive:
        is_cpu = device.family == "cpu"
        target = sorted(device.device.properties.items()) if is_cpu else device.family
        path = self._cache / "modules" / f"{json_digest([name, compiler_digest(), target])}.vfm"
        if archive := self._read(path):
            return archive
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        module = self._compile(changes, "host" if is_cpu else device.family, path)
        with suppress(OSError, Error):
            trim_folder(path.parent, _SIZE_LIMIT)
            module.save(path)
        return self._read(path) or Archive(module)

    def _read(self, path: Path) -> Archive | None:
        with suppress(OSError, ValueError, TypeError):
            raise NeedsFormError(**json.loads(path.with_suffix(".json").read_bytes()))
        with suppress(OSError, Error):
            archive = Archive(path, verify_weights=path.stat().st_mtime_ns % _SECOND != _SOUND)
            external = archive.read_json(ORIGIN)["external"]
            if external == (self._external or self._digests(external)):
                with suppress(OSError):
                    os.utime(path, ns=(int(time.time()) * _SECOND + _SOUND,) * 2)
                return archive
        return None

    def _compile(self, changes: Changes, targets: str | None, path: Path) -> Module:
        try:
            from variform.adapters.module_building import build_module
        except ModuleNotFoundError as error:
            raise _no_compiler(error) from None
        self._check_unchanged()
        try:
            module, origin = build_module(self._source, changes, targets)
        except NeedsFormError as need:
            with suppress(OSError, Error), atomic_file(path.with_suffix(".json")) as file:
                file.write(encode_json({"message": str(need), **vars(need)}))
            raise
        self._check_unchanged()
        origin["external"] = self._external or self._digests(origin["external"])
        origin["build"] = [compiler_digest(), targets]
        return Module({ORIGIN: [encode_json(origin)], **module.entries})

    def _check_unchanged(self) -> None:
        external = self._external or {}
        if isinstance(self._source, Path) and (
            content_digest(self._source) != self._digest or self._digests(external) != external
        ):
            raise CompileError(f"{self._source}: has changed or gone since the session was made")

    def _digests(self, names: Any) -> dict[str, str | None]:
        return {name: content_digest(self._folder / name) for name in names}


def _no_compiler(cause: ModuleNotFoundError) -> CompileError:
    return CompileError(
        f"compiling needs the package {cause.name}; without it, give the session a .vfm file, "
        "or set VARIFORM_CACHE to a cache that was filled with this model"
    )
