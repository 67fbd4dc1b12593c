"""The native code that every CPU variant carries besides its kernels."""

import re
from collections.abc import Sequence
from functools import cache, partial
from importlib.resources import files
from string import Template

from variform.codegen.backend import LinkedCode
from variform.codegen.llvm.linker import Image, link
from variform.codegen.llvm.machine import compile_object
from variform.codegen.llvm.targets import EXECUTOR_FEATURES, CpuTarget
from variform.codegen.llvm.wasm_linker import link_wasm
from variform.runtime.cpu import abi

# A block of memory starts with these words. Its address is that of its count of uses.
BLOCK = {name: at for at, name in enumerate(("uses", "data", "next", "capacity", "kind"))}
_EXECUTOR_FILES = "executor.ll", "calls.ll", "blocks.ll"
_EXPORTS = (
    *("execute", "serve", "serve_windows", "stop", "copy", "fill", "enter"),
    *("call", "take", "adopt", "settle", "close"),
)
_NUMBERS = {
    **abi.SERVICES,
    **abi.CONTEXT,
    **abi.REQUEST,
    **abi.TEMPLATE,
    **BLOCK,
    **{member.name: member.value for member in (*abi.Status, *abi.Reason)},
    "request_words": len(abi.REQUEST),
    "template_words": len(abi.TEMPLATE),
    "field_bits": abi.FIELD_BITS,
    "field_mask": (1 << abi.FIELD_BITS) - 1,
}
_NATIVE = {"declarations": "", "loader_call": "%function(i64 %a, i64 %b, i64 %c, i64 %d)"}
_SPELLINGS = {
    "x86_64": {
        **_NATIVE,
        "windows_convention": "win64cc",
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
        **_NATIVE,
        "windows_convention": "ccc",
        "pause": "@llvm.aarch64.isb(i32 15)",
        "default_float_mode": "0",
        "swap_float_mode": """
            %old = call i64 @llvm.aarch64.get.fpcr()
            call void @llvm.aarch64.set.fpcr(i64 %new)""",
    },
    "wasm32": {
        # JavaScript's functions have no addresses, so one import stands for them all.
        "declarations": "declare i64 @loader(i64, i64, i64, i64, i64)",
        "loader_call": "@loader(i64 %a, i64 %b, i64 %c, i64 %d, i64 %address)",
        "windows_convention": "ccc",
        "pause": "@llvm.donothing()",
        "default_float_mode": "0",
        "swap_float_mode": "%old = add i64 0, 0",
    },
}
# How Windows calls a function of five words or fewer.
ENTER = """
define ${windows_convention} i64 @enter(ptr %f, i64 %a, i64 %b, i64 %c, i64 %d, i64 %e) nounwind {
  %result = call i64 %f(i64 %a, i64 %b, i64 %c, i64 %d, i64 %e)
  ret i64 %result
}
"""


def link_for(target: CpuTarget, objects: Sequence[bytes], names: Sequence[str] = ()) -> Image:
    """Links objects, with the functions of `builtins.ll` if they call any.

    Each of the first objects gives one of `names` to its nameless kernel.
    """
    library = partial(_builtins, target.triple)
    if target.is_wasm:
        return link_wasm(objects, library, "atomics" in target.features, names)
    return link(objects, target.architecture, library, names)


def link_variant(target: CpuTarget, objects: Sequence[bytes], exports: Sequence[str]) -> LinkedCode:
    """The kernels' image, and then the executor's.

    The executor is the same for every target of an architecture, so their models share threads.
    Only `EXECUTOR_FEATURES` change it.
    """
    image = link_for(baseline(target.triple), objects, exports)
    features = tuple(name for name in target.features if name in EXECUTOR_FEATURES)
    executor = executor_image(target.triple, features)
    symbols = {name: executor.symbols[name] for name in _EXPORTS}
    return LinkedCode(
        image.data + executor.data,
        {"executor": {"start": len(image.data), "symbols": symbols}},
        [{"entry": image.symbols[name]} for name in exports],
    )


def baseline(triple: str) -> CpuTarget:
    """What every CPU of an architecture runs."""
    return CpuTarget("baseline", triple, (), 16, 16, has_fma=False)


def spell(text: str, target: CpuTarget) -> str:
    """Fills in the positions of words, and what differs between architectures."""
    return Template(text).substitute(_NUMBERS, **_SPELLINGS[target.architecture])


@cache
def executor_image(triple: str, features: tuple[str, ...]) -> Image:
    target = baseline(triple).with_features(features)
    text = spell(ENTER + _text(*_EXECUTOR_FILES), target)
    return link_for(target, [compile_object(text, target, is_tidy=True)])


@cache
def result_type(function: str) -> str:
    """Of a function of the executor. WebAssembly checks the type of every call."""
    return str(re.findall(rf"define (\w+) @{function}\(", _text(*_EXECUTOR_FILES))[0])


@cache
def _builtins(triple: str) -> bytes:
    target = baseline(triple)
    text = _text("builtins.ll", *["wide.ll"] * target.is_wasm)
    return compile_object(spell(text, target), target)


def _text(*names: str) -> str:
    folder = files(__package__)
    return "".join(folder.joinpath(name).read_text("utf-8") for name in ("services.ll", *names))
