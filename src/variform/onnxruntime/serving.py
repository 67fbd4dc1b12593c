"""Which compiled module serves a call."""

import io
import os
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from threading import Lock
from typing import Any

from variform.adapters.changes import Changes
from variform.adapters.module_cache import ORIGIN, CachedModules
from variform.errors import CompileError, InputError, LoadError
from variform.files import check_path, suffix_of
from variform.format import Archive, Module
from variform.onnxruntime.errors import NoSuchFile
from variform.onnxruntime.signature import NodeArg, input_args, output_args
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
        self._source, self._changes, self._device = source, changes, device
        if isinstance(source, CachedModules):
            archive = source.archive(changes, device)
            origin = archive.read_json(ORIGIN)
        elif changes.constants:
            raise LoadError(f"{source.name} is compiled, so its initializers can't be replaced")
        else:
            archive, origin = source, {"overridable": [], "work": []}
        self._whole = Model(archive, device, None)
        self.metadata: dict[str, Any] = archive.manifest.get("metadata", {})
        self.inputs = input_args(self._whole.inputs)
        self.outputs = output_args(self._whole.outputs, self.inputs, self.metadata)
        self.overridable = [NodeArg(*row) for row in origin["overridable"]]
        self._overridable_names = {each.name for each in self.overridable}
        self._work: list[list[int]] = origin["work"]
        self._loaded: dict[Any, Model] = {}
        self._loading = Lock()

    def run(
        self,
        names: Sequence[str],
        feed: Mapping[str, Any],
        only_these: bool,
        timings: list[Timing] | None,
    ) -> Mapping[str, Any]:
        """The outputs in `names`, and perhaps others, unless `only_these`."""
        overridden = self._overridable_names and self._overridable_names.intersection(feed)
        outputs = self._outputs_to_compute(names, only_these)
        model = (
            self._model(tuple(sorted(overridden)), outputs)
            if overridden or outputs
            else self._whole
        )
        return model.run_timed(feed, timings)

    def _outputs_to_compute(self, names: Sequence[str], only_these: bool) -> tuple[str, ...]:
        """Empty for all."""
        if len(self._work) < 2 or len(names) == len(self.outputs):
            return ()
        wanted = sum(1 << at for at, each in enumerate(self.outputs) if each.name in names)
        saved = sum(work for users, work in self._work if not users & wanted)
        total = sum(work for _, work in self._work)
        enough = 1 if only_these else max(_WORK_WORTH_SAVING, _SHARE_WORTH_SAVING * total)
        return tuple(sorted(set(names))) if saved >= enough else ()

    def _model(self, overridden: tuple[str, ...], outputs: tuple[str, ...]) -> Model:
        if model := self._loaded.get((overridden, outputs)):
            return model
        with self._loading:
            if (overridden, outputs) not in self._loaded:
                if len(self._loaded) == _MOST_LOADED:
                    del self._loaded[next(iter(self._loaded))]
                self._loaded[overridden, outputs] = self._load(overridden, outputs)
            return self._loaded[overridden, outputs]

    def _load(self, overridden: tuple[str, ...], outputs: tuple[str, ...]) -> Model:
        assert isinstance(self._source, CachedModules)
        changes = replace(self._changes, overridden=overridden, outputs=outputs)
        try:
            return Model(self._source.archive(changes, self._device), self._device, None)
        except CompileError:
            # Without a compiler or the model's file, every output can still be computed.
            if not outputs:
                raise
            return self._load(overridden, ()) if overridden else self._whole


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
