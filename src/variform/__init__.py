"""Compile a model once into one file that picks the best code for each device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from variform.errors import CompileError, DeviceError, Error, InputError, LoadError, missing_package
from variform.version import VERSION

if TYPE_CHECKING:
    from variform.compiling import compile
    from variform.format import Module
    from variform.frontends.extension import Extension
    from variform.language.generator import Generator
    from variform.onnxruntime import (
        ExecutionMode,
        GraphOptimizationLevel,
        InferenceSession,
        SessionOptions,
        get_available_providers,
    )
    from variform.runtime.model import Model, load
    from variform.tuning.tuner import tune

__version__ = VERSION
__all__ = [
    "CompileError",
    "DeviceError",
    "Error",
    "ExecutionMode",
    "Extension",
    "Generator",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InputError",
    "LoadError",
    "Model",
    "Module",
    "SessionOptions",
    "compile",
    "get_available_providers",
    "load",
    "tune",
]

# Imported at first use, so that a machine that only runs modules needs only NumPy.
_HOMES = {
    "compile": "variform.compiling",
    "tune": "variform.tuning.tuner",
    "Extension": "variform.frontends.extension",
    "Generator": "variform.language.generator",
    "load": "variform.runtime.model",
    "Model": "variform.runtime.model",
    "Module": "variform.format",
    # With these, `import variform as ort` serves a script that was written for ONNX Runtime.
    "InferenceSession": "variform.onnxruntime",
    "SessionOptions": "variform.onnxruntime",
    "ExecutionMode": "variform.onnxruntime",
    "GraphOptimizationLevel": "variform.onnxruntime",
    "get_available_providers": "variform.onnxruntime",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'variform' has no attribute {name!r}")
    try:
        return getattr(import_module(_HOMES[name]), name)
    except ModuleNotFoundError as error:
        raise missing_package(f"variform.{name}", error) from None


def __dir__() -> list[str]:
    return __all__
