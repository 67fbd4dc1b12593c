"""Kernels run in IEEE's default mode, whatever a library has left the calling thread in."""

import ctypes
import platform
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import variform
from tests.support.onnx_models import parse_model
from tests.support.systems import on_linux

# Where glibc's `fenv_t` has the control word, and its bits that flush to zero and round up.
CONTROL = {"x86_64": (28, 0x8040 | 0x4000), "aarch64": (0, 1 << 24 | 1 << 22)}

pytestmark = on_linux("it sets the mode through glibc")


def odd_mode(turn_on):
    """Whether this thread flushes and rounds up, after it is made to if `turn_on`."""
    offset, bits = CONTROL[platform.machine()]
    libm = ctypes.CDLL("libm.so.6")
    environment = ctypes.create_string_buffer(64)
    libm.fegetenv(environment)
    (word,) = struct.unpack_from("I", environment, offset)
    if turn_on:
        struct.pack_into("I", environment, offset, word := word | bits)
        libm.fesetenv(environment)
    return word & bits == bits


# No other test uses so many threads, so the workers start from the thread in the odd mode.
@pytest.mark.parametrize("threads", [1, 7])
def test_the_callers_mode_neither_matters_nor_changes(threads):
    source = parse_model("g (float[n] x) => (y) { y = Mul(x, third) }", third=np.float32(1 / 3))
    module = variform.compile(source, targets="host")
    x = np.resize(np.float32([1e-38, 1e-40, 1.1, 7.3, 0.9]), 1 << 21)
    expected = x * np.float32(1 / 3)

    def call():
        odd_mode(turn_on=True)
        with variform.load(module, threads=threads) as model:
            return [model(x) for _ in range(5)], odd_mode(turn_on=False)

    with ThreadPoolExecutor(1) as pool:
        results, is_still_odd = pool.submit(call).result()
    assert is_still_odd
    for result in results:
        np.testing.assert_array_equal(result, expected)
