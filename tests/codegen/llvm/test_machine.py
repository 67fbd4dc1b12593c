from unittest import mock

from llvmlite.binding import ffi

from variform.codegen.llvm.machine import compile_object
from variform.compiler.targets import host_target


def test_compiling_frees_its_passes_once():
    name = "LLVMPY_DisposeNewModulePassManger"  # As llvmlite spells it.
    dispose = mock.Mock(wraps=getattr(ffi.lib, name))
    with mock.patch.dict(ffi.lib._fntab, {name: dispose}):
        assert compile_object("define i32 @same(i32 %x) { ret i32 %x }", host_target())
    dispose.assert_called_once()
