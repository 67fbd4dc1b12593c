"""Fused attention, products of few rows, and the scratch memory that they need on a GPU."""

from functools import cache

import numpy as np
import pytest

import variform
from tests.support import decoders
from tests.support.graph_passes import Dispatched, floats, graph
from tests.support.onnx_models import run_onnxruntime
from tests.support.vulkan import BASE, DEVICES, WIDE, VulkanKernel, device_name, find_device, only
from variform import compiler
from variform.codegen.spirv.backend import generate_kernel, plan_kernel
from variform.compiler.schedules import Schedules
from variform.dialects.spirv import ops
from variform.runtime.vulkan import abi, template

pytestmark = pytest.mark.usefixtures("validated")
slow = pytest.mark.slow


def attention(length="n"):
    inputs = f"float[2, m, 8] q, float[2, 8, {length}] k, float[2, {length}, 20] v"
    body = "d = MatMul(q, k)  s = Add(d, mask)  p = Softmax(s)  y = MatMul(p, v)"
    return graph(f"{inputs}, float[{length}] mask", body)


def attention_inputs(rows, length):
    """In the order in which the kernel takes them."""
    arrays = floats(2, rows, 8), floats(2, 8, length), floats(length) * 4, floats(2, length, 20)
    return dict(zip(("q", "k", "mask", "v"), arrays, strict=True))


@cache
def kernels(length):
    root = compiler.compile_to(attention(length), "dispatch", None, compiler.Options("vulkan"))
    found = Dispatched(root)
    (dispatch,) = found.dispatches
    return [found.kernels[name] for name in dispatch.kernels]


def on_device(kind, target, model, monkeypatch, **options):
    """Any device may run the wide schedules, which are right for subgroups of any size."""
    answers = find_device(kind).hardware.answers
    monkeypatch.setitem(answers, (abi.PROPERTY, "subgroup_size"), 32)
    module = variform.compile(model, targets=only(target), **options)
    return variform.load(module, device=device_name(kind))


def choices(rows, entries, features, threads, share_sums=0):
    return dict(locals())


@pytest.mark.parametrize(
    ("length", "chosen"),
    [
        ("n", choices(8, 1, 1, 32)),
        ("n", choices(1, 2, 8, 64, 1)),
        (37, choices(4, 4, 4, 16)),
        (37, choices(2, 1, 2, 32, 1)),
        (1100, choices(2, 4, 2, 32)),
    ],
)
@pytest.mark.parametrize("kind", DEVICES)
def test_attention_whatever_its_choices_and_wherever_its_scores_lie(kind, chosen, length):
    kernel = VulkanKernel(kernels(length)[0], BASE, choices=chosen)
    has_buffer = len(kernel.generated.export.writes) == 6
    assert has_buffer == (length != 37)
    for rows, entries in [(1, 1), (11, 70), (3, 0)] if length == "n" else [(5, length)]:
        sizes = [rows, entries] if length == "n" else [rows]
        kernel.check(find_device(kind), sizes, list(attention_inputs(rows, entries).values()))


@pytest.mark.parametrize("target", [BASE, WIDE], ids=lambda target: target.name)
def test_the_cost_models_choices_need_no_fallback(target):
    for kernel in kernels("n"):
        plan = plan_kernel(kernel, target)
        assert plan.family == "attention"
        assert generate_kernel(kernel, target, choices=plan.choices).binary


def test_barriers_order_the_scores_in_their_buffer():
    modules = []
    generate_kernel(kernels("n")[0], WIDE, show=lambda module: modules.append(module.clone()))
    barriers = modules[0].find_all(ops.ControlBarrierOp)
    assert barriers and all("UniformMemory" in each.memory_semantics for each in barriers)
    buffers = [op for op in modules[0].find_all(ops.GlobalVariableOp) if op.binding is not None]
    assert {op.binding for op in buffers if op.pointer_type.pointee.is_coherent} == {5}


def test_the_plain_schedule_gives_each_thread_its_own_scratch_memory():
    kernel, inputs = kernels("n")[0], attention_inputs(11, 13)
    plan = plan_kernel(kernel, BASE, plain=True)
    built = VulkanKernel(kernel, BASE, plan.script, plan.choices)
    built.check(find_device("lavapipe"), [11, 13], list(inputs.values()))


@pytest.mark.parametrize("most", [1, 5000])
def test_workgroups_take_turns_on_scratch_memory(most, monkeypatch):
    monkeypatch.setattr(template, "_SCRATCH_BYTES", most)
    inputs, model = attention_inputs(40, 70), on_device("lavapipe", BASE, attention(), monkeypatch)
    (expected,) = run_onnxruntime(attention(), inputs)
    np.testing.assert_allclose(model.run(inputs)["y"], expected, atol=1e-5)


def test_scratch_memory_is_reached_by_address_too(monkeypatch):
    hardware = find_device("lavapipe").hardware
    monkeypatch.setattr(hardware, "limits", hardware.limits._replace(buffer_range=1000))
    inputs, model = attention_inputs(9, 70), on_device("lavapipe", BASE, attention(), monkeypatch)
    (expected,) = run_onnxruntime(attention(), inputs)
    np.testing.assert_allclose(model.run(inputs)["y"], expected, atol=1e-5)


@pytest.mark.parametrize(("kind", "target"), [("swiftshader", BASE), ("lavapipe", WIDE)])
@pytest.mark.parametrize(
    ("sizes", "options", "masks"),
    [
        ({}, {}, {}),
        pytest.param({}, {"scores": "selected", "zeroes_nan": True}, {"blind": 3}, marks=slow),
        pytest.param({}, {"scores": "selected"}, {"blind": 3}, marks=slow),
        pytest.param({"heads": 1, "repeats": 1, "depth": 20}, {"scores": "none"}, {}, marks=slow),
        pytest.param({"repeats": 7, "depth": 8}, {"scores": "capped"}, {"window": 5}, marks=slow),
    ],
)
def test_attention_reads_a_cache_where_it_is(kind, target, sizes, options, masks, monkeypatch):
    model = decoders.attention(**sizes, **options)
    stream = on_device(kind, target, model, monkeypatch, state="auto").stream()
    steps = list(decoders.attention_steps((1, 4, 0, 70, 1, 2), **sizes, **masks))
    state = decoders.empty_caches(2, sizes.get("heads", 2), sizes.get("depth", 16))
    for inputs, expected in zip(steps, decoders.fed_back(model, state, steps), strict=True):
        np.testing.assert_allclose(stream.run(inputs)["y"], expected, rtol=1e-4, atol=2e-5)
    stream.truncate(75)
    names = [each.name for each in stream.profile(steps[4])]
    assert [name.split("_")[0] for name in names if "elementwise" not in name] == ["attention"]


@pytest.mark.parametrize(("kind", "target"), [("swiftshader", BASE), ("lavapipe", WIDE)])
def test_a_product_gets_the_kernel_that_suits_its_rows(kind, target, monkeypatch):
    weights = floats(203, 50)
    product = graph("float[n, 203] x", "p = MatMul(x, w)  y = Relu(p)", w=weights)
    model = on_device(kind, target, product, monkeypatch)
    for rows, suffix in (1, "_few_rows"), (4, "_few_rows"), (5, ""):
        x = floats(rows, 203)
        np.testing.assert_allclose(model(x), np.maximum(x @ weights, 0), atol=1e-4)
        assert [each.name for each in model.profile({"x": x})] == [f"contraction_0{suffix}"]


def test_twin_kernels_add_no_barrier():
    body = "y = MatMul(x, v)  z = MatMul(x, w)"
    model = graph("float[n, 32] x", body, "y z", v=floats(32, 16), w=floats(32, 48))
    names = [
        op.name for op in compiler.compile_to(model, "hal", None, compiler.Options("vulkan")).walk()
    ]
    assert names.count("hal.command_buffer.dispatch") == 4
    assert "hal.command_buffer.execution_barrier" not in names


def test_twin_kernels_are_tuned_apart():
    (target,) = only(BASE)
    twins = [Schedules().blueprint(target, target.variants[0], each) for each in kernels("n")]
    assert twins[0].kernel_digest != twins[1].kernel_digest
