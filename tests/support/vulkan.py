"""The Vulkan devices that tests run on, Khronos's validators, and running single kernels."""

import subprocess
from dataclasses import replace

import numpy as np
import pytest

import variform
from tests.support.oracles import TOOLS, find_program, missing
from variform.codegen.spirv.backend import generate_kernel
from variform.codegen.spirv.targets import VULKAN_TARGETS
from variform.codegen.spirv.variant import VulkanVariant, compiled
from variform.compiler.targets import Target
from variform.errors import DeviceError
from variform.reference import run_function
from variform.runtime.driver import Barrier, Binding, Code, Dispatch, Fill
from variform.runtime.vulkan import open_devices
from variform.runtime.vulkan.abi import PROPERTY

_TOOLS = TOOLS / "vulkan"
BASE, NATIVE, WIDE = (VULKAN_TARGETS[f"vulkan-{name}"] for name in ("base", "native", "wide"))
# Debian's lavapipe has every type, SwiftShader only 32-bit ones, and the newer lavapipe also has
# matrix units. Tests on "gpu" run only where there is a real one.
_RECOGNIZERS = {
    "lavapipe": lambda found: "llvmpipe" in found.name and not found.has("CooperativeMatrixKHR"),
    "swiftshader": lambda found: "SwiftShader" in found.name,
    "new-lavapipe": lambda found: "llvmpipe" in found.name and found.has("CooperativeMatrixKHR"),
    "gpu": lambda found: found.is_gpu,
}
DEVICES = ("lavapipe", "swiftshader", "gpu")
_SLACK_BYTES = 256


def environment():
    """Adds the test drivers to the machine's own, and turns the validation layer on."""
    # The newer lavapipe goes first: it can't do with the libraries that the older one loads.
    drivers = [
        _TOOLS / "conda/share/vulkan/icd.d/lvp_icd.x86_64.json",
        _TOOLS / "swiftshader/vk_swiftshader_icd.json",
    ]
    if not _TOOLS.is_dir():
        return {}
    return {
        "VK_ADD_DRIVER_FILES": ":".join(map(str, drivers)),
        "VK_LAYER_PATH": str(_TOOLS / "layers"),
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_KHRONOS_VALIDATION_VALIDATE_SYNC": "true",
        "VK_KHRONOS_VALIDATION_SYNCVAL_SHADER_ACCESSES_HEURISTIC": "true",
        "VK_KHRONOS_VALIDATION_CHECK_SHADERS_CACHING": "false",
    }


def _find(kind):
    try:
        devices = open_devices(None)
    except DeviceError:
        devices = ()
    for number, device in enumerate(devices):
        if _RECOGNIZERS[kind](device.hardware):
            return f"vulkan:{number}", device
    return pytest.skip("no GPU") if kind == "gpu" else missing(f"{kind} is not installed")


def device_name(kind):
    """What `variform.load` calls a device. "cpu" is passed through."""
    return kind if kind == "cpu" else _find(kind)[0]


def find_device(kind):
    return _find(kind)[1]


def pose_as_any_gpu(monkeypatch):
    """Lets the newer lavapipe take every variant but those for other matrix units."""
    name, device = _find("new-lavapipe")
    monkeypatch.setitem(device.hardware.answers, (PROPERTY, "subgroup_size"), 32)
    monkeypatch.setitem(device.hardware.answers, (PROPERTY, "is_gpu"), True)
    return name, device


def validate(binary):
    command = [find_program("spirv-val", _TOOLS / "conda/bin"), "--target-env", "vulkan1.1", "-"]
    result = subprocess.run(command, input=bytes(binary), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


def watch(monkeypatch, capfd):
    """A fixture's body: every binary that is linked must be valid, and the layer silent."""
    link, validated = VulkanVariant.link, set()

    def checked_link(variant, kernels):
        linked = link(variant, kernels)
        for export in linked.exports:
            for span in filter(None, (export["code"], export["addressed_code"])):
                if (binary := linked.data[slice(*span)]) not in validated:
                    validated.add(binary)
                    validate(binary)
        return linked

    monkeypatch.setattr(VulkanVariant, "link", checked_link)
    yield
    printed = capfd.readouterr().out
    assert "Validation Error" not in printed and "Validation Warning" not in printed, printed


def only(target, **changes):
    """A `targets` argument that builds one variant."""
    return [Target("vulkan", [VulkanVariant(replace(target, **changes))])]


def load_on(kind, model, targets=None, **options):
    targets = targets or ("host" if kind == "cpu" else "vulkan")
    return variform.load(
        variform.compile(model, targets=targets, **options), device=device_name(kind)
    )


class VulkanKernel:
    """One kernel, run whatever its conditions say: software devices run the wide schedules too."""

    def __init__(self, kernel, target, script=None, choices=None):
        self.kernel = kernel
        self.generated = generate_kernel(kernel, target, script, choices)
        linked = VulkanVariant(target).link({"kernel": compiled(self.generated)})
        self.code = Code(memoryview(linked.data), linked.layout, linked.exports)

    def needs(self, key):
        return any(requirement.key == key for requirement in self.generated.requirements)

    def run(self, device, sizes, inputs, like):
        """Gives the fault and the result. Nothing past the result may be written."""
        count, _, _, scratch = map(int, run_function(self.generated.launch, sizes))
        output = device.allocate_mappable(like.nbytes + _SLACK_BYTES)
        table = [*map(device.import_array, map(np.ascontiguousarray, inputs)), output]
        lengths = [array.nbytes for array in (*inputs, like)]
        values = [0, 1, count, like.nbytes + _SLACK_BYTES, *lengths, scratch, *sizes]
        bindings = tuple(Binding(slot, 0, 4 + slot) for slot in range(len(table)))
        constants = tuple(range(5 + len(table), len(values)))
        whole = Binding(len(inputs), 0, 3)
        bindings = (*bindings[:-1], whole)
        executable = device.load_executable(self.code)
        dispatch = Dispatch(executable, 0, (2, 1, 1), 4 + len(table), constants, bindings)
        commands = [Fill(whole, 0x7B7B_7B7B), Barrier(), dispatch]
        fault = device.prepare(commands).record(values).execute(table, None)
        assert output.read(like.nbytes, _SLACK_BYTES) == b"\x7b" * _SLACK_BYTES
        return fault, output.to_array(like.dtype, like.shape)

    def check(self, device, sizes, inputs, tolerance=2e-5):
        """Compares with the reference interpreter. With no tolerance, signs of zero count too."""
        with np.errstate(all="ignore"):
            (expected,) = run_function(self.kernel, [*sizes, *inputs])
        fault, result = self.run(device, sizes, inputs, expected)
        assert fault is None
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(result, expected)
            return
        with np.errstate(invalid="ignore"):
            result, expected = result.astype(np.float64), expected.astype(np.float64)
        np.testing.assert_allclose(result, expected, tolerance, tolerance)
        if not tolerance:
            numbers = ~np.isnan(expected)
            np.testing.assert_array_equal(
                np.signbit(result[numbers]), np.signbit(expected[numbers])
            )
