"""Values and bindings. ONNX Runtime passes the same tests."""

import numpy as np
import onnxruntime
import pytest

import variform.onnxruntime
from tests.support.onnx_models import assert_same_outputs
from tests.support.sessions import FEED, sample

pytestmark = pytest.mark.parametrize("ort", [variform.onnxruntime, onnxruntime])


def test_a_value_shares_its_arrays_memory(ort):
    array = np.zeros((2, 3), np.float32)
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(FEED["x"])
    assert array.tolist() == FEED["x"].tolist() == np.from_dlpack(value).tolist()
    assert value.data_ptr() == ort.OrtValue.from_dlpack(array).data_ptr() == array.ctypes.data
    facts = value.shape(), value.data_type(), value.element_type(), value.tensor_size_in_bytes()
    assert facts == ([2, 3], "tensor(float)", 1, 24)
    assert ort.OrtValue.ortvalue_from_shape_and_type([1], 7).data_type() == "tensor(int64)"
    bits = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros(2, np.uint16), 16)
    assert bits.data_type() == "tensor(bfloat16)"


def test_values_go_through_a_session(ort):
    session = ort.InferenceSession(sample().SerializeToString())
    values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in FEED.items()}
    expected = session.run(None, FEED)
    assert_same_outputs(session.run(None, values), expected)
    assert_same_outputs([v.numpy() for v in session.run_with_ort_values(None, values)], expected)


def test_a_binding_reads_and_writes_the_callers_memory(ort):
    session = ort.InferenceSession(sample().SerializeToString())
    x, y, flags = FEED["x"].copy(), np.zeros((2, 3)), np.zeros(4, bool)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("n", FEED["n"])
    binding.bind_output("twice")
    binding.bind_output("y", "cpu", 0, 11, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("flags", ort.OrtValue.ortvalue_from_numpy(flags))
    for _ in range(2):
        x += 1
        session.run_with_iobinding(binding)
        assert y.tolist() == (2 * x).tolist() and flags.all()
        expected = session.run(["twice", "y", "flags"], FEED | {"x": x})
        assert_same_outputs(binding.copy_outputs_to_cpu(), expected)
    assert binding.get_outputs()[1].data_ptr() == y.ctypes.data
    binding.bind_output("y", "cpu", 0, np.float64, (1, 3), y.ctypes.data)
    with pytest.raises(Exception, match="shape|its buffer is"):
        session.run_with_iobinding(binding)
