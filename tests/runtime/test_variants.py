from collections import Counter

import numpy as np
import pytest

import variform
from tests.support.cpus import RUNNABLE
from tests.support.modules import CPU_TARGET_NAMES, sample_inputs, sample_model, sample_module
from tests.support.onnx_models import assert_same_outputs, run_onnxruntime
from variform.codegen.llvm.targets import CPU_TARGETS
from variform.format import Archive
from variform.runtime.cpu import device as cpu_device


def check(model):
    for batch, length in (1, 1), (3, 37):
        inputs = sample_inputs(batch, length)
        assert_same_outputs(model(*inputs.values()), run_onnxruntime(sample_model(), inputs))


@pytest.mark.parametrize("name", RUNNABLE)
def test_every_variant_that_runs_here_can_be_forced(name):
    model = variform.load(sample_module(CPU_TARGET_NAMES), variant=name)
    assert model.variant == name
    check(model)


@pytest.mark.skipif("x86-64-v3" not in RUNNABLE, reason="needs AVX2")
def test_avx512_schedules_in_avx2_instructions():
    target = CPU_TARGETS["x86-64-v4"].with_instructions_of(CPU_TARGETS["x86-64-v3"])
    check(variform.load(variform.compile(sample_model(), targets=target)))


def test_an_unknown_variant_or_device_is_refused():
    with pytest.raises(
        variform.DeviceError, match=f"no cpu variant named 'z80'; it has {RUNNABLE[0]}"
    ):
        variform.load(sample_module(), variant="z80")
    with pytest.raises(variform.DeviceError, match="unknown device 'cuda'"):
        variform.load(sample_module(), device="cuda")
    with pytest.raises(variform.DeviceError, match="there is no device 'cpu:1'"):
        variform.load(sample_module(), device="cpu:1")
    assert variform.load(sample_module(), device="auto").device == "cpu"


def test_the_device_is_asked_only_at_load(monkeypatch):
    asked = Counter()
    answers = cpu_device.CpuDevice(1).properties

    class Counting(dict):
        def get(self, key):
            asked[key] += 1
            return answers.get(key)

    monkeypatch.setattr(cpu_device.CpuDevice, "properties", Counting())
    model = variform.load(sample_module(CPU_TARGET_NAMES))
    assert asked["hal.cpu", "avx2"] == 1 and set(asked.values()) == {1}
    asked.clear()
    for call in range(100):
        model.run(sample_inputs(length=1 + call % 7))
    assert not asked


def test_only_the_chosen_variant_is_mapped(monkeypatch):
    mapped, real = [], cpu_device.MappedImage
    monkeypatch.setattr(
        cpu_device, "MappedImage", lambda data, imports: mapped.append(data) or real(data, imports)
    )
    module = sample_module(CPU_TARGET_NAMES)
    model = variform.load(module)
    (code,) = mapped
    assert bytes(Archive(module).read(f"variants/{model.variant}.bin")).startswith(code)


def test_weights_are_stored_once():
    every, one = (Archive(sample_module(names)) for names in (CPU_TARGET_NAMES, "host"))
    assert len(every.manifest["variants"]) == 4
    assert np.array_equal(every.read("weights.bin"), one.read("weights.bin"))
