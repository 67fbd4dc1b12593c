"""LLVM IR text to machine code, through llvmlite."""

from functools import cache
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from variform.codegen.llvm.targets import CpuTarget
from variform.errors import CompileError

# Each architecture's baseline, so that a target's features are all that its code can rely on.
_BASE_CPU = {"x86_64": "x86-64", "aarch64": "generic"}
# Apple's systems, Windows and Android keep x18 for themselves.
_RESERVED = {"x86_64": (), "aarch64": ("reserve-x18",)}


def compile_object(llvm_ir: str, target: CpuTarget) -> bytes:
    """A position-independent ELF object."""
    return bytes(_machine(target).emit_object(_optimized(llvm_ir, target)))


def compile_assembly(llvm_ir: str, target: CpuTarget) -> str:
    return str(_machine(target).emit_assembly(_optimized(llvm_ir, target)))


@cache
def _machine(target: CpuTarget) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    features = *target.features, *_RESERVED[target.architecture]
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=_BASE_CPU[target.architecture],
        features=",".join(f"+{feature}" for feature in features),
        opt=2,
        reloc="pic",
        codemodel="small",
    )


def _optimized(llvm_ir: str, target: CpuTarget) -> Any:
    machine = _machine(target)
    header = f'target datalayout = "{machine.target_data}" target triple = "{target.triple}" '
    try:
        module = llvm.parse_assembly(header + llvm_ir, context=llvm.create_context())
        module.verify()
    except RuntimeError as error:
        raise CompileError(f"LLVM rejects the generated code: {error}") from None
    # Schedules decide vectors and unrolling. LLVM only cleans up and hoists.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = False
    options.slp_vectorization = False
    options.loop_interleaving = False
    options.loop_unrolling = False
    builder = llvm.create_pass_builder(machine, options)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    # llvmlite's own `close` misses this method, and so leaks 60 KB a kernel.
    NewPassManager._dispose(passes)
    passes.detach()
    return module
