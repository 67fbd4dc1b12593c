"""Folding and packing constants, and storing each once."""

import numpy as np
import pytest

from tests.support.graph_passes import dispatch_checked, floats, graph
from variform.dialects import arith


def stored_bytes(result):
    return sum(array.nbytes for array in result.weights)


def test_weights_are_packed_in_zero_padded_panels():
    weights = floats(20, 5)
    model = graph("float[n, 5] x", "y = Gemm<transB=1>(x, w)", w=weights)
    (packed,) = dispatch_checked(model, floats(3, 5)).weights
    expected = np.pad(weights, ((0, 12), (0, 0))).reshape(2, 16, 5).transpose(0, 2, 1)
    np.testing.assert_array_equal(packed, expected)


def test_a_narrow_matrix_is_not_padded():
    model = graph("float[n, 50] x", "y = Gemm<transB=1>(x, w)", w=floats(3, 50))
    assert [w.shape for w in dispatch_checked(model, floats(3, 50)).weights] == [(50, 3)]


def test_arithmetic_on_weights_is_done_by_the_compiler():
    body = "s = Mul(w, scale)  t = Transpose(s)  y = MatMul(x, t)"
    model = graph("float[n, 64] x", body, w=floats(128, 64), scale=floats(128, 1))
    result = dispatch_checked(model, floats(3, 64))
    assert (result.kinds, stored_bytes(result)) == (["contraction"], 128 * 64 * 4)


def test_folding_does_not_blow_up_a_broadcast():
    body = "outer = Mul(column, row)  t = Tanh(outer)  y = Add(x, t)"
    model = graph("float[300, 200] x", body, column=floats(300, 1), row=floats(200))
    assert stored_bytes(dispatch_checked(model, floats(300, 200))) == 500 * 4


def test_a_large_constant_of_one_number_is_computed():
    model = graph("float[2] x", "y = Expand(one, s)", one=np.float32(1), s=[300, 200])
    result = dispatch_checked(model, floats(2))
    assert (result.kinds, result.weights) == (["elementwise"], [])


@pytest.mark.parametrize("second", ["y = MatMul(p, w)", "y = Identity(p)"])
def test_tied_weights_are_stored_once_for_all_readers_and_families(second):
    body = f"e = Gather(w, ids)  t = Transpose(w)  p = MatMul(e, t)  {second}"
    model = graph("int64[n] ids", body, w=floats(500, 48))
    result = dispatch_checked(model, np.array([499, 0, 17]), families=("cpu", "vulkan"))
    assert [host.parent.sym_name for host in result.hosts] == ["cpu", "vulkan"]
    assert stored_bytes(result) == 512 * 48 * 4


def test_narrow_weights_are_stored_narrow_and_widened_at_load_only_on_the_cpu():
    model = graph("float16[n, 64] x", "y = MatMul(x, w)", w=floats(64, 32).astype(np.float16))
    model.graph.output[0].ClearField("type")
    x = floats(3, 64).astype(np.float16)
    both = dispatch_checked(model, x, families=("cpu", "vulkan"), tolerance=1e-3)
    assert [(w.dtype, w.shape) for w in both.weights] == [(np.float16, (2, 64, 16))]
    for family, casts in (("cpu", 0), ("vulkan", 2)):
        result = dispatch_checked(model, x, families=(family,), tolerance=1e-3)
        assert len(result.kernel(-1).find_all(arith.ExtFOp)) == casts
