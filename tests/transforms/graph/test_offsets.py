"""Kernels that differ only in constant offsets are compiled once."""

import numpy as np
import pytest

from tests.support.graph_passes import dispatch_checked, floats, graph
from tests.support.onnx_models import assert_matches_onnxruntime, run_compiled
from tests.support.vulkan import device_name

STEPS = range(6)


def joined(prefix, axis=1):
    return f"y = Concat<axis = {axis}>({', '.join(f'{prefix}{i}' for i in STEPS)})"


def recurrence(batch):
    body = "".join(
        f"x{i} = Gather<axis = 1>(x, i{i})  a{i} = MatMul(h{i}, w)  b{i} = MatMul(x{i}, u)"
        f"  s{i} = Add(a{i}, b{i})  h{i + 1} = Tanh(s{i})  r{i} = Unsqueeze(h{i + 1}, one)  "
        for i in STEPS
    )
    constants = {f"i{i}": np.int64(i) for i in STEPS} | {"one": [1]}
    weights = {"w": floats(20, 20) / 4, "u": floats(20, 20, seed=1) / 4}
    inputs = f"float[{batch}, 6, 20] x, float[{batch}, 20] h0"
    model = graph(inputs, body + joined("r"), **constants, **weights)
    return model, {"x": floats(3, 6, 20), "h0": floats(3, 20)}


def lookups(batch):
    body = "".join(f"c{i} = Gather<axis = 1>(x, i{i})  e{i} = Gather(t{i}, c{i})  " for i in STEPS)
    constants = {f"i{i}": np.int64(i) for i in STEPS}
    tables = {f"t{i}": floats(10, 8, seed=i) for i in STEPS}
    model = graph(f"int64[{batch}, 6] x", body + joined("e"), **constants, **tables)
    return model, {"x": np.arange(18).reshape(3, 6) % 10}


def windows(batch, step):
    """Overlapping slices of rows, each of which has its own place in the result."""
    body = "".join(
        f"p{i} = Slice(x, a{i}, b{i}, one, step)  e{i} = Exp(p{i})  " for i in STEPS
    ) + joined("e")
    bounds = {f"a{i}": [3 * i] for i in STEPS} | {f"b{i}": [3 * i + 19] for i in STEPS}
    model = graph(f"float[{batch}, 40] x", body, one=[1], step=[step], **bounds)
    return model, {"x": floats(3, 40)}


CASES = {
    "recurrence": (recurrence, 4),
    "lookups": (lookups, 1),
    "windows": (lambda batch: windows(batch, 1), 2),
    "strided windows": (lambda batch: windows(batch, 2), 1),
}


@pytest.mark.parametrize("batch", [3, "n"])
@pytest.mark.parametrize("name", CASES)
def test_the_steps_share_kernels(name, batch):
    make, kernel_count = CASES[name]
    model, inputs = make(batch)
    assert len(dispatch_checked(model, *inputs.values()).kernels) == kernel_count
    assert_matches_onnxruntime(model, inputs)


@pytest.mark.parametrize("name", ["lookups", pytest.param("recurrence", marks=pytest.mark.slow)])
def test_on_vulkan(name):
    def run(model, inputs):
        return run_compiled(model, inputs, ["vulkan"], device=device_name("lavapipe"))

    assert_matches_onnxruntime(*CASES[name][0]("n"), run)
