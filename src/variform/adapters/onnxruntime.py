"""ONNX Runtime's `InferenceSession`. With a compiled module, it needs only NumPy."""

import io
import os
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any

from variform.errors import CompileError, InputError, LoadError
from variform.files import PathLike, check_path, suffix_of
from variform.format import Archive, Module
from variform.runtime.devices import find_device
from variform.runtime.driver import Array
from variform.runtime.model import Model
from variform.runtime.signature import TensorSpec

_PROVIDER = "CPUExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}
# What ONNX Runtime reports for a model that states no version.
_NO_VERSION = 2**63 - 1


class GraphOptimizationLevel(Enum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(Enum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(kw_only=True)
class SessionOptions:
    """Any other setting may be assigned too. Those tune ONNX Runtime, and have no effect here."""

    intra_op_num_threads: int = 0
    sizes: dict[str, int] = field(default_factory=dict)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.sizes[name] = size

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Has no effect."""


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = _NO_VERSION
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


def get_available_providers() -> list[str]:
    return [_PROVIDER]


class InferenceSession:
    """Runs a compiled module, or an ONNX model, which it compiles for this machine and caches."""

    def __init__(
        self,
        path_or_bytes: PathLike | bytes,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Any = None,
        **kwargs: Any,
    ) -> None:
        self._options = SessionOptions() if sess_options is None else sess_options
        names = [each if isinstance(each, str) else each[0] for each in providers or ()]
        if others := [name for name in names if name != _PROVIDER]:
            warnings.warn(f"Variform has no {others[0]}, and runs on the CPU", stacklevel=2)
        device = find_device("cpu", self._options.intra_op_num_threads or None)
        archive = _open(path_or_bytes, getattr(self._options, "sizes", {}))
        self._metadata: dict[str, Any] = archive.manifest.get("metadata", {})
        self._model = Model(archive, device, None)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: Any = None,
    ) -> list[Array]:
        """The named outputs, or all of them for None."""
        if isinstance(output_names, str):
            raise InputError(f"output names come in a list, such as [{output_names!r}]")
        outputs = self._model.run(input_feed)
        # A graph may list one output twice.
        names = output_names or [spec.name for spec in self._model.outputs]
        try:
            return [outputs[name] for name in names]
        except KeyError as error:
            raise InputError(
                f"there is no output {error}; there are {', '.join(outputs)}"
            ) from None

    def get_inputs(self) -> list[NodeArg]:
        return [
            _node_arg(spec, [_unless_anonymous(spec, axis) for axis in range(len(spec.shape))])
            for spec in self._model.inputs
        ]

    def get_outputs(self) -> list[NodeArg]:
        """A dimension has its size if that is known, or else the name that the model gives it."""
        symbols = {size for each in self.get_inputs() for size in each.shape}
        declared = self._metadata.get("output_dims") or [[]] * len(self._model.outputs)
        found = []
        for spec, names in zip(self._model.outputs, declared, strict=True):
            given = dict(enumerate(names))
            shape = [
                n if isinstance(n, int) else given.get(axis) or (n if n in symbols else None)
                for axis, n in enumerate(spec.shape)
            ]
            found.append(_node_arg(spec, shape))
        return found

    def get_modelmeta(self) -> ModelMetadata:
        stated = {key: value for key, value in self._metadata.items() if value is not None}
        stated.pop("output_dims", None)
        return ModelMetadata(custom_metadata_map=dict(stated.pop("custom", {})), **stated)

    def get_providers(self) -> list[str]:
        return [_PROVIDER]

    def get_session_options(self) -> Any:
        return self._options


def _unless_anonymous(spec: TensorSpec, axis: int) -> int | str | None:
    """The importer calls a dimension that has no name after its input and axis."""
    return None if spec.shape[axis] in ("?", f"{spec.name}.{axis}") else spec.shape[axis]


def _node_arg(spec: TensorSpec, shape: list[int | str | None]) -> NodeArg:
    name = spec.dtype.name
    return NodeArg(spec.name, f"tensor({_TYPE_NAMES.get(name, name).replace('_', '')})", shape)


def _open(source: Any, sizes: Mapping[str, int]) -> Archive:
    if isinstance(source, bytes) and source.startswith(b"PK"):
        return Archive(_unzipped(source))
    if not isinstance(source, bytes | str | os.PathLike):
        raise InputError(f"a session takes a path or bytes, not a {type(source).__name__}")
    if not isinstance(source, bytes):
        check_path(source, LoadError)
        if suffix_of(source) == ".vfm":
            return Archive(source)
    try:
        from variform.adapters.module_cache import cached_module
        from variform.frontends.hub import local_model
    except ModuleNotFoundError as error:
        raise CompileError(
            f"compiling needs the package {error.name}; without it, give the session a .vfm file"
        ) from None
    return cached_module(source if isinstance(source, bytes) else Path(local_model(source)), sizes)


def _unzipped(content: bytes) -> Module:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return Module({name: [archive.read(name)] for name in archive.namelist()})
    except (zipfile.BadZipFile, ValueError, NotImplementedError, RuntimeError, EOFError) as error:
        raise LoadError(f"the module is damaged: {error}") from None
