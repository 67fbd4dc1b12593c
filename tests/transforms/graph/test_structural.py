"""Choices that one device family makes: Winograd, fused attention and folded padding."""

import numpy as np
import pytest

from tests.support.graph_passes import dispatch_checked, floats, graph
from tests.support.onnx_models import run_compiled, run_onnxruntime


def assert_compiles_to_the_same(model, *arrays):
    inputs = {value.name: array for value, array in zip(model.graph.input, arrays, strict=True)}
    for ours, theirs in zip(
        run_compiled(model, inputs), run_onnxruntime(model, inputs), strict=True
    ):
        assert np.linalg.norm(ours - theirs) < 1e-5 * np.linalg.norm(theirs)


def residual_block(shape, channels):
    body = "a = Conv(x, v)  c = Conv<pads=[1,1,1,1]>(a, w, b)  s = Add(c, a)  y = Relu(s)"
    weights = {
        "v": floats(channels, 8, 1, 1),
        "w": floats(channels, channels, 3, 3) / 24,
        "b": floats(channels),
    }
    return graph(f"float[{shape}] x", body, **weights)


@pytest.mark.parametrize(
    ("declared", "shape", "channels", "points", "cropped"),
    [
        ("1, 8, 16, 20", (1, 8, 16, 20), 72, 36, False),
        ("n, 8, 15, 18", (2, 8, 15, 18), 64, 36, True),
        ("n, 8, h, w", (2, 8, 5, 1), 64, 36, True),
        ("1, 8, 8, 8", (1, 8, 8, 8), 256, 16, False),
    ],
)
def test_winograd(declared, shape, channels, points, cropped):
    model, x = residual_block(declared, channels), floats(*shape)
    result = dispatch_checked(model, x)
    steps = ["winograd", "contraction", "contraction", "winograd", *["elementwise"] * cropped]
    assert result.kinds[1:] == [*steps, "elementwise"]
    assert result.shapes(3)[-1][0] == points
    assert sum(array.size for array in result.weights) < 1.2 * channels * (9 * channels + 9)
    assert_compiles_to_the_same(model, x)


@pytest.mark.parametrize(
    ("shape", "channels", "family"),
    [((1, 8, 3, 3), 64, "cpu"), ((1, 8, 16, 16), 8, "cpu"), ((1, 8, 16, 16), 64, "vulkan")],
    ids=["few pixels", "few channels", "vulkan"],
)
def test_winograd_is_left_out_where_it_does_not_pay(shape, channels, family):
    model = residual_block(", ".join(map(str, shape)), channels)
    kinds = dispatch_checked(model, floats(*shape), families=(family,)).kinds
    assert {"cpu": "convolution", "vulkan": "contraction"}[family] in kinds
    assert "winograd" not in kinds


_HEADS = """
    q4 = Reshape(q, split)  k4 = Reshape(k, split)  v4 = Reshape(v, split)
    qh = Transpose<perm=[0,2,1,3]>(q4)  kh = Transpose<perm=[0,2,3,1]>(k4)
    vh = Transpose<perm=[0,2,1,3]>(v4)
    {scores}
    p = Softmax(s)  o = MatMul(p, vh)  t = Transpose<perm=[0,2,1,3]>(o)  y = Reshape(t, merged)
"""
_SCORES = {
    "divided and masked": "d = MatMul(qh, kh)  e = Div(d, root)  s = Add(e, mask)",
    "scaled before": "a = Div(kh, root)  s = MatMul(qh, a)",
    "selected": "d = MatMul(qh, kh)  c = Less(mask, root)  s = Where(c, d, low)",
}


def attention(scores, declared="n, s", outputs="y"):
    inputs = ", ".join(f"float[{declared}, 48] {name}" for name in "qkv")
    return graph(
        f"{inputs}, float[{declared.split(', ')[1]}] mask",
        _HEADS.format(scores=scores),
        outputs,
        split=[0, 0, 2, 24],
        merged=[0, 0, 48],
        root=np.float32(24**0.5),
        low=np.float32(-1e9),
    )


def attention_inputs(batch, length):
    return *(floats(batch, length, 48, seed=seed) for seed in range(3)), floats(length) * 4


@pytest.mark.parametrize("scores", _SCORES.values(), ids=_SCORES)
@pytest.mark.parametrize("family", ["cpu", "vulkan"])
def test_attention_is_one_kernel(scores, family):
    kinds = dispatch_checked(attention(scores), *attention_inputs(2, 9), families=(family,)).kinds
    assert kinds[-1] == "attention" and set(kinds[:-1]) == {"elementwise"}


@pytest.mark.parametrize(("declared", "batch", "length"), [("n, s", 2, 71), ("1, 37", 1, 37)])
def test_attention_compiles(declared, batch, length):
    model = attention(_SCORES["divided and masked"], declared)
    assert_compiles_to_the_same(model, *attention_inputs(batch, length))


# The CPU also copies the keys into whole panels and a last, partial one.
@pytest.mark.parametrize(("outputs", "family", "copies"), [("y p", "cpu", 3), ("y p", "vulkan", 1)])
def test_attention_stays_apart_if_its_weights_are_wanted(outputs, family, copies):
    model = attention(_SCORES["divided and masked"], outputs=outputs)
    result = dispatch_checked(model, *attention_inputs(2, 9), families=(family,))
    assert result.kinds == [*["elementwise"] * copies, "contraction", "reduction", "contraction"]


def test_pools_and_depthwise_convolutions_make_no_padded_copy():
    body = """
        a = Conv(x, v)  p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1], strides=[2,2]>(a)
        d = Conv<group=24, pads=[2,0,1,2]>(p, w)  y = GlobalAveragePool(d)
    """
    model = graph("float[n, 8, h, 9] x", body, v=floats(24, 8, 1, 1), w=floats(24, 1, 3, 3))
    x = floats(2, 8, 6, 9)
    assert dispatch_checked(model, x).kinds == ["convolution", "contraction"] * 2
    assert_compiles_to_the_same(model, x)
