import numpy as np
import pytest

from tests.support.graph_passes import dispatch_checked, floats, graph

_SCORES = "t = Transpose<perm=[0, 2, 1]>(k)  s = Mul(t, c)  y = MatMul(q, s)"


def _scores(body, scale=0.25, outputs="y"):
    model = graph("float[2, 1, 16] q, float[2, n, 16] k", body, outputs, c=np.float32(scale))
    return dispatch_checked(model, floats(2, 1, 16), floats(2, 40, 16))


@pytest.mark.parametrize(
    "body",
    [
        _SCORES,
        "s = Mul(c, k)  t = Transpose<perm=[0, 2, 1]>(s)  y = MatMul(q, t)",
        "t = Transpose<perm=[0, 2, 1]>(k)  s = Mul(t, c)  p = Mul(q, c)  y = MatMul(p, s)",
    ],
)
def test_scaled_factors_take_no_kernel_of_their_own(body):
    assert len(_scores(body).kinds) == 1


def test_scaled_keys_that_are_also_an_output_stay_scaled():
    assert _scores(_SCORES, outputs="y s").kinds[0] == "elementwise"


def test_a_factor_times_itself_is_scaled_twice():
    body = "s = Mul(k, c)  t = Transpose<perm=[0, 2, 1]>(s)  y = MatMul(s, t)"
    assert _scores(body).kinds[0] == "elementwise"


def test_a_scale_that_keeps_the_sums_finite_stays_before_them():
    model = graph("float[2, 1, 16] q, float[2, n, 16] k", _SCORES, c=np.float32(1e-20))
    dispatched = dispatch_checked(model, floats(2, 1, 16) * 1e20, floats(2, 40, 16) * 1e20)
    assert dispatched.kinds[0] == "elementwise"
