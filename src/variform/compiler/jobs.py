"""One kernel's compilation for one variant, in a form that can cross to another process."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from variform.codegen.backend import CompiledKernel, Requirement, Variant
from variform.compiler.collection import collecting_afterwards
from variform.dialects.func import FuncOp
from variform.dialects.registry import STANDARD_DIALECTS
from variform.errors import CompileError
from variform.ir.builtin import ModuleOp
from variform.ir.context import Context
from variform.ir.diagnostics import IRError
from variform.ir.parser import parse_module
from variform.ir.printer import print_op


class Job(NamedTuple):
    variant: Variant
    kernel: str
    script: str | None = None

    @staticmethod
    def of(variant: Variant, kernel: FuncOp) -> "Job":
        return Job(variant, print_op(kernel, embed_resources=True))


class Product(NamedTuple):
    """A `CompiledKernel` with its launch function as text."""

    code: bytes
    launch: str
    requirements: tuple[Requirement, ...]
    details: Mapping[str, Any]

    def kernel(self) -> CompiledKernel:
        return CompiledKernel(
            self.code, parse_function(self.launch), self.requirements, self.details
        )


Outcome = Product | CompileError


@collecting_afterwards()
def run_job(job: Job) -> Outcome:
    try:
        script = parse_script(job.script)
        kernel = job.variant.compile_kernel(parse_function(job.kernel), script)
    except CompileError as error:
        # A position in a schedule's file helps the user; one in the kernel's text doesn't.
        if isinstance(error, IRError) and str(error.location).startswith("-:"):
            return CompileError(error.message)
        return CompileError(str(error))
    return Product(kernel.code, print_op(kernel.launch), kernel.requirements, kernel.details)


@cache
def _context() -> Context:
    return Context(STANDARD_DIALECTS)


def parse_script(text: str | None) -> ModuleOp | None:
    return None if text is None else parse_module(text, _context())


def parse_function(text: str) -> FuncOp:
    function = parse_module(text, _context(), verified=False).body.first
    assert isinstance(function, FuncOp)
    return function
