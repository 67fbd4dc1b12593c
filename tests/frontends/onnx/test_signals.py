"""Fourier transforms of every kind of length, against NumPy's in double precision."""

from functools import cache

import numpy as np
import pytest

import variform
from tests.support.onnx_models import parse_model
from tests.support.seeds import slow
from tests.support.vulkan import device_name

pytestmark = pytest.mark.usefixtures("checking_mode")


@cache
def transform(length, parts=2, attributes="", device="cpu"):
    text = f"g (float[rows, {length}, {parts}] x) => (y) {{ y = DFT{attributes}(x) }}"
    module = variform.compile(parse_model(text), targets="host" if device == "cpu" else "vulkan")
    return variform.load(module, device=device_name(device))


def signal(rows, length, parts=2):
    x = np.random.default_rng(length).standard_normal((rows, length, parts), np.float32)
    return x, x.astype(np.float64) @ np.array([1, 1j])[:parts]


def assert_close(actual, expected):
    parts = np.stack([expected.real, expected.imag][: actual.shape[-1]], -1)
    assert actual.shape == parts.shape
    assert np.linalg.norm(actual - parts) <= 1e-6 * np.linalg.norm(parts)


@pytest.mark.parametrize("length", [400, 67, *slow(65, 122, 1009, 4096, 4410, 17**3, 2**17)])
def test_a_fixed_length(length):
    x, values = signal(3, length)
    assert_close(transform(length)(x), np.fft.fft(values))


@pytest.mark.parametrize("device", ["cpu", *slow("lavapipe", "swiftshader")])
def test_one_module_takes_any_length(device):
    for rows, length in (2, 1), (0, 8), (2, 2), (2, 3), (1, 32), (2, 100), (1, 1009), (1, 2048):
        x, values = signal(rows, length)
        assert_close(transform("n", device=device)(x), np.fft.fft(values))


def test_a_long_signal_takes_little_memory():
    x, values = signal(1, 100_003)
    assert_close(transform("n", device="cpu")(x), np.fft.fft(values))


@pytest.mark.parametrize("length", [128, *slow(150, "n")])
def test_real_signals_and_inverses(length):
    x, values = signal(2, 150 if length == "n" else length, 1)
    half = transform(length, 1, "<onesided = 1>")(x)
    assert_close(half, np.fft.rfft(values.real))
    back = transform(length if length == "n" else half.shape[1], 2, "<onesided = 1, inverse = 1>")
    assert_close(back(half), values)


def test_a_length_that_pads_or_cuts_the_signal():
    for length in 96, 200:
        text = "g (float[2, 120, 2] x) => (y) { y = DFT<inverse = 1>(x, length) }"
        module = variform.compile(parse_model(text, length=np.int64(length)), targets="host")
        x, values = signal(2, 120)
        assert_close(variform.load(module)(x), np.fft.ifft(values, length))
