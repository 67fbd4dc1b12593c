"""The phases that turn a model into a module."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from variform.compiler.pipeline import PHASES, Options, compile, compile_ir, compile_to, finish

__all__ = ["PHASES", "Options", "compile", "compile_ir", "compile_to", "finish"]


def __getattr__(name: str) -> Any:
    """Imported at first use, so that a process that only compiles kernels starts sooner."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("variform.compiler.pipeline"), name)
