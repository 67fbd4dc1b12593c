"""The phases that turn a model into a module."""

from variform.compiler.pipeline import PHASES, Options, compile, compile_ir, compile_to, finish

__all__ = ["PHASES", "Options", "compile", "compile_ir", "compile_to", "finish"]
