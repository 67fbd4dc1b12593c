"""One module that was built on Linux, from C on Windows and on other CPUs."""

import numpy as np
import pytest

import variform
from benchmarks.cases import CASES, relative_error
from benchmarks.models import model_path
from tests.support import wine
from tests.support.c_loader import CANCELLED, DEVICE_ERROR, INPUT_ERROR, LOAD_ERROR, Script
from tests.support.modules import (
    CPU_TARGET_NAMES,
    VOCABULARY,
    sample_inputs,
    sample_model,
    sample_module,
)
from tests.support.onnx_models import assert_same_outputs, parse_model, run_onnxruntime
from variform.compiler.targets import host_target

HERE = host_target().name
EXPECTED = {
    "plain": HERE,
    "windows": HERE,
    "Nehalem": "x86-64-v2",
    "Haswell,-fma": "x86-64-v2",
    "Haswell,-xsave": "x86-64-v2",
    "Haswell": "x86-64-v3",
    "cortex-a53": "aarch64",
    "arm as macos": "aarch64",
}


@pytest.mark.parametrize("place", EXPECTED)
def test_each_picks_its_variant_and_is_right(place, tmp_path):
    sample_module(CPU_TARGET_NAMES).save(path := tmp_path / "módel 模型.vfm")
    inputs = sample_inputs(3, 150)
    ids, image = inputs.values()
    script = Script(place).load(tmp_path / "missing").load(path, threads=3)
    script.run(ids + VOCABULARY, image, outputs=3).run(ids, image, outputs=3, patience=2)
    missing, variant, refused, cancelled, outputs = script.run(ids, image, outputs=3).outcomes()
    assert variant == EXPECTED[place]
    assert missing[1].endswith("can't read the file: No such file or directory")
    assert [missing[0], refused[0], cancelled[0]] == [LOAD_ERROR, INPUT_ERROR, CANCELLED]
    assert_same_outputs(outputs, run_onnxruntime(sample_model(), inputs))


@pytest.mark.parametrize(("cpu", "target"), [("Nehalem", "x86-64-v2"), ("cortex-a53", "aarch64")])
def test_a_cpu_that_has_no_variant_is_told_which_to_build(cpu, target, tmp_path):
    sample_module("x86-64-v3").save(path := tmp_path / "model.vfm")
    ((status, message),) = Script(cpu).load(path).outcomes()
    assert (
        status == DEVICE_ERROR and f"it has x86-64-v3. Compile it with --target {target}" in message
    )


def test_forcing_a_variant_that_cannot_run_is_refused(tmp_path):
    sample_module(CPU_TARGET_NAMES).save(path := tmp_path / "model.vfm")
    refusal = DEVICE_ERROR, "this CPU can't run the variant x86-64-v3"
    assert Script("Nehalem").load(path, "x86-64-v3").outcomes() == [refusal]


def test_arms_features_come_from_the_system(tmp_path):
    weights = np.arange(-64, 64, dtype=np.int8).reshape(16, 8)
    model = parse_model("g (int8[n, 16] x) => (y) { y = MatMulInteger(x, w) }", w=weights)
    variform.compile(model, targets="aarch64").save(path := tmp_path / "model.vfm")
    suffixes = {"cortex-a53": "", "cortex-a76": "+dotprod", "arm as macos": "+i8mm+dotprod"}
    for place, suffix in suffixes.items():
        script = Script(place).load(path, threads=0).run(weights.T.copy())
        variant, (product,) = script.outcomes()
        assert variant == "aarch64" + suffix
        np.testing.assert_array_equal(product, weights.T.astype(np.int32) @ weights)
    assert script.log.count("flush code") == 3 and "hw.perflevel0.logicalcpu" in script.log


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    case, path = CASES["minilm-1x16"], tmp_path_factory.mktemp("minilm") / "model.vfm"
    variform.compile(model_path(case.model)).save(path)
    model, inputs = variform.load(path), case.inputs()
    expected = run_onnxruntime(model_path(case.model), inputs)
    assert relative_error(list(model.run(inputs).values()), expected) < 1e-4
    return path, model, [inputs[spec.name] for spec in model.inputs]


@pytest.mark.slow
@pytest.mark.parametrize("place", EXPECTED)
def test_minilm(place, minilm):
    path, model, inputs = minilm
    variant, outputs = Script(place).load(path).run(*inputs).outcomes()
    assert variant == EXPECTED[place]
    assert relative_error(outputs, [model(*inputs)]) <= (0 if variant == HERE else 1e-5)


@pytest.mark.slow
def test_minilm_from_python_on_windows(minilm):
    path, model, inputs = minilm
    np.savez(path.with_name("inputs.npz"), *inputs)
    script = """import numpy as np, variform
model = variform.load("model.vfm")
np.save("output.npy", model(*np.load("inputs.npz").values()))
print(model.variant)"""
    result = wine.run_python("-c", script, cwd=path.parent)
    assert result.stdout.strip() == HERE, result.stderr
    np.testing.assert_array_equal(np.load(path.with_name("output.npy")), model(*inputs))
