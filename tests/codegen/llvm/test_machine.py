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


ARM = CPU_TARGETS["aarch64"]


def general_registers(assembly):
    return {int(number) for number in re.findall(r"\b[xw](\d+)\b", assembly)}


@pytest.mark.parametrize("target", [ARM, ARM.with_features(("dotprod",))], ids=lambda t: t.name)
def test_arm_code_that_is_short_of_registers_leaves_x18_alone(target):
    loads = "".join(f"%v{n} = load volatile i64, ptr %p\n" for n in range(40))
    stores = "".join(f"store volatile i64 %v{n}, ptr %p\n" for n in range(40))
    text = f"define void @busy(ptr %p) {{\n{loads}{stores} ret void }}"
    assert set(range(29)) - general_registers(compile_assembly(text, target)) == {18}


@pytest.mark.parametrize("name", ["executor.ll", "builtins.ll"])
def test_so_do_the_executor_and_the_builtins(name, monkeypatch):
    monkeypatch.setattr(executor, "compile_object", compile_assembly)
    used = general_registers(executor._compile_file.__wrapped__(name, ARM.triple))
    assert used and 18 not in used
