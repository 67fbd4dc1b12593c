"""Arithmetic on sizes wraps as it does on any tensor of their type."""

import numpy as np
import pytest

import variform
from tests.support.onnx_models import assert_same_outputs, parse_model, run_onnxruntime
from tests.support.vulkan import load_on

CONSTANTS = {
    "word": np.int64([2**32]),
    "huge": np.int64([2**62]),
    "quarter": np.int64([2**30]),
    "five": np.int64([5]),
    "most": np.int32([2**31 - 1]),
    "seven": np.int32([7]),
}
PROGRAMS = {
    "a sum, narrowed": "m = Add(n, word)  c = Cast<to=6>(m)  y = Cast<to=7>(c)",
    "a multiple, narrowed": "m = Mul(n, quarter)  y = Cast<to=6>(m)",
    "a square, narrowed and compared": "m = Mul(n, n)  c = Cast<to=6>(m)  y = Less(c, seven)",
    "a square in 32 bits": "c = Cast<to=6>(n)  m = Mul(c, c)  d = Div(m, seven)  y = Cast<to=7>(d)",
    "a sum in 32 bits": "c = Cast<to=6>(n)  m = Add(c, most)  y = Cast<to=1>(m)",
    "a square in 64 bits": "y = Mul(n, n)",
    "a square, compared": "m = Mul(n, n)  y = Less(m, five)",
    "a multiple past 64 bits": "m = Mul(n, huge)  y = Div(m, five)",
    "a difference, unsigned": "m = Sub(n, five)  c = Cast<to=12>(m)  y = Cast<to=7>(c)",
    "a square, unsigned": "m = Mul(n, n)  c = Cast<to=12>(m)  y = Cast<to=7>(c)",
    "a square in a byte": "m = Mul(n, n)  c = Cast<to=3>(m)  y = Cast<to=7>(c)",
    "a wrapped size as a shape": """m = Add(n, word)  c = Cast<to=6>(m)  s = Cast<to=7>(c)
        y = ConstantOfShape(s)""",
}


@pytest.mark.parametrize("kind", ["cpu", "swiftshader"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_onnx_runtime(name, kind):
    text = f"g (float[length] x) => (y) {{ n = Shape(x)  {PROGRAMS[name]} }}"
    source = parse_model(text, **CONSTANTS)
    model = load_on(kind, source)
    for length in (0, 2, 3, 50_000, 70_000):
        x = np.zeros(length, np.float32)
        assert_same_outputs([model(x)], run_onnxruntime(source, {"x": x}))


FLATTENING = """g (float[a, b, 0] x) => (y) <int32[1] twelve = {12}, int64[1] zero = {0}> {
  s = Shape<end=2>(x)  narrow = Cast<to=6>(s)  count = ReduceProd(narrow)  rows = Mul(count, twelve)
  wide = Cast<to=7>(rows)  shape = Concat<axis=0>(wide, zero)  y = ConstantOfShape(shape) }"""


def test_shapes_worked_out_in_32_bits_stay_plain_and_are_checked():
    source = parse_model(FLATTENING)
    model = load_on("cpu", source)
    assert model.outputs[0].shape == ("a * b * 12", 0)
    assert model(np.zeros((2, 3, 0), np.float32)).shape == (72, 0)
    with pytest.raises(variform.InputError, match="overflowed its 32-bit integer"):
        model(np.zeros((2**15, 2**15, 0), np.float32))
