"""The limits of Vulkan devices, and the ways in which they fail."""

import gc
import os
import subprocess
import sys
import weakref

import numpy as np
import pytest

import variform
from tests.support.modules import run_bare_python, sample_inputs, sample_module
from tests.support.onnx_models import parse_model
from tests.support.vulkan import BASE, device_name, find_device, load_on, only
from variform.errors import DeviceError
from variform.runtime import vulkan
from variform.runtime.driver import Barrier, Binding, Copy
from variform.runtime.vulkan import api, encoder, loader
from variform.runtime.vulkan.device import VulkanDevice
from variform.runtime.vulkan.hardware import Hardware

pytestmark = pytest.mark.usefixtures("validated")

LOOKUP = (
    "lookup (float[n, 1024] table, int64[m] ids) => (float[m, 1024] y) { y = Gather(table, ids) }"
)


@pytest.fixture
def limited(monkeypatch):
    """Makes lavapipe, with some smaller limits, the only device."""

    def limit(without=None, **limits):
        real = find_device("lavapipe").hardware
        hardware = Hardware(real.instance, real.handle)
        hardware.limits = hardware.limits._replace(**limits)
        hardware.answers.pop(("spirv.capability", without), None)
        devices = [VulkanDevice(hardware)]
        monkeypatch.setattr(vulkan, "open_devices", lambda threads: devices)
        return devices[0]

    return limit


def test_a_tensor_beyond_the_storage_buffer_range():
    table = np.zeros((37_700, 1024), np.float32)
    assert table.nbytes > find_device("lavapipe").hardware.limits.buffer_range
    ids = np.array([0, 32_768, 37_699])
    table[ids] = np.arange(3 * 1024).reshape(3, -1)
    np.testing.assert_array_equal(load_on("lavapipe", parse_model(LOOKUP))(table, ids), table[ids])


def test_every_kernel_works_by_address(limited):
    expected = variform.load(sample_module()).run(inputs := sample_inputs())
    limited(buffer_range=64)
    module = variform.compile(parse_model(LOOKUP), targets=only(BASE))
    with pytest.raises(variform.Error, match="Gather"):
        variform.load(module, device="vulkan")(np.ones((2, 1024), np.float32), np.array([2]))
    for name, output in variform.load(sample_module("vulkan"), device="vulkan").run(inputs).items():
        np.testing.assert_allclose(output, expected[name], rtol=1e-4, atol=1e-5)


def test_without_addresses_the_range_is_an_error(limited):
    limited("PhysicalStorageBufferAddresses", buffer_range=4096)
    model = variform.load(variform.compile(parse_model(LOOKUP), targets="vulkan"), device="vulkan")
    with pytest.raises(DeviceError, match="binds at most 4,096 bytes, and a tensor has 8,192"):
        model(np.ones((2, 1024), np.float32), np.array([1]))


def test_weights_beyond_one_allocation_are_split(limited):
    expected = variform.load(sample_module()).run(inputs := sample_inputs(1, 3))
    limited(allocation_size=16_384)
    model = variform.load(sample_module("vulkan"), device="vulkan")
    np.testing.assert_allclose(model.run(inputs)["text"], expected["text"], rtol=1e-4, atol=1e-5)
    with pytest.raises(DeviceError, match="out of memory: .* allows at most 16,384 in one"):
        model.run(sample_inputs(8, 100))


def test_a_repeated_call_records_nothing(monkeypatch):
    model = variform.load(sample_module("vulkan"), device=device_name("lavapipe"))
    sizes = [(2, 37), (1, 3)]
    for size in sizes * 2:
        model.run(sample_inputs(*size))
    monkeypatch.setattr(encoder.Encoder, "encode", None)
    for size in sizes * 2:
        model.run(sample_inputs(*size))


@pytest.mark.parametrize(
    ("command", "result", "message"),
    [
        ("vkAllocateMemory", api.ERROR_OUT_OF_DEVICE_MEMORY, "out of memory: a buffer of"),
        ("vkQueueSubmit", api.ERROR_DEVICE_LOST, "the Vulkan device was lost"),
    ],
)
def test_a_failing_driver_gives_a_clear_error(limited, monkeypatch, command, result, message):
    instance = limited().hardware.instance
    model = variform.load(sample_module("vulkan"), device="vulkan")

    def fail(*arguments):
        raise loader.error_of(result, command)

    with monkeypatch.context() as patch, pytest.raises(DeviceError, match=message):
        patch.setattr(instance, command, fail)
        model.run(sample_inputs())


def test_no_loader(monkeypatch):
    monkeypatch.setattr(loader, "LIBRARIES", ["absent"])
    with pytest.raises(DeviceError, match="Vulkan is not installed"):
        loader.Instance()


def test_no_device(tmp_path):
    find_device("lavapipe")
    sample_module("host,vulkan").save(tmp_path / "model.vfm")
    script = (
        "import variform; print(variform.load('model.vfm', device='auto').variant);"
        "variform.load('model.vfm', device='vulkan')"
    )
    result = run_bare_python(script, tmp_path, VK_DRIVER_FILES=str(tmp_path / "none.json"))
    assert not result.stdout.startswith("vulkan") and result.stdout
    assert "DeviceError: no Vulkan device was found" in result.stderr


def test_auto_takes_a_gpu_and_never_software(limited):
    only_device, module = limited(), sample_module("host,vulkan")
    assert not variform.load(module, device="auto").variant.startswith("vulkan")
    only_device.hardware.is_gpu = True
    assert variform.load(module, device="auto").variant.startswith("vulkan")
    only_device.hardware.answers["vulkan", "workgroup_size"] = 1
    assert not variform.load(module, device="auto").variant.startswith("vulkan")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_a_forked_child_is_refused():
    find_device("lavapipe")
    script = (
        "import os; from variform.runtime.vulkan import open_devices; open_devices(1)\n"
        "os.wait() if os.fork() else open_devices(1)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "can't be used after a fork" in result.stderr


@pytest.mark.parametrize("has_barrier", [True, False])
def test_the_validation_layer_sees_a_hazard(capfd, has_barrier):
    """The layer can fail to load without a word, which would make its silence worthless."""
    driver = find_device("lavapipe")
    assert "VK_INSTANCE_LAYERS" in os.environ or pytest.skip("no validation layer")
    first, second, third = (Binding(slot, 0, 1) for slot in range(3))
    commands = [Copy(first, second), *[Barrier()] * has_barrier, Copy(second, third)]
    table = [driver.allocate_transient(64) for _ in range(3)]
    driver.prepare(commands).record([0, 64]).execute(table, None)
    assert ("SYNC-HAZARD-READ-AFTER-WRITE" in capfd.readouterr().out) != has_barrier


def test_a_buffer_in_a_garbage_cycle_returns_live_memory(limited):
    driver = limited()
    cycle = [driver.allocate_mappable(64)]
    cycle.append(cycle)
    serial, allocation = cycle[0].device.serial, weakref.ref(cycle[0].device)
    del cycle
    gc.collect()
    assert driver.allocate_mappable(64).device.serial == serial
    assert allocation() is not None


def test_dropping_a_buffer_runs_no_python_and_returns_its_memory_once(limited):
    """A Ctrl-C that is raised in a finalizer is lost."""
    driver, calls = limited(), []
    dropped, released = driver.allocate_transient(64), driver.allocate_transient(64)
    serials = {dropped.device.serial, released.device.serial}
    released.release()
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    del dropped, released
    sys.setprofile(None)
    assert not calls
    again = [driver.allocate_transient(64) for _ in range(3)]
    assert len({buffer.device.serial for buffer in again} - serials) == 1
    assert {buffer.device.serial for buffer in again[:2]} == serials
