"""The options of a session and of a call."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from variform.adapters.changes import Changes
from variform.onnxruntime.errors import Fail
from variform.onnxruntime.values import OrtValue
from variform.runtime.driver import Array


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(kw_only=True, eq=False)
class SessionOptions:
    """How a session is made."""

    intra_op_num_threads: int = 0
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""

    # These only tune ONNX Runtime's own engine and log. No result depends on them.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    sizes: dict[str, int] = field(default_factory=dict)
    _denoted_sizes: dict[str, int] = field(default_factory=dict, repr=False)
    _constants: dict[str, Array] = field(default_factory=dict, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _providers: list[tuple[str, Any]] = field(default_factory=list, repr=False)
    _cancels_load: bool = field(default=False, repr=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self.sizes[name] = int(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denoted_sizes[denotation.lower()] = int(size)

    def add_initializer(self, name: str, value: OrtValue) -> None:
        self._constants[name] = np.asarray(value)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        for name, value in zip(names, values, strict=True):
            self.add_initializer(name, value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)

    def add_provider(self, name: str, options: Any) -> None:
        self._providers.append((name, options))

    def has_providers(self) -> bool:
        return bool(self._providers)

    def set_load_cancellation_flag(self, value: bool) -> None:
        self._cancels_load = value

    def register_custom_ops_library(self, path: str) -> None:
        warnings.warn(f"Variform can't load {path}; it compiles every operator", stacklevel=2)


@dataclass(kw_only=True, eq=False)
class RunOptions:
    """How one call runs."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return _entry(self._entries, key)


def own_options(options: Any) -> SessionOptions:
    """Of ONNX Runtime's own options object, only the attributes can be read."""
    if isinstance(options, SessionOptions):
        return options
    names = [name for name in vars(SessionOptions()) if hasattr(options, name)]
    return SessionOptions(**{name: getattr(options, name) for name in names})


def changes_of(options: SessionOptions) -> Changes:
    return Changes(
        sizes=dict(options.sizes),
        denoted_sizes=dict(options._denoted_sizes),
        constants=dict(options._constants),
    )


def check_terminate(options: RunOptions) -> None:
    if options.terminate:
        # Programs look for ONNX Runtime's "terminate flag" in the message.
        raise Fail("the call was stopped, since its terminate flag is set")


def _entry(entries: dict[str, str], key: str) -> str:
    if key not in entries:
        raise RuntimeError(f"the options have no entry {key!r}")
    return entries[key]
