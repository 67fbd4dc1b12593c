"""A model over 2 GB compiles in no more memory than its weights and 1 GB."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper

import variform
from tests.support.onnx_models import make_model

LAYERS, WIDTH = 36, 4096


@pytest.mark.slow
def test_external_weights_are_not_held_twice(tmp_path):
    rng = np.random.default_rng(0)
    expected = x = rng.standard_normal((1, WIDTH), np.float32)
    nodes = [helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(LAYERS)]
    model = make_model(nodes, {"x0": x}, [f"x{LAYERS}"])
    first = rng.standard_normal((WIDTH, WIDTH), np.float32) / 64
    with (tmp_path / "weights").open("wb") as file:
        for layer in range(LAYERS):
            tensor = model.graph.initializer.add(name=f"w{layer}", dims=first.shape, data_type=1)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="weights")
            tensor.external_data.add(key="offset", value=str(file.tell()))
            weights = np.roll(first, layer, 0)
            weights.tofile(file)
            expected = expected @ weights
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())

    script = "import variform; variform.compile('model.onnx', targets=['host']).save('model.vfm')"
    compiler = subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path)
    _, status, usage = os.wait4(compiler.pid, 0)
    assert status == 0
    peak, size = usage.ru_maxrss * 1024, (tmp_path / "weights").stat().st_size
    print(f"{peak / 1e9:.2f} GB at most, for {size / 1e9:.2f} GB of weights")
    assert size > 2**31 and peak < size + 10**9
    np.testing.assert_allclose(variform.load(tmp_path / "model.vfm")(x), expected, atol=1e-3)
