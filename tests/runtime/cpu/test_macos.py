"""macOS's services on Linux, which has all of them but two."""

import sys

import numpy as np
import pytest

import variform
from tests.support.c_loader import SOURCES, run_tool
from tests.support.modules import run_bare_python, sample_inputs, sample_module
from tests.support.oracles import find_program

SCRIPT = """
import ctypes, sys, time
import numpy as np
ctypes.CDLL("./system.so", ctypes.RTLD_GLOBAL)
sys.platform = "darwin"
from variform.runtime.cpu.systems import macos, system
sys.platform = "linux"
macos._CLOCK_UPTIME_RAW = time.CLOCK_MONOTONIC_RAW
import variform

model, inputs = variform.load("model.vfm"), dict(np.load("inputs.npz"))
time.sleep(0.01)
np.savez("outputs.npz", **model.run(inputs))
print(system.core_count(), *system.arm_features().values(), model.profile(inputs)[0].seconds > 0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Linux stands in for macOS")
def test_a_model_runs_on_the_performance_cores_with_its_code_flushed(tmp_path):
    source = "-I", SOURCES / "macos", SOURCES / "macos/system.c"
    run_tool(find_program("gcc"), "-shared", "-fPIC", *source, "-o", tmp_path / "system.so")
    sample_module().save(tmp_path / "model.vfm")
    np.savez(tmp_path / "inputs.npz", **(inputs := sample_inputs(8, 300)))
    result = run_bare_python(SCRIPT, tmp_path)
    assert result.stdout == "4 True True True True True True\n" and "flush code" in result.stderr
    expected = variform.load(sample_module()).run(inputs)
    np.testing.assert_equal(dict(np.load(tmp_path / "outputs.npz")), expected)
