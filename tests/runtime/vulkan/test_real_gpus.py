"""What real GPUs need and software devices hide, on software devices that pose as them."""

import ctypes
import struct

import numpy as np
import pytest

import variform
from tests.support.modules import sample_inputs, sample_module
from tests.support.onnx_models import parse_model
from tests.support.vulkan import find_device, validate
from variform.codegen.spirv.serializer import serialize
from variform.dialects.spirv import ops
from variform.errors import DeviceError
from variform.runtime import vulkan
from variform.runtime.stopping import stop_check
from variform.runtime.vulkan import api, connection, memory, pacing, pipelines
from variform.runtime.vulkan.device import VulkanDevice
from variform.runtime.vulkan.float_controls import with_float_controls
from variform.runtime.vulkan.hardware import Hardware

pytestmark = pytest.mark.usefixtures("validated")

PRODUCT = "g (float[n, 64] a, float[64, 64] b) => (float[n, 64] c) { c = MatMul(a, b) }"
A, B = (np.random.default_rng(0).standard_normal((n, 64), np.float32) for n in (1024, 64))


class Poser:
    """Watches the driver's commands, and changes what it says of itself."""

    def __init__(self, monkeypatch, kind):
        self._patch, self._real = monkeypatch, find_device(kind).hardware

    def watch(self, name, after=lambda *arguments: None):
        """Gives the arguments of each call to come."""
        command, calls = getattr(self._real.instance, name), []

        def watched(*arguments):
            result = command(*arguments)
            calls.append(arguments)
            after(*arguments)
            return result

        self._patch.setattr(self._real.instance, name, watched)
        return calls

    def claim(self, query, kind, **fields):
        def change(_, answer):
            first = ctypes.c_int32.from_address(answer.pNext) if answer.pNext else None
            if first and first.value == kind.structure_type:
                for name, value in fields.items():
                    setattr(kind.from_address(answer.pNext), name, value)

        self.watch(f"vkGetPhysicalDevice{query}2", change)

    def open(self, is_discrete=False):
        device = VulkanDevice(Hardware(self._real.instance, self._real.handle), is_discrete)
        self._patch.setattr(vulkan, "open_devices", lambda threads: [device])
        return device


@pytest.fixture
def poser(monkeypatch):
    return Poser(monkeypatch, "new-lavapipe")


def loaded(model, **options):
    model = parse_model(model) if isinstance(model, str) else model
    return variform.load(variform.compile(model, targets="vulkan", **options), device="vulkan")


def test_much_work_is_split_among_submissions_and_can_be_cancelled(poser, monkeypatch):
    monkeypatch.setattr(pacing, "_FIRST", 1 << 21)
    monkeypatch.setattr(pacing.Pace, "observe", lambda *_: None)
    poser.open()
    model, submissions = loaded(PRODUCT), poser.watch("vkQueueSubmit")
    np.testing.assert_allclose(model(A, B), A @ B, atol=1e-4)
    assert len(submissions) >= 6

    def cancel_the_third():
        if len(submissions) == 2:
            raise KeyboardInterrupt

    submissions.clear()
    token = stop_check.set(cancel_the_third)
    with pytest.raises(KeyboardInterrupt):
        model(A, B)
    stop_check.reset(token)
    np.testing.assert_allclose(model(A, B), A @ B, atol=1e-4)


def test_the_budget_follows_the_devices_speed():
    for operations_a_second in 1e9, 1e13:
        pace = pacing.Pace()
        for _ in range(20):
            pace.observe(pace.budget, pace.budget / operations_a_second)
            pace.observe(1000, 5)  # Little work, which waited for another program's.
        assert 0.01 < pace.budget / operations_a_second < 0.2


def test_a_device_that_never_answers_is_given_up(poser, monkeypatch):
    instance = poser.open().hardware.instance
    model, wait = loaded(PRODUCT), instance.vkWaitForFences
    monkeypatch.setattr(connection, "_PATIENCE_SECONDS", {False: 0})
    monkeypatch.setattr(instance, "vkWaitForFences", lambda *n: wait(*n[:-1], 2**63) + 2)
    for _ in range(2):
        with pytest.raises(DeviceError, match="has stopped answering"):
            model(A, B)


def test_new_sizes_make_no_new_objects(poser):
    poser.open()
    model = variform.load(sample_module("vulkan"), device="vulkan")
    for length in range(30, 40):
        model.run(sample_inputs(2, length))
    made = [poser.watch(f"vk{name}") for name in ("CreateCommandPool", "AllocateDescriptorSets")]
    inputs = sample_inputs(2, 29)
    found, expected = (each.run(inputs) for each in (model, variform.load(sample_module())))
    np.testing.assert_allclose(found["text"], expected["text"], rtol=1e-4, atol=1e-5)
    assert made == [[], []]


def test_shared_memory_is_not_private_under_vulkans_memory_model(monkeypatch):
    modules = []
    watched = lambda module: modules.append(module) or serialize(module)  # noqa: E731
    monkeypatch.setattr("variform.codegen.spirv.backend.serialize", watched)
    variform.compile(parse_model(PRODUCT), targets="vulkan", precision="f16", cache=False)
    kinds = ops.LoadOp | ops.StoreOp | ops.MatrixLoadOp | ops.MatrixStoreOp
    accesses = [
        op
        for module in modules
        for op in module.walk()
        if module.memory_model == "Vulkan" and isinstance(op, kinds)
        if op.pointer.type.storage_class == "Workgroup"
    ]
    assert len({type(op) for op in accesses}) == 4
    assert all("NonPrivatePointer" in str(list(op.attributes.values())) for op in accesses)


def test_the_memory_model_is_left_off_without_the_devices_scope(poser):
    kind = api.PhysicalDeviceVulkanMemoryModelFeatures
    poser.claim("Features", kind, vulkanMemoryModelDeviceScope=0)
    assert not poser.open().hardware.has("VulkanMemoryModel")


def test_a_pipeline_asks_for_its_subgroup_size(poser):
    poser.open()
    calls, model = poser.watch("vkCreateComputePipelines"), loaded(PRODUCT, precision="f16")
    np.testing.assert_allclose(model(A, B), A @ B, atol=0.05)
    required = api.PipelineShaderStageRequiredSubgroupSizeCreateInfo
    assert [required.from_address(n[3].stage.pNext).requiredSubgroupSize for n in calls] == [8]


@pytest.mark.parametrize(
    ("independence", "has_64", "widths"), [(1, False, [16]), (0, True, [16, 64]), (0, False, [])]
)
def test_the_subnormals_of_f16_are_asked_for(poser, monkeypatch, independence, has_64, widths):
    def note(spirv, *modes):
        asked.append(with_float_controls(spirv, *modes))
        return spirv

    asked, offers = [], {"shaderDenormPreserveFloat16": 1, "shaderDenormPreserveFloat64": has_64}
    kind = api.PhysicalDeviceFloatControlsProperties
    poser.claim("Properties", kind, denormBehaviorIndependence=independence, **offers)
    poser.open()
    monkeypatch.setattr(pipelines, "with_float_controls", note)
    loaded("g (float16[n] x) => (float[n] y) { y = Cast<to = 1>(x) }")(np.float16([2**-20]))
    validate(asked[0])
    assert [n for n in (16, 32, 64) if struct.pack("<2I", 4459, n) in asked[0]] == widths


def test_matrix_kernels_ask_to_round_to_the_nearest(poser, monkeypatch):
    def note(*arguments):
        asked.append(with_float_controls(*arguments))
        return asked[-1]

    asked = []
    poser.open()
    monkeypatch.setattr(pipelines, "with_float_controls", note)
    loaded(PRODUCT, precision="f16")(A[:64], B)
    assert struct.pack("<2I", 4462, 16) in asked[0]
    poser.claim(
        "Properties", api.PhysicalDeviceFloatControlsProperties, shaderRoundingModeRTEFloat16=0
    )
    poser.open()
    assert loaded(PRODUCT, precision="f16").variant == "vulkan-base"


def test_the_drivers_pipelines_are_kept_for_the_next_run_unless_damaged(
    poser, monkeypatch, tmp_path
):
    monkeypatch.setenv("VARIFORM_CACHE", str(tmp_path))
    module, calls = (
        variform.compile(parse_model(PRODUCT), targets="vulkan"),
        poser.watch("vkCreatePipelineCache"),
    )
    for run in range(3):
        poser.open()
        variform.load(module, device="vulkan")(A, B)
        (file,) = (tmp_path / "pipelines").iterdir()
        file.write_bytes(file.read_bytes() + b"?" * run)
    assert [bool(call[1].initialDataSize) for call in calls] == [False, True, False]


def test_the_largest_buffer_is_heeded(poser):
    poser.claim("Properties", api.PhysicalDeviceMaintenance4Properties, maxBufferSize=100_000)
    poser.open()
    with pytest.raises(DeviceError, match="allows at most 100,000 in one"):
        loaded(PRODUCT)(A, B)


def test_results_come_through_cached_memory_even_if_it_is_not_coherent(poser):
    opened = poser.open(is_discrete=True)._memory
    coherent, cached = api.MEMORY_PROPERTY_HOST_COHERENT_BIT, api.MEMORY_PROPERTY_HOST_CACHED_BIT
    (every,) = real = opened.types
    opened.types = [every & ~cached, every & ~coherent]
    assert opened.find_type(memory.Placement.READ_BACK, 0b11) == 1
    opened.types = real
    model, calls = loaded(PRODUCT), poser.watch("vkInvalidateMappedMemoryRanges")
    opened.types, opened.find_type = [every & ~coherent], lambda *_: 0
    np.testing.assert_allclose(model(A, B), A @ B, atol=1e-4)
    assert len(calls) == 1
