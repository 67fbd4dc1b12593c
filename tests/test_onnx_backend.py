import numpy as np
import pytest
from onnx import helper

import variform
from tests.support.onnx_models import parse_model
from variform import onnx_backend

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_only_an_input_that_decides_axes_causes_a_compile(monkeypatch):
    compiled, compile_model = [], variform.compile

    def counting(*arguments, **options):
        compiled.append(compile_model(*arguments, **options))
        return compiled[-1]

    monkeypatch.setattr(onnx_backend, "compile", counting)
    text = "g (float[n, 3] x, int64[1] axes) => (y) { y = ReduceSum<keepdims=0>(x, axes) }"
    prepared = onnx_backend.prepare(parse_model(text))
    for x, axis in [(X, 0), (X, 1), (X[:1] + 1, 0)]:
        np.testing.assert_array_equal(prepared.run([x, np.int64([axis])]).y, x.sum(axis))
    assert len(compiled) == 2


@pytest.mark.parametrize(
    "text",
    [
        "g (float[a, b] x) => (y) { y = Squeeze(x) }",
        "g (float[] x) => (y) { y = Squeeze(x) }",
        """g (float[a, 3] x) => (y) {
            rows = Shape<end=1>(x)  is_alone = Equal(rows, one)
            y = If(is_alone) <then_branch = t () => (p) { p = Squeeze(x, zero) },
                              else_branch = e () => (q) { q = Identity(x) }>
        }""",
    ],
)
def test_a_rank_that_follows_from_the_shapes_of_inputs(text):
    prepared = onnx_backend.prepare(parse_model(text, zero=[0], one=[1]))
    for x in (X, X[:1]):
        np.testing.assert_array_equal(prepared.run(x).y, x.squeeze(), strict=True)


def test_an_input_overrides_its_initializer():
    model = parse_model("g (float[2, 3] x, float[3] w) => (y) { y = Add(x, w) }", w=X[0])
    prepared = onnx_backend.prepare(model)
    np.testing.assert_array_equal(prepared.run({"x": X, "w": X[1]}).y, X + X[1])
    np.testing.assert_array_equal(prepared.run([X]).y, X + X[0])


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
