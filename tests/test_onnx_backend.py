import numpy as np
import pytest
from onnx import helper

import variform
from tests.support.onnx_models import parse_model
from variform import onnx_backend

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_inputs_by_name_by_position_or_alone():
    prepared = onnx_backend.prepare(parse_model("g (float[2, 3] x) => (y) { y = Neg(x) }"))
    for inputs in ({"x": X}, [X], X):
        np.testing.assert_array_equal(prepared.run(inputs)["y"], -X)
    for inputs in ({}, [X, X]):
        with pytest.raises(variform.InputError):
            prepared.run(inputs)


def test_one_node():
    (result,) = onnx_backend.run_node(helper.make_node("Transpose", ["x"], ["y"]), [X])
    np.testing.assert_array_equal(result, X.T)


def test_devices():
    assert onnx_backend.supports_device("CPU") and not onnx_backend.supports_device("CUDA:0")
    with pytest.raises(variform.DeviceError, match="CUDA"):
        onnx_backend.prepare(parse_model("g (float x) => (x) {}"), "CUDA")
