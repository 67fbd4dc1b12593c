import signal
import subprocess
import sys

import numpy as np
import pytest

import variform
from tests.support.modules import CPU_TARGET_NAMES, sample_inputs, sample_module
from variform.format import Archive
from variform.runtime.cpu.device import CpuDevice
from variform.runtime.variants import variants_of

# The kernel loads the byte at the position that the command line gives, from a buffer of 10.
STRAY = """
import sys
import numpy as np
from variform.codegen.llvm.executor import link_variant
from variform.codegen.llvm.machine import compile_object
from variform.compiler.targets import host_target
from variform.compiler.workers import crash_quietly
from variform.runtime.cpu.device import CpuDevice
from variform.runtime.driver import Binding, Code, Dispatch

crash_quietly()
kernel = compile_object('''define i32 @k(ptr %bindings) {
  %buffer = load ptr, ptr %bindings
  %at = getelementptr i8, ptr %buffer, i64 ''' + sys.argv[1] + '''
  load volatile i8, ptr %at
  ret i32 0
}''', host_target())
linked, device = link_variant(host_target(), [kernel], ["k"]), CpuDevice(1)
executable = device.load_executable(Code(linked.data, linked.layout, linked.exports))
template = device.prepare([Dispatch(executable, 0, (1, 1, 1), 0, (), (Binding(0, 1, 2),))])
template.record([0, 1, 10]).execute([device.import_array(np.zeros(99, np.uint8))], None)
"""


pytestmark = pytest.mark.usefixtures("checking_mode")


def is_access_violation(result):
    if sys.platform == "win32":
        # ctypes turns it into an exception, if Windows finds a way up the stack.
        return result.returncode == 0xC0000005 or "access violation" in result.stderr
    return -result.returncode == (signal.SIGBUS if sys.platform == "darwin" else signal.SIGSEGV)


@pytest.mark.parametrize("at", [-1, 9, 10])
def test_one_byte_past_either_end_crashes(at):
    result = subprocess.run([sys.executable, "-c", STRAY, str(at)], capture_output=True, text=True)
    assert result.returncode == 0 if at == 9 else is_access_violation(result), result.stderr


def test_every_variant_stays_inside_its_buffers(monkeypatch):
    module = sample_module(CPU_TARGET_NAMES)
    names = [item.name for item in variants_of(Archive(module)) if not item.lacks(CpuDevice(1))]
    checked = [variform.load(module, variant=name) for name in names]
    monkeypatch.delenv("VARIFORM_CHECK_MEMORY")
    for model in checked:
        plain = variform.load(module, variant=model.variant)
        for batch, length in (0, 3), (1, 1), (3, 37):
            inputs = sample_inputs(batch, length)
            np.testing.assert_equal(model.run(inputs), plain.run(inputs))
