"""What crosses between the host and a discrete GPU, and what stays there."""

from functools import cache

import numpy as np
import pytest

import variform
from tests.support import decoders
from tests.support.onnx_models import parse_model
from tests.support.vulkan import device_name, find_device
from variform.errors import InputError
from variform.runtime import vulkan
from variform.runtime.vulkan.connection import CommandBuffer
from variform.runtime.vulkan.device import VulkanDevice
from variform.runtime.vulkan.memory import Allocation, Placement

pytestmark = pytest.mark.usefixtures("validated")

PAIR = "g (float[n] x) => (float[n] twice, float[n] less) { twice = Add(x, x) less = Neg(x) }"
# The host reads the length that it is given.
FIRST = "g (float[n] x, int64[1] end) => (float[m] y) { y = Slice(x, zero, end) }"
X = np.arange(1000, dtype=np.float32)


@cache
def module(text):
    return variform.compile(parse_model(text, zero=[0]), targets="host,vulkan")


@pytest.fixture
def crossings(monkeypatch):
    """Makes lavapipe pose as a discrete GPU. Gives the copies to and from it, as they run."""
    device = VulkanDevice(find_device("lavapipe").hardware, always_stage=True)
    monkeypatch.setattr(vulkan, "open_devices", lambda threads: [device])
    places, recorded, found = {}, {}, []

    def after(kind, name, note):
        method = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *given: (method(*given), note(*given))[0])

    def copied(buffer, source, _, target, __, length):
        if length and places[source] is not places[target]:
            recorded[buffer].append(("in" if places[target] is Placement.DEVICE else "out", length))

    after(Allocation, "__init__", lambda new, *_: places.update({new.handle: new.placement}))
    after(CommandBuffer, "begin", lambda buffer: recorded.update({buffer: []}))
    after(CommandBuffer, "copy", copied)
    after(CommandBuffer, "run", lambda buffer: found.extend(recorded[buffer]))
    return found


def test_a_cache_never_leaves_the_device_even_as_it_grows(crossings):
    built = variform.compile(decoders.history(), targets="vulkan", state="auto")
    stream = variform.load(built, device="vulkan").stream()
    totals = [stream.run({"x": np.ones((n, 3))})["y"][0, 0] for n in (100, 1, 200, 1)]
    twin = stream.copy()
    totals += [each.run({"x": np.ones((1, 3))})["y"][0, 0] for each in (stream, twin)]
    assert totals == [100, 101, 301, 302, 303, 303]
    assert [length for way, length in crossings if way == "out"] == [12] * 6


def test_recurrent_state_never_leaves_the_device(crossings):
    model = parse_model(decoders.RECURRENT)
    built = variform.compile(model, targets="vulkan", state="auto")
    stream = variform.load(built, device="vulkan").stream()
    steps = [{"x": np.full((3, 4), n, np.float32), "pick": np.array(1)} for n in (0.5, -1, 0.25)]
    expected = decoders.fed_back(model, {"state": np.zeros((2, 3, 4), np.float32)}, steps)
    for inputs, wanted in zip(steps, expected, strict=True):
        np.testing.assert_allclose(stream.run(inputs)["y"], wanted, rtol=1e-5)
    assert [each for each in crossings if each[1] == 96] == [("in", 96)]


def test_an_output_stays_as_the_next_models_input(crossings):
    first, second = (variform.load(module(PAIR), device="vulkan") for _ in range(2))
    crossings.clear()
    kept = first.run({"x": X}, on_device=["twice", "less"])["twice"]
    assert (kept.shape, kept.dtype) == (X.shape, X.dtype)
    again = second.run({"x": kept}, on_device="twice")
    np.testing.assert_array_equal(again["less"], -2 * X)
    assert crossings == [("in", 4000), ("out", 4000)]
    first.run({"x": X + 1})
    first.close()
    np.testing.assert_array_equal(np.asarray(kept), 2 * X)
    np.testing.assert_array_equal(np.asarray(again["twice"]), 4 * X)


def test_a_result_that_is_read_comes_with_the_next_calls_commands(crossings, monkeypatch):
    model = variform.load(module(PAIR), device="vulkan")
    model(X)
    runs, run = [], CommandBuffer.run
    monkeypatch.setattr(CommandBuffer, "run", lambda buffer: runs.append(run(buffer)))
    np.testing.assert_array_equal(model(X + 1), [2 * X + 2, -X - 1])
    assert len(runs) == 1


def test_the_host_program_can_read_an_output_that_stayed(crossings):
    text = "g (int64[1] x) => (int64[1] y) { y = Add(x, x) }"
    end = variform.load(module(text), device="vulkan").run({"x": [3]}, on_device=["y"])["y"]
    np.testing.assert_array_equal(variform.load(module(FIRST), device="vulkan")(X, end), X[:6])


@pytest.mark.parametrize("source", ["cpu", "lavapipe"])
@pytest.mark.parametrize("target", ["cpu", "lavapipe", "swiftshader"])
def test_an_output_that_stayed_serves_on_any_device(source, target):
    first, second = (variform.load(module(PAIR), device=device_name(n)) for n in (source, target))
    kept = first.run({"x": X}, on_device=["less"])["less"]
    assert isinstance(kept, np.ndarray) == (source == "cpu")
    np.testing.assert_array_equal(second(kept), [-2 * X, X])


def test_an_output_that_stayed_is_checked_like_any_input():
    model, first = (variform.load(module(n), device=device_name("lavapipe")) for n in (PAIR, FIRST))
    kept = model.run({"x": X}, on_device=["less"])["less"]
    with pytest.raises(InputError, match="'end' must be int64, but is float32"):
        first(X, kept)
    with pytest.raises(InputError, match=r"there is no output 'y'\. The model gives twice"):
        model.run({"x": X}, on_device=["y"])
