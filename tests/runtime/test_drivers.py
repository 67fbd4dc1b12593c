"""What every driver must do, on the CPU and on each Vulkan device, with and without staging."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import variform
from tests.support.modules import VOCABULARY, sample_inputs, sample_model
from tests.support.onnx_models import assert_same_outputs, parse_model, run_onnxruntime
from tests.support.vulkan import DEVICES, device_name, find_device
from variform.errors import InputError
from variform.runtime import cpu, vulkan
from variform.runtime.devices import find_device as find_named
from variform.runtime.driver import Barrier, Binding, Copy, Fill
from variform.runtime.vulkan.device import VulkanDevice

pytestmark = pytest.mark.usefixtures("validated")


@functools.cache
def staged(kind):
    return VulkanDevice(find_device(kind).hardware, always_stage=True)


@pytest.fixture(params=["cpu", *DEVICES, "lavapipe-staged"])
def device(request, monkeypatch):
    kind, _, is_staged = request.param.partition("-")
    if not is_staged:
        return device_name(kind)
    devices = [staged(kind)]
    monkeypatch.setattr(vulkan, "open_devices", lambda threads: devices)
    return "vulkan"


@functools.cache
def module_of(text):
    return variform.compile(
        sample_model() if text == "sample" else parse_model(text), targets="host,vulkan"
    )


def run(device, text, *inputs):
    return variform.load(module_of(text), device=device)(*inputs)


def test_one_module_serves_every_size(device):
    model = variform.load(module_of("sample"), device=device)
    for seed, sizes in enumerate([(2, 37), (1, 1), (2, 37), (3, 5), (0, 4), (2, 37)]):
        inputs = sample_inputs(*sizes, seed)
        outputs = list(model.run(inputs).values())
        if sizes[0]:
            assert_same_outputs(outputs, run_onnxruntime(sample_model(), inputs))
        else:
            assert [output.size for output in outputs] == [0, 0, 0]


def test_results_outlive_later_calls(device):
    model = variform.load(module_of("sample"), device=device)
    first = model.run(sample_inputs())["text"]
    kept = first.copy()
    model.run(sample_inputs(seed=1))
    np.testing.assert_array_equal(first, kept)


def test_calls_may_overlap(device):
    model = variform.load(module_of("sample"), device=device)
    inputs = [sample_inputs(2, 3 + seed % 2, seed) for seed in range(12)]
    expected = [model.run(each)["text"] for each in inputs]
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda each: model.run(each)["text"], inputs)
        np.testing.assert_equal(list(results), expected)


def test_a_bad_index_fails_only_its_own_call(device):
    model, inputs = variform.load(module_of("sample"), device=device), sample_inputs()
    expected = model.run(inputs)["text"]
    for bad in (VOCABULARY, 2**32 + 1):
        with pytest.raises(InputError, match="Gather"):
            model.run(inputs | {"ids": np.full_like(inputs["ids"], bad)})
    np.testing.assert_array_equal(model.run(inputs)["text"], expected)


def test_five_bools_and_five_bytes(device):
    text = """bytes (bool[5] flags, uint8[5] bytes) => (bool[5] negated, uint8[5] chosen) {
        negated = Not(flags)
        doubled = Add(bytes, bytes)
        chosen = Where(flags, doubled, bytes)
    }"""
    flags, values = np.array([1, 0, 0, 1, 1], bool), np.uint8([200, 255, 0, 7, 129])
    negated, chosen = run(device, text, flags, values)
    assert negated.view(np.uint8).tolist() == [0, 1, 1, 0, 0]
    assert chosen.tolist() == [144, 255, 0, 14, 2]


def test_integers_beyond_32_bits(device):
    text = """wide (int64[n] a, int64[n] b) => (int64[n] product, int64[n] quotient, int64 total) {
        product = Mul(a, b)
        quotient = Div(a, b)
        total = ReduceSum<keepdims = 0>(a)
    }"""
    a, b = np.array([2**40 + 3, -(2**35), 2**32 - 1]), np.array([2**20 + 1, 7, -(2**31)])
    product, quotient, total = run(device, text, a, b)
    assert product.tolist() == (a * b).tolist()
    assert quotient.tolist() == [1048575, -4908534052, -1]
    assert total == a.sum()


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_never_traps(device, dtype):
    name, least = np.dtype(dtype).name, np.iinfo(dtype).min
    text = f"divide ({name}[n] a, {name}[n] b) => ({name}[n] y) {{ y = Div(a, b) }}"
    assert run(device, text, dtype([least, 7]), dtype([-1, -2])).tolist() == [least, -3]
    with pytest.raises(InputError, match="division by zero"):
        run(device, text, dtype([7]), dtype([0]))


def test_halves(device):
    text = """halves (float16[n] x) => (float16[n] y) { y = Add(x, x) }"""
    x = np.float16([1.5, -0.1, 40000, 6e-8, np.nan])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(run(device, text, x), x + x)


def test_tanh_saturates(device):
    text = """saturate (float[2] x) => (float[2] y) { y = Tanh(x) }"""
    assert run(device, text, np.float32([100, -100])).tolist() == [1, -1]


def test_the_sum_of_a_million(device):
    text = """sum (float[n] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }"""
    values = (np.arange(1_000_000) % 7).astype(np.float32)
    assert run(device, text, values) == values.sum(dtype=np.float64)


def test_the_host_reads_values_between_segments(device):
    text = """count (float[n] x, int64 stop) => (float[m] y) {
        one = Constant<value = int64 {1}>()
        limit = Mul(stop, stop)
        numbers = Range(one, limit, one)
        y = Gather(x, numbers)
    }"""
    x = np.arange(20, dtype=np.float32)
    for stop in (3, 4):
        np.testing.assert_array_equal(run(device, text, x, np.array(stop)), x[1 : stop * stop])


def test_fills_and_copies_of_any_bytes(device, monkeypatch):
    driver = find_named(device, None).device
    if device == "cpu":
        # Its executor arrives with a module.
        monkeypatch.setattr(cpu, "open_devices", lambda threads: [driver])
        variform.load(module_of("sample"))
    source = driver.import_constant(np.arange(64, dtype=np.uint8))
    values = [0, 1, 5, 11, 16, 32]
    at = values.index
    commands = [
        Fill(Binding(0, at(0), at(32)), 0xEEEEEEEE),
        Barrier(),
        Fill(Binding(0, at(0), at(11)), 0x04030201),
        Copy(Binding(source, at(5), at(5)), Binding(0, at(16), at(5))),
        Barrier(),
        Copy(Binding(1, at(1), at(5)), Binding(0, at(11), at(5))),
    ]
    table = [driver.allocate_mappable(32), driver.import_array(np.full(6, 9, np.uint8))]
    seconds = []
    assert driver.prepare(commands).record(values).execute(table, seconds) is None
    expected = [*[1, 2, 3, 4] * 2, 1, 2, 3, *[9] * 5, 5, 6, 7, 8, 9, *[0xEE] * 11]
    assert list(table[0].read(0, 32)) == expected
    assert len(seconds) == len(commands) and all(0 <= time < 60 for time in seconds)
