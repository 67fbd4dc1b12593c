"""ONNX Runtime's functions that concern the whole process."""

import os
import warnings

from variform.runtime import entropy
from variform.version import VERSION

# The release of ONNX Runtime whose interface this is. Programs compare it with what they need.
INTERFACE_VERSION = "1.32.0"
# Python's levels, for ONNX Runtime's from "verbose" to "fatal".
_LOG_LEVELS = 10, 20, 30, 40, 50


def get_version_string() -> str:
    return INTERFACE_VERSION


def get_build_info() -> str:
    return f"Variform {VERSION}, in place of ONNX Runtime {INTERFACE_VERSION}"


def print_debug_info() -> None:
    print(get_build_info())


def get_device() -> str:
    """Programs take "GPU" to mean CUDA, so Vulkan doesn't count."""
    return "CPU"


def has_collective_ops() -> bool:
    return False


def set_seed(seed: int) -> None:
    entropy.seed(seed)


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    if intra_op_num_threads > 0:
        os.environ["VARIFORM_THREADS"] = str(intra_op_num_threads)


def set_default_logger_severity(severity: int) -> None:
    import logging

    if severity not in range(len(_LOG_LEVELS)):
        raise ValueError(f"a severity is from 0 (verbose) to 4 (fatal), not {severity!r}")
    logging.getLogger("variform").setLevel(_LOG_LEVELS[severity])


def set_default_logger_verbosity(verbosity: int) -> None:
    if verbosity:
        warnings.warn("Variform has no verbose log", stacklevel=2)


def enable_telemetry_events() -> None:
    warnings.warn("Variform has no telemetry", stacklevel=2)


def disable_telemetry_events() -> None:
    """That holds already: Variform sends nothing."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """That holds already: Variform needs none of these libraries."""
