"""Files from before opset 7, and files that ONNX Runtime's optimizer saved."""

import numpy as np
import onnx
import onnxruntime
import pytest

import variform
from tests.support.onnx_models import (
    assert_same_outputs,
    parse_model,
    run_compiled,
    run_onnxruntime,
    run_reference,
)
from variform.frontends.onnx import import_onnx

rng = np.random.default_rng(0)
X = rng.standard_normal((3, 3, 3)).astype(np.float32)
V = np.float32([1, 2, 3])

# All sizes are equal, so that an operand on the wrong axis would still fit.
OLD = [
    (6, "y = Add<broadcast=1, axis=1>(x, v)", X + V[:, None]),
    (6, "y = Sub<broadcast=1>(x, v)", X - V),
    (1, "y = Mul<broadcast=1, axis=0, consumed_inputs=[0, 0]>(x, v)", X * V[:, None, None]),
    (6, "y = Less<broadcast=1, axis=1>(x, v)", np.less(X, V[:, None])),
    (6, "y = PRelu(x, v)", np.where(X < 0, X * V[:, None], X)),
    (
        6,
        "f = Flatten<axis=2>(x)  y = Gemm<broadcast=1, transA=1>(f, f, v)",
        X.reshape(9, 3).T @ X.reshape(9, 3) + V,
    ),
    (1, "r = Relu<consumed_inputs=[0]>(x)  y = Reshape<shape=[-1, 9]>(r)", X.clip(0).reshape(3, 9)),
    (1, "y = Concat(x, x)", np.concatenate([X, X], 1)),
    (5, "y = Clip<min=0.0, max=1.0>(x)", X.clip(0, 1)),
    (5, 'y = Cast<to="INT32">(x)', X.astype(np.int32)),
    (6, "y = Dropout<is_test=1>(x)", X),
    (6, "y = AveragePool<kernel_shape=[3]>(x)", X.mean(2, keepdims=True)),
    (
        6,
        "y = BatchNormalization<is_test=1, epsilon=0.0>(x, v, v, v, v)",
        (X - V[:, None]) * np.sqrt(V[:, None]) + V[:, None],
    ),
]


@pytest.mark.parametrize(("opset", "nodes", "expected"), OLD, ids=[row[1] for row in OLD])
def test_an_old_opset(opset, nodes, expected):
    model = parse_model(f"g (float[n, 3, 3] x) => (y) {{ {nodes} }}", opset, v=V)
    assert_same_outputs(run_reference(model, {"x": X}), [expected])


def test_what_the_converter_refuses():
    model = parse_model("g (float[3] x) => (y) { y = Dropout<is_test=0>(x) }", 6)
    with pytest.raises(variform.CompileError, match="Dropout, opset 6.*can't convert it.*is_test"):
        import_onnx(model)


def test_a_quantized_model_with_its_channels_moved_last(tmp_path):
    text = """g (uint8[n, 4, 9, 7] x) => (uint8[n, 6, 3, 2] y) {
        c = QLinearConv<pads=[1, 0, 1, 0], group=2>(x, scale, zero, w, scale, none, scale, zero)
        y = MaxPool<kernel_shape=[3, 3], strides=[3, 2]>(c) }"""
    constants = {"scale": np.float32(0.01), "zero": np.uint8(128), "none": np.int8(0)}
    model = parse_model(text, w=rng.integers(-30, 30, (6, 2, 3, 3), np.int8), **constants)
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = str(tmp_path / "m.onnx"), 4
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    saved = onnx.load(tmp_path / "m.onnx")
    assert ("com.microsoft", "QLinearConv") in {(n.domain, n.op_type) for n in saved.graph.node}
    inputs = {"x": rng.integers(0, 256, (2, 4, 9, 7), np.uint8)}
    assert_same_outputs(run_compiled(saved, inputs), run_onnxruntime(model, inputs))


def test_a_pool_with_channels_last():
    text = """g (int8[1, 6, 5, 2] x) => (y) {
        y = com.microsoft.NhwcMaxPool<kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1>(x) }"""
    model, inputs = parse_model(text), {"x": rng.integers(-128, 128, (1, 6, 5, 2), np.int8)}
    assert_same_outputs(run_reference(model, inputs), run_onnxruntime(model, inputs))


def test_a_blocked_layout_needs_the_original_model():
    model = parse_model(
        "g (float[1, 8, 2, 2] x) => (y) { y = com.microsoft.nchwc.ReorderInput(x) }"
    )
    with pytest.raises(variform.CompileError, match="nchwc operators.*use the original model"):
        import_onnx(model)
