import re
from unittest import mock

import pytest
from llvmlite.binding import ffi

from variform.codegen.llvm import executor
from variform.codegen.llvm.machine import compile_assembly, compile_object
from variform.codegen.llvm.targets import CPU_TARGETS
from variform.compiler.targets import host_target


def test_compiling_frees_its_passes_once():
    name = "LLVMPY_DisposeNewModulePassManger"  # As llvmlite spells it.
    dispose = mock.Mock(wraps=getattr(ffi.lib, name))
    with mock.patch.dict(ffi.lib._fntab, {name: dispose}):
        assert compile_object("define i32 @same(i32 %x) { ret i32 %x }", host_target())
    dispose.assert_called_once()


ARM, X86 = CPU_TARGETS["aarch64"], CPU_TARGETS["x86-64-v2"]


def general_registers(assembly):
    return {int(number) for number in re.findall(r"\b[xw](\d+)\b", assembly)}


@pytest.mark.parametrize("target", [ARM, ARM.with_features(("dotprod",))], ids=lambda t: t.name)
def test_arm_code_that_is_short_of_registers_leaves_x18_alone(target):
    loads = "".join(f"%v{n} = load volatile i64, ptr %p\n" for n in range(40))
    stores = "".join(f"store volatile i64 %v{n}, ptr %p\n" for n in range(40))
    text = f"define void @busy(ptr %p) {{\n{loads}{stores} ret void }}"
    assert set(range(29)) - general_registers(compile_assembly(text, target)) == {18}


def assembly_of(triple, *names):
    """The executor takes the short pipeline, and the builtins the usual one."""
    target = executor.baseline(triple)
    text = executor.spell(executor._text(*names), target)
    return "".join(compile_assembly(text, target, is_tidy) for is_tidy in (True, False))


@pytest.mark.parametrize("names", [executor._EXECUTOR_FILES, ["builtins.ll"]])
def test_so_do_the_executor_and_the_builtins(names):
    used = general_registers(assembly_of(ARM.triple, *names))
    assert used and 18 not in used


@pytest.mark.parametrize("target", [ARM, X86], ids=lambda t: t.name)
def test_the_executor_makes_no_system_call(target):
    assembly = assembly_of(target.triple, *executor._EXECUTOR_FILES, "builtins.ll")
    assert "serve_windows" in assembly and not re.search(r"\b(syscall|svc)\b", assembly)


FRAME = """define void @f(ptr %out) nounwind {{
  %frame = alloca [{} x i8]
  store volatile i8 1, ptr %frame
  store volatile ptr %frame, ptr %out
  ret void
}}"""


def test_no_function_writes_below_its_stack_pointer():
    assert not re.search(r"-\d+\(%rsp\)", compile_assembly(FRAME.format(64), X86))


@pytest.mark.parametrize(("target", "step"), [(X86, r"subq\s+\$4096, %rsp"), (ARM, "#1, lsl #12")])
def test_a_large_frame_grows_a_page_at_a_time(target, step):
    assert re.search(step, compile_assembly(FRAME.format(100_000), target))
