"""Tensors of more than 2^31 elements. Their untouched pages take no memory."""

import mmap

import numpy as np
import pytest

import variform
from tests.support.onnx_models import parse_model

ROWS, COLUMNS = 2**16 + 3, 2**16 + 5


@pytest.fixture(scope="module")
def large():
    """Past 2^32 too, with random bytes in the last rows."""
    memory = mmap.mmap(-1, ROWS * COLUMNS, access=mmap.ACCESS_COPY)
    array = np.frombuffer(memory, np.uint8).reshape(ROWS, COLUMNS)
    array[-2:] = np.random.default_rng(0).integers(1, 256, (2, COLUMNS))
    return array


def load(nodes, shape):
    constants = {"last": [-1], "first": [0], "end": [2**62], "two": [-2], "stride": [2**15 + 1]}
    model = parse_model(f"g (uint8[{shape}] x) => (y) {{ {nodes} }}", **constants)
    return variform.load(variform.compile(model, targets="host"))


@pytest.mark.parametrize("shape", [f"{ROWS}, {COLUMNS}", "rows, columns"])
@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = Gather(x, last)", lambda x: x[-1:]),
        ("y = Slice(x, first, end, first, stride)", lambda x: x[:: 2**15 + 1]),
        ("s = Slice(x, two, end) y = ReduceMin(s, first)", lambda x: x[-2:].min(0, keepdims=True)),
        ("s = Slice(x, two, end) y = Transpose(s)", lambda x: x[-2:].T),
    ],
)
def test_indexing_is_right(large, shape, nodes, expected):
    np.testing.assert_array_equal(load(nodes, shape)(large), expected(large), strict=True)


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [("y = Slice(x, two, end)", "n"), ("r = Reshape(x, last) y = Slice(r, two, end)", "m, n")],
)
def test_a_position_on_one_long_axis_is_refused(large, nodes, shape):
    with pytest.raises(variform.InputError, match="doesn't fit in 32 bits"):
        load(nodes, shape)(large if "," in shape else large.reshape(-1))


@pytest.mark.slow
@pytest.mark.parametrize("shape", [f"{ROWS}, {COLUMNS}", "rows, columns"])
def test_a_whole_pass_is_right(large, shape):
    result = load("y = ReduceMax<keepdims=0>(x, last)", shape)(large)
    np.testing.assert_array_equal(result[-2:], large[-2:].max(axis=1))
    assert not result[:-2].any()
