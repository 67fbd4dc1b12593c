"""A float16 model keeps float32 between its operators, as ONNX Runtime does."""

import numpy as np
import pytest

from tests.support.onnx_models import assert_same_outputs, parse_model, run_onnxruntime
from tests.support.vulkan import load_on

X = np.float16([[300, 200, 3, 400], [1, 2, 500, 0.5]])
CONSTANTS = {
    "flat": [8],
    "last": [-1],
    "first": [0],
    "rows": [1, 0],
    "pads": [0, 1, 0, 1],
    "image": [1, 1, 2, 4],
    "two": np.float16(2),
    "small": np.eye(4, dtype=np.float16) / 100,
    "ones": np.ones(4, np.float16),
}
# Each starts from `s`, whose largest elements float16 can't hold.
READERS = {
    "a mean": "m = ReduceMean(s, last)",
    "a maximum": "m = ReduceMax(s, last)",
    "elementwise ops": "n = Neg(s)  a = Abs(n)  d = Div(a, two)  c = Clip(d, two)  m = Max(c, x)",
    "a reshape": "m = Reshape(s, flat)",
    "a transpose": "m = Transpose(s)",
    "a slice": "m = Slice(s, first, last, last)",
    "a gather": "m = Gather(s, rows)",
    "a join": "m = Concat<axis=1>(x, s, s)",
    "a pad": "m = Pad(s, pads)",
    "a choice": "c = Greater(s, two)  m = Where(c, s, x)",
    "a pool": "i = Reshape(s, image)  m = MaxPool<kernel_shape=[2, 2]>(i)",
    "a product": "m = MatMul(s, small)",
    "a layer norm": "n = LayerNormalization(s, ones)  m = Abs(n)",
    "a softmax": "m = Softmax(s)",
    "a cast that narrows": "f = Cast<to=1>(s)  m = Cast<to=10>(f)",
}


def program(text, dtype="float16", shape="2, 4"):
    return parse_model(f"g ({dtype}[{shape}] x) => (y) {{ {text} }}", **CONSTANTS)


@pytest.mark.parametrize("shape", ["2, 4", "n, 4"])
@pytest.mark.parametrize("name", READERS)
def test_an_intermediate_does_not_overflow(name, shape):
    text = f"s = Mul(x, x)  {READERS[name]}  y = Sqrt(m)"
    singles = {n: a.astype("f") if np.asarray(a).dtype == "e" else a for n, a in CONSTANTS.items()}
    wide = parse_model(f"g (float[2, 4] x) => (y) {{ {text.replace('to=10', 'to=1')} }}", **singles)
    (expected,) = run_onnxruntime(wide, {"x": X.astype("f")})
    actual = load_on("cpu", program(text, shape=shape))(X)
    assert_same_outputs([actual], [expected.astype("e")], rtol=1e-3)


def test_an_output_is_rounded_and_its_reader_is_not():
    source = parse_model("g (float16[2, 4] x) => (s, y) { s = Mul(x, x)  y = Sqrt(s) }")
    squares, roots = load_on("cpu", source)(X)
    assert np.isinf(squares[0, 0])
    np.testing.assert_array_equal(roots, X)


@pytest.mark.parametrize("kind", ["cpu", "lavapipe"])
def test_a_rounding_that_the_model_asks_for_stays(kind):
    x = np.float32([[2.9999, 70_000, 1.0004, -0.1]] * 2)
    with np.errstate(over="ignore"):
        halves = x.astype(np.float16)
    back = program("h = Cast<to=10>(x)  t = Transpose(h)  y = Cast<to=1>(t)", "float")
    np.testing.assert_array_equal(load_on(kind, back)(x), halves.T.astype("f"))
    floor = program("h = Cast<to=10>(x)  y = Floor(h)", "float")
    np.testing.assert_array_equal(load_on(kind, floor)(x), np.floor(halves))


def test_infinity_and_uniqueness_are_those_of_the_stored_values():
    flags = load_on("cpu", program("s = Mul(x, x)  y = IsInf(s)"))(X)
    np.testing.assert_array_equal(flags, X > 256)
    distinct = load_on("cpu", program("s = Mul(x, x)  y = Unique(s)"))(X)
    np.testing.assert_array_equal(distinct, [0.25, 1, 4, 9, 40_000, np.inf])
