"""The native code that every CPU variant carries besides its kernels."""

from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from string import Template

from variform.codegen.backend import LinkedCode
from variform.codegen.llvm.linker import Image, link
from variform.codegen.llvm.machine import compile_object
from variform.codegen.llvm.targets import CpuTarget

_SPELLINGS = {
    "x86_64": {
        "futex": "202",
        "pause": "@llvm.x86.sse2.pause()",
        "default_float_mode": str(0x1F80),
        "swap_float_mode": """
            %word = alloca i64
            store i64 0, ptr %word
            call void @llvm.x86.sse.stmxcsr(ptr %word)
            %old = load i64, ptr %word
            store i64 %new, ptr %word
            call void @llvm.x86.sse.ldmxcsr(ptr %word)""",
    },
    "aarch64": {
        "futex": "98",
        "pause": "@llvm.aarch64.isb(i32 15)",
        "default_float_mode": "0",
        "swap_float_mode": """
            %old = call i64 @llvm.aarch64.get.fpcr()
            call void @llvm.aarch64.set.fpcr(i64 %new)""",
    },
}


def link_for(target: CpuTarget, objects: Sequence[bytes]) -> Image:
    """Links objects, with the functions of `builtins.ll` if they call any."""
    return link(objects, target.architecture, lambda: _compile_file("builtins.ll", target.triple))


def link_variant(target: CpuTarget, objects: Sequence[bytes], exports: Iterable[str]) -> LinkedCode:
    """The kernels' image, and then the executor's.

    The executor is the same for every target of an architecture, so their models share threads.
    """
    image = link_for(target, objects)
    executor = _executor(target.triple)
    where = {"start": len(image.data), "imports": executor.imports, "symbols": executor.symbols}
    return LinkedCode(
        image.data + executor.data,
        {"imports": image.imports, "executor": where},
        [{"entry": image.symbols[name]} for name in exports],
    )


def _baseline(triple: str) -> CpuTarget:
    return CpuTarget("baseline", triple, (), 16, 16, has_fma=False)


@cache
def _executor(triple: str) -> Image:
    return link_for(_baseline(triple), [_compile_file("executor.ll", triple)])


@cache
def _compile_file(name: str, triple: str) -> bytes:
    baseline = _baseline(triple)
    text = files(__package__).joinpath(name).read_text()
    return compile_object(Template(text).substitute(_SPELLINGS[baseline.architecture]), baseline)
