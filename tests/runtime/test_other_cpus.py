"""One module on this machine with nothing installed, and on emulated CPUs."""

import numpy as np
import pytest

import variform
from benchmarks.cases import CASES
from benchmarks.models import model_path
from tests.support.emulators import emulator
from tests.support.modules import (
    CPU_TARGET_NAMES,
    run_bare_python,
    sample_inputs,
    sample_model,
    sample_module,
)
from tests.support.onnx_models import assert_same_outputs, run_onnxruntime
from tests.support.seeds import slow
from variform.compiler.targets import host_target

SCRIPT = """
import importlib.util, sys
import numpy as np, variform

assert not any(map(importlib.util.find_spec, ["llvmlite", "onnx", "ml_dtypes", "typer"]))
try:
    model = variform.load("model.vfm", threads=2, variant=(sys.argv[1:] or [None])[0])
except variform.Error as error:
    sys.exit(f"{type(error).__name__}: {error}")
np.savez("outputs.npz", *model.run(dict(np.load("inputs.npz"))).values())
print(model.variant)
"""
EXPECTED = {
    "Nehalem": "x86-64-v2",
    "SandyBridge": "x86-64-v2",
    "Haswell,-fma": "x86-64-v2",
    "Haswell,-xsave": "x86-64-v2",
    "Haswell": "x86-64-v3",
    "max": "x86-64-v3",
    "cortex-a53": "aarch64",
    "cortex-a76": "aarch64",
}
# Each of these picks what another does, and for much the same reason.
ALIKE = ("SandyBridge", "max", "cortex-a76")


def run_on(cpu, module, inputs, folder, *arguments):
    module.save(folder / "model.vfm")
    np.savez(folder / "inputs.npz", **inputs)
    return run_bare_python(SCRIPT, folder, *arguments, **emulator(cpu))


def outputs_in(folder):
    return list(np.load(folder / "outputs.npz").values())


@pytest.mark.parametrize(
    "cpu", [None, *(cpu for cpu in EXPECTED if cpu not in ALIKE), *slow(*ALIKE)]
)
def test_one_module_picks_its_variant_and_is_right(cpu, tmp_path):
    inputs = sample_inputs()
    result = run_on(cpu, sample_module(CPU_TARGET_NAMES), inputs, tmp_path)
    assert result.stdout.strip() == EXPECTED.get(cpu, host_target().name), result.stderr
    assert_same_outputs(outputs_in(tmp_path), run_onnxruntime(sample_model(), inputs))


@pytest.mark.parametrize(
    ("cpu", "lacking", "remedy"),
    [
        ("Nehalem", "x86-64-v3: needs avx, avx2, fma", "--target x86-64-v2"),
        ("cortex-a53", "x86-64-v3: needs a device that runs flat-x86_64 code", "--target aarch64"),
    ],
)
def test_a_single_target_is_refused_where_it_cannot_run(cpu, lacking, remedy, tmp_path):
    result = run_on(cpu, sample_module("x86-64-v3"), {}, tmp_path)
    assert result.returncode == 1
    assert "DeviceError: model.vfm has no variant for the device cpu" in result.stderr
    assert lacking in result.stderr and remedy in result.stderr


def test_forcing_a_variant_that_cannot_run_is_refused(tmp_path):
    result = run_on("Haswell", sample_module(CPU_TARGET_NAMES), {}, tmp_path, "x86-64-v4")
    assert "can't run the variant x86-64-v4: it needs avx512f" in result.stderr


@pytest.fixture(scope="module")
def minilm():
    case = CASES["minilm-1x16"]
    path, inputs = model_path(case.model), case.inputs()
    return variform.compile(path), inputs, run_onnxruntime(path, inputs)


@pytest.mark.slow
@pytest.mark.parametrize("cpu", EXPECTED)
def test_minilm(cpu, minilm, tmp_path):
    module, inputs, (expected,) = minilm
    result = run_on(cpu, module, inputs, tmp_path)
    assert result.stdout.strip() == EXPECTED[cpu], result.stderr
    (actual,) = outputs_in(tmp_path)
    assert np.linalg.norm(actual - expected) < 1e-4 * np.linalg.norm(expected)
