"""Shapes that get code of their own, on both sides of where it starts, against NumPy."""

import numpy as np
import pytest

import variform
from tests.support.onnx_models import (
    assert_matches_onnxruntime,
    parse_model,
    run_reference,
    single_node,
)

pytestmark = pytest.mark.usefixtures("checking_mode")


def loaded(text, **constants):
    module = variform.compile(parse_model(text, **constants), targets="host")
    return variform.load(module, threads=2)


def whole_numbers(*shape, dtype=np.float32):
    """Their sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(dtype)


def softmax(x):
    weights = np.exp(x - x.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


@pytest.mark.parametrize(
    ("operator", "expected"),
    [("Transpose", np.transpose), ("Softmax", softmax), ("ArgMax<axis = 1, keepdims = 0>", None)],
)
def test_an_unknown_axis_of_any_length(operator, expected):
    run = loaded(f"g (float[n, c] x) => (y) {{ y = {operator}(x) }}")
    for shape in [(n, c) for n in (1, 3, 1100) for c in (1, 2, 3, 4, 5, 70)] + [(3, 5000)]:
        x = whole_numbers(*shape)
        np.testing.assert_allclose(run(x), expected(x) if expected else x.argmax(1), rtol=1e-5)


def test_a_maximum_keeps_a_nan_from_any_place():
    run = loaded("g (float[n, 70] x) => (y, z) { y = ReduceMax(x, a) z = ReduceMin(x, a) }", a=[1])
    x = whole_numbers(71, 70)
    x[np.arange(70), np.arange(70)] = np.nan
    for ours, theirs in zip(run(x), (x.max(1), x.min(1)), strict=True):
        np.testing.assert_array_equal(ours[:, 0], theirs)


def test_few_rows_times_a_transposed_matrix():
    run = loaded(
        "g (float[m, k] a, float[n, k] b, float[n] c) => (y) { y = Gemm<transB=1>(a, b, c) }"
    )
    for m, n, k in (1, 1, 1), (1, 37, 130), (3, 70, 17), (9, 5, 0), (9, 33, 200), (10, 33, 200):
        a, b, c = whole_numbers(m, k), whole_numbers(n, k), whole_numbers(n)
        np.testing.assert_array_equal(run(a, b, c), a @ b.T + c)


@pytest.mark.parametrize(("depth", "columns"), [(131, 150), (300, 3)])
def test_one_row_is_summed_in_chains(depth, columns):
    x, w = whole_numbers(1, depth), whole_numbers(depth, columns)
    run = loaded(f"g (float[1, {depth}] x) => (y) {{ y = MatMul(x, w) }}", w=w)
    np.testing.assert_array_equal(run(x), x @ w)


def test_computed_bytes_are_multiplied_in_words():
    run = loaded("g (uint8[2, m, 12] a, int8[2, 12, n] b) => (y) { y = MatMulInteger(a, b) }")
    for m, n in (1, 1), (9, 16), (20, 37):
        a, b = whole_numbers(2, m, 12, dtype=np.uint8), whole_numbers(2, 12, n, dtype=np.int8) * 14
        np.testing.assert_array_equal(run(a, b), a.astype(np.int32) @ b)


@pytest.mark.parametrize(
    "attributes",
    [
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [2, 1, 2, 1]},
        {"kernel_shape": [2, 2], "dilations": [3, 1], "pads": [1, 0, 1, 0]},
        {"kernel_shape": [4, 3], "strides": [3, 4], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    ],
)
def test_max_pools_see_no_line_outside_their_window(attributes):
    x = np.random.default_rng(0).standard_normal((1, 3, 11, 37), np.float32)
    model, inputs = single_node("MaxPool", x, dynamic=True, **attributes)
    assert_matches_onnxruntime(model, inputs)
    assert_matches_onnxruntime(model, inputs, run_reference)
