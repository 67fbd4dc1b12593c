"""LLVM IR text to machine code, through llvmlite."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from variform.codegen.llvm.targets import CpuTarget
from variform.codegen.llvm.wasm_objects import without_notes
from variform.errors import CompileError

# Each architecture's baseline, so that a target's features are all that its code can rely on.
_BASE_CPU = {"x86_64": "x86-64", "aarch64": "generic", "wasm32": "mvp"}
_BASE_FEATURES = {
    "x86_64": (),
    # Apple's systems, Windows and Android keep x18 for themselves.
    "aarch64": ("reserve-x18",),
    # Every engine had these before it had SIMD.
    "wasm32": ("sign-ext", "nontrapping-fptoint", "bulk-memory", "mutable-globals"),
}
_LINKERS_OWN = "relaxed-simd"
# Windows has no red zone, and grows a stack only when its pages are touched in order.
_PORTABLE_FUNCTION = ' nounwind noredzone "probe-stack"="inline-asm" {'
# LLVM's options belong to the whole process.
_choosing_options = Lock()


def compile_object(llvm_ir: str, target: CpuTarget, is_tidy: bool = False) -> bytes:
    """A position-independent object: ELF, or WebAssembly.

    Code that `is_tidy` repeats nothing and has all that it can outside its loops, as a schedule's
    vectors do. A few passes then do as well as the usual ones, in a quarter of their time.
    """
    module = _optimized(llvm_ir, target, is_tidy)
    with _emitting(target, is_tidy) as machine:
        content = bytes(machine.emit_object(module))
    return without_notes(content) if target.is_wasm else content


def compile_quickly(llvm_ir: str, target: CpuTarget) -> bytes:
    """Like `compile_object`, for long code that needs no optimizing."""
    # At level 0 each value is a local of its own, and engines allow only 50,000 of those.
    with _emitting(target, False, int(target.is_wasm)) as machine:
        return bytes(machine.emit_object(_parsed(llvm_ir, target)))


def compile_assembly(llvm_ir: str, target: CpuTarget, is_tidy: bool = False) -> str:
    module = _optimized(llvm_ir, target, is_tidy)
    with _emitting(target, is_tidy) as machine:
        return str(machine.emit_assembly(module))


def steps_own_addresses(target: CpuTarget, is_tidy: bool) -> bool:
    """Whether loops go without LLVM's strength reduction, which takes a third of its time.

    On x86 a base and a stepped index are as good. Arm's loads need the forms that it finds.
    """
    return is_tidy and target.architecture == "x86_64"


@contextmanager
def _emitting(target: CpuTarget, is_tidy: bool, level: int = 2) -> Iterator[Any]:
    """The target's machine."""
    with _choosing_options:
        llvm.set_option("", f"-disable-lsr={int(steps_own_addresses(target, is_tidy))}")
        try:
            yield _machine(target, level)
        finally:
            llvm.set_option("", "-disable-lsr=0")


@cache
def _machine(target: CpuTarget, level: int) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = *target.features, *_BASE_FEATURES[target.architecture]
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=_BASE_CPU[target.architecture],
        features=",".join(f"+{feature}" for feature in features if feature != _LINKERS_OWN),
        opt=level,
        reloc="pic",
        codemodel="small",
    )


def _parsed(llvm_ir: str, target: CpuTarget) -> Any:
    layout = _machine(target, 2).target_data
    header = f'target datalayout = "{layout}" target triple = "{target.triple}" '
    llvm_ir = llvm_ir.replace(" nounwind {\n", f"{_PORTABLE_FUNCTION}\n")
    try:
        module = llvm.parse_assembly(header + llvm_ir, context=llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise CompileError(f"LLVM rejects the generated code: {error}") from None
    return module


def _optimized(llvm_ir: str, target: CpuTarget, is_tidy: bool) -> Any:
    machine, module = _machine(target, 2), _parsed(llvm_ir, target)
    # Schedules decide vectors and unrolling. LLVM only cleans up and hoists.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = False
    options.slp_vectorization = False
    options.loop_interleaving = False
    options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    # For WebAssembly, the usual passes must still merge the hidden bases of addresses.
    passes = _few_passes() if is_tidy and not target.is_wasm else builder.getModulePassManager()
    passes.run(module, builder)
    # llvmlite's own `close` misses this method, and so leaks 60 KB a kernel.
    NewPassManager._dispose(passes)
    passes.detach()
    return module


def _few_passes() -> Any:
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    return passes
