import numpy as np
import pytest

from tests.support.graph_passes import dispatch_checked, floats, graph
from variform.dialects import nn
from variform.reference import run_function

_NUMBERS = {
    name: np.float32(number)
    for name, number in {
        "half": 0.5,
        "one": 1,
        "two": 2,
        "three": 3,
        "root": 2**0.5,
        "inverse_root": 0.5**0.5,
        "cubic": 0.044715,
        "scale": 0.7978845608,
        "epsilon": 1e-5,
    }.items()
}
_ERF = "e = Erf(a)  s = Add(e, one)"
_TANH = "t = Tanh(a)  s = Add(one, t)  h = Mul(x, half)  y = Mul(h, s)"
_GELUS = [
    (f"a = Div(x, root)  {_ERF}  p = Mul(x, s)  y = Mul(p, half)", False),
    (f"a = Mul(x, inverse_root)  {_ERF}  p = Mul(half, s)  y = Mul(x, p)", False),
    (f"a = Div(x, root)  {_ERF}  p = Div(x, two)  y = Mul(s, p)", False),
    (f"c = Pow(x, three)  k = Mul(c, cubic)  u = Add(x, k)  a = Mul(u, scale)  {_TANH}", True),
    (
        "k = Mul(x, cubic)  q = Mul(k, x)  u = Add(q, one)  v = Mul(x, scale)  a = Mul(v, u)"
        f"  {_TANH}",
        True,
    ),
]


@pytest.mark.parametrize(("body", "tanh"), _GELUS)
def test_gelu_is_recognized(body, tanh):
    model = graph("float[n] p0, float[n] p1", f"x = Add(p0, p1)  {body}", **_NUMBERS)
    kernel = dispatch_checked(model, floats(99) * 3, floats(99, seed=1)).kernel(0)
    assert [op.tanh for op in kernel.find_all(nn.GeluOp)] == [tanh]
    assert not {"math.erf", "math.tanh"} & {op.name for op in kernel.walk()}


@pytest.mark.parametrize(
    "body",
    [
        f"a = Div(x, two)  {_ERF}  p = Mul(x, s)  y = Mul(p, half)",
        f"a = Div(x, root)  {_ERF}  p = Mul(other, s)  y = Mul(p, half)",
        f"a = Div(x, root)  {_ERF}  y = Mul(x, s)",
    ],
)
def test_what_only_looks_like_gelu_is_left(body):
    model = graph("float[n] x, float[n] other", body, **_NUMBERS)
    assert "nn.gelu" not in dispatch_checked(model, floats(9), floats(9, seed=1)).op_names(0)


_SPELLED_OUT = """
    m = ReduceMean(x, last)  d = Sub(x, m)  {square}  v = ReduceMean(q, last)
    e = Add(v, epsilon)  r = Sqrt(e)  z = Div({centered}, r)  y = Mul(z, g)
"""


def _normalization(body):
    model = graph("float[n, s, 24] x", body, g=floats(24), last=[-1], **_NUMBERS)
    return dispatch_checked(model, floats(2, 3, 24))


@pytest.mark.parametrize(
    ("square", "centered"),
    [("q = Pow(d, two)", "d"), ("q = Mul(d, d)  again = Sub(x, m)", "again")],
)
def test_a_spelled_out_layer_norm_becomes_the_same_kernel_as_the_op(square, centered):
    spelled = _normalization(_SPELLED_OUT.format(square=square, centered=centered))
    named = _normalization("y = LayerNormalization(x, g)")
    assert spelled.kinds == named.kinds == ["reduction"]
    assert spelled.op_names(0) == named.op_names(0)
    assert named.op_names(0).count("math.rsqrt") == 1


def test_layer_norm_keeps_a_small_variance_beside_a_large_mean():
    x = floats(2, 3, 24) + np.float32(4096)
    (actual,) = run_function(_normalization("y = LayerNormalization(x, g)").hosts[0], [x])
    centered = x.astype(np.float64) - x.mean(-1, np.float64, keepdims=True)
    expected = centered / np.sqrt(centered.var(-1, keepdims=True) + 1e-5) * floats(24)
    np.testing.assert_allclose(actual, expected, atol=2e-3)


def test_other_divisions_stay_exact():
    model = graph("float[4, 8] x, float[4, 1] d", "a = Abs(d)  y = Div(x, a)")
    result = dispatch_checked(model, floats(4, 8), floats(4, 1), tolerance=0)
    assert "arith.mulf" not in result.op_names(-1)
