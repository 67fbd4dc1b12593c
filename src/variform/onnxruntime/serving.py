"""Which compiled module serves a call."""

import io
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from threading import Lock
from typing import Any

from variform.adapters.changes import Changes
from variform.adapters.forms import Forms, Loaded
from variform.adapters.module_cache import ORIGIN, CachedModules
from variform.errors import CompileError, InputError, LoadError
from variform.files import check_path, suffix_of
from variform.format import Archive, Module
from variform.model_form import Form
from variform.onnxruntime.errors import NoSuchFile
from variform.onnxruntime.signature import node_args
from variform.runtime.devices import NamedDevice
from variform.runtime.model import Model
from variform.runtime.recording import Timing

# A compiled module can't be changed; an ONNX model has as many as its calls need.
Source = Archive | CachedModules

_MOST_LOADED = 16
# Fewer outputs get a module of their own if that saves this share of the estimated work, and at
# least as much as one matrix product.
_SHARE_WORTH_SAVING = 0.25
_WORK_WORTH_SAVING = 50


class Server:
    """One model on one device."""

    def __init__(self, source: Source, changes: Changes, device: NamedDevice) -> None:
        if isinstance(source, Archive) and changes.constants:
            raise LoadError(f"{source.name} is compiled, so its initializers can't be replaced")
        self._source, self._changes, self._device = source, changes, device
        self._whole = self._forms(())
        self.metadata = self._whole.metadata
        # Gives every output. A small model's call takes so little that each layer shows.
        self.run_whole = self._whole.run
        self.inputs, self.overridable, self.outputs = node_args(self._whole)
        self._work: list[list[int]] = self.metadata.get("work", [])
        self._partial = lru_cache(_MOST_LOADED)(self._forms_or_whole)
        self._loading = Lock()

    def run(
        self,
        names: Sequence[str],
        feed: Mapping[str, Any],
        only_these: bool,
        timings: list[Timing] | None,
    ) -> Mapping[str, Any]:
        """The outputs in `names`, and perhaps others, unless `only_these`."""
        forms = self._whole
        if outputs := self._outputs_to_compute(names, only_these):
            with self._loading:
                forms = self._partial(outputs)
        if timings is None:
            return forms.run(feed)
        return forms.run(feed, lambda model, inputs: model.run_timed(inputs, timings))

    def _outputs_to_compute(self, names: Sequence[str], only_these: bool) -> tuple[str, ...]:
        """Empty for all."""
        if len(self._work) < 2 or len(names) == len(self.outputs):
            return ()
        wanted = sum(1 << at for at, each in enumerate(self.outputs) if each.name in names)
        saved = sum(work for users, work in self._work if not users & wanted)
        total = sum(work for _, work in self._work)
        enough = 1 if only_these else max(_WORK_WORTH_SAVING, _SHARE_WORTH_SAVING * total)
        return tuple(sorted(set(names))) if saved >= enough else ()

    def _forms_or_whole(self, outputs: tuple[str, ...]) -> Forms:
        try:
            return self._forms(outputs)
        except CompileError:
            # Without a compiler or the model's file, every output can still be computed.
            return self._whole

    def _forms(self, outputs: tuple[str, ...]) -> Forms:
        changes = replace(self._changes, outputs=outputs)
        return Forms(partial(_load, self._source, changes, self._device))


def _load(source: Source, changes: Changes, device: NamedDevice, form: Form) -> Loaded:
    if isinstance(source, Archive):
        metadata = source.manifest.get("metadata", {})
        return Loaded(Model(source, device, None), metadata | {"interface": {}})
    archive = source.archive(replace(changes, form=form), device)
    metadata = archive.manifest.get("metadata", {}) | {"work": archive.read_json(ORIGIN)["work"]}
    return Loaded(Model(archive, device, None), metadata)


def open_source(source: Any) -> Source:
    if isinstance(source, bytes):
        return Archive(_unzipped(source)) if source.startswith(b"PK") else CachedModules(source)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"a session takes a path or bytes, not a {type(source).__name__}")
    check_path(source, LoadError)
    if os.fspath(source).startswith("hf:"):
        from variform.frontends.hub import local_model

        source = local_model(source)
    try:
        os.stat(source)
    except OSError as error:
        raise NoSuchFile(f"{source}: can't be read: {error.strerror}") from None
    return Archive(source) if suffix_of(source) == ".vfm" else CachedModules(Path(source))


def _unzipped(content: bytes) -> Module:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return Module({name: [archive.read(name)] for name in archive.namelist()})
    except (zipfile.BadZipFile, ValueError, NotImplementedError, RuntimeError, EOFError) as error:
        raise LoadError(f"the module is damaged: {error}") from None
