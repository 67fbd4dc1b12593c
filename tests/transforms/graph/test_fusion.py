"""What ends up in one kernel. `dispatch_checked` also checks the answer after each pass."""

import numpy as np
import pytest

from tests.support.graph_passes import dispatch_checked, floats, graph
from variform.errors import InputError
from variform.reference import run_function


def test_a_dense_layer_is_one_matmul_with_one_row_loop():
    body = "p = MatMul(x, w)  q = Add(p, b)  r = Relu(q)  y = Add(r, x)"
    model = graph("float[n, s, 32] x", body, w=floats(32, 32), b=floats(32))
    result = dispatch_checked(model, floats(2, 5, 32))
    assert result.kinds == ["contraction"]
    assert result.shapes(0) == [(-1, 32), (2, 32, 16), (32,), (-1, 32)]


@pytest.mark.parametrize("rows", ["6", "n"])
def test_an_epilogue_fuses_across_a_reshape_and_a_transpose(rows):
    body = "p = MatMul(x, w)  h = Reshape(p, s)  t = Transpose<perm=[1,0,2]>(h)  y = Tanh(t)"
    model = graph(f"float[{rows}, 8] x", body, w=floats(8, 48), s=[-1, 3, 16])
    assert dispatch_checked(model, floats(6, 8)).kinds == ["contraction"]


def test_a_reshape_does_not_cut_up_the_vectors_of_a_matmul():
    body = "p = MatMul(x, w)  h = Reshape(p, s)  y = Add(h, b)"
    model = graph("float[6, 8] x", body, w=floats(8, 48), s=[6, 16, 3], b=floats(3))
    result = dispatch_checked(model, floats(6, 8))
    assert result.kinds == ["contraction", "elementwise"]
    assert result.shapes(0)[-1] == (6, 48)


def test_expensive_work_is_done_once():
    body = "e = Exp(x)  y = Add(e, wide)  t = Tanh(x)  u = Neg(t)  z = MatMul(u, w)"
    model = graph("float[8] x, float[9, 8] wide", body, "y z", w=floats(8, 16))
    result = dispatch_checked(model, floats(8), floats(9, 8))
    assert sorted(result.kinds) == ["contraction"] + ["elementwise"] * 3
    for position in range(4):
        if {"math.exp", "math.tanh"} & set(result.op_names(position)):
            assert result.shapes(position) == [(8,), (8,)]


def test_softmax_is_one_kernel_with_its_producer_and_one_exp():
    model = graph("float[n, 3, s] x, float[s] mask", "a = Add(x, mask)  y = Softmax(a)")
    result = dispatch_checked(model, floats(2, 3, 7) * 50, floats(7))
    # One for each short length, and one for any other.
    assert result.kinds == ["reduction"] * 4
    assert [result.op_names(0).count(name) for name in ("math.exp", "arith.divf")] == [1, 1]


def test_lookups_fuse_with_the_normalization_after_them_and_keep_their_checks():
    body = "a = Gather(words, i)  b = Gather(kinds, j)  s = Add(a, b)  y = LayerNormalization(s, g)"
    tables = {"words": floats(9, 8), "kinds": floats(2, 8), "g": floats(8)}
    model = graph("int64[n, s] i, int64[n, s] j", body, **tables)
    good = np.array([[0, 1, -1]])
    result = dispatch_checked(model, good, good)
    assert result.kinds == ["reduction"]
    with pytest.raises(InputError, match="axis of size 2"):
        run_function(result.hosts[0], [good, good + 1])


def test_the_pieces_of_a_concat_are_computed_in_place():
    body = "a = Relu(x)  p = MatMul(x, w)  b = Tanh(p)  y = Concat<axis=1>(a, b, column)"
    model = graph("float[n, 8] x, float[n, 1] column", body, w=floats(8, 16))
    result = dispatch_checked(model, floats(5, 8), floats(5, 1))
    assert result.kinds == ["elementwise", "contraction", "elementwise"]
    assert all(dispatch.tied != (-1,) for dispatch in result.dispatches)


def test_views_cost_no_kernel():
    body = "t = Transpose(x)  a, b = Split<axis=0, num_outputs=2>(t)  e = Expand(v, s)"
    body += "  d = Sub(a, b)  y = Mul(d, e)"
    model = graph("float[4, 6] x, float[3, 1] v", body, s=[3, 4])
    assert dispatch_checked(model, floats(4, 6), floats(3, 1)).kinds == ["elementwise"]


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    steps = "  ".join(f"v{i + 1} = Add(v{i}, c{i})" for i in range(40))
    constants = {f"c{i}": floats(8, seed=i) for i in range(40)}
    result = dispatch_checked(graph("float[3, 8] v0", steps, "v40", **constants), floats(3, 8))
    assert 1 < len(result.dispatches) < 8
    assert all(len(dispatch.tensors) <= 10 for dispatch in result.dispatches)


def test_equal_layers_share_a_kernel_and_repeated_work_is_merged():
    body = "a = MatMul(x, v)  b = MatMul(a, w)  c = MatMul(a, w)  d = MatMul(b, v)  y = Max(c, d)"
    model = graph("float[n, 16] x", body, v=floats(16, 16), w=floats(16, 16, seed=1))
    result = dispatch_checked(model, floats(3, 16))
    assert (len(result.dispatches), len(result.kernels)) == (3, 2)


def test_a_normalization_stays_one_kernel_with_an_op_beyond_a_reshape():
    body = "n = LayerNormalization(x, g)  r = Reshape(n, s)  y = Add(r, b)"
    model = graph("float[12, 8] x", body, g=floats(8), s=[3, 4, 8], b=floats(4, 1))
    assert dispatch_checked(model, floats(12, 8)).kinds == ["reduction"]


def test_patches_are_written_straight_after_the_class_token():
    body = """
        c = Conv<strides=[2,2]>(x, w)  f = Reshape(c, s)  t = Transpose<perm=[0,2,1]>(f)
        y = Concat<axis=1>(token, t)
    """
    constants = {"w": floats(16, 3, 2, 2), "s": [1, 16, 6], "token": floats(1, 3, 16)}
    result = dispatch_checked(graph("float[1, 3, 4, 6] x", body, **constants), floats(1, 3, 4, 6))
    assert result.kinds == ["convolution"] and result.dispatches[0].tied != (-1,)


def test_a_body_that_reuses_every_value_is_not_walked_path_by_path():
    steps = "  ".join(f"n{i} = Neg(v{i})  v{i + 1} = Max(v{i}, n{i})" for i in range(40))
    model = graph("float[3, 8] v0", f"{steps}  p = Mul(v40, v40)  y = ReduceSum(p)")
    assert dispatch_checked(model, floats(3, 8)).kinds == ["reduction"]


def test_a_little_arithmetic_on_a_vector_joins_the_epilogue_that_broadcasts_it():
    body = "p = MatMul(x, w)  n = Neg(number)  s = Mul(n, scales)  y = Mul(p, s)"
    model = graph("float[n, 8] x, float number", body, w=floats(8, 16), scales=floats(16))
    assert dispatch_checked(model, floats(3, 8), floats()).kinds == ["contraction"]
