import pytest

from tests.support.graph_passes import dispatch_checked, floats, graph


def test_a_network_stays_channel_last_from_its_first_convolution_on():
    body = """
        a = Conv<strides=[2,2]>(x, stem)  r = Relu(a)
        p = MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(r)
        d = Conv<group=16, pads=[1,1,1,1]>(p, depthwise)  g = Conv<group=2>(d, grouped)
        c = Concat<axis=1>(g, d)  e = Conv(c, pointwise)  y = GlobalAveragePool(e)
    """
    weights = {
        "stem": floats(16, 3, 3, 3),
        "depthwise": floats(16, 1, 3, 3),
        "grouped": floats(32, 8, 1, 1),
        "pointwise": floats(24, 48, 1, 1),
    }
    result = dispatch_checked(graph("float[n, 3, 15, 11] x", body, **weights), floats(2, 3, 15, 11))
    assert result.kinds[:3] == ["convolution", "contraction", "convolution"]
    assert [result.shapes(i)[-1] for i in range(3)] == [(-1, 7, 5, 16)] * 3
    assert result.kinds[-2:] == ["contraction", "contraction"]
    assert result.shapes(-2) == [(-1, 48), (2, 48, 16), (-1, 24)]
    assert len(result.dispatches) == 8


def test_a_result_comes_back_in_the_model_s_order():
    model = graph("float[1, 8, 5, 6] x", "y = Conv(x, w)", w=floats(16, 8, 3, 3))
    result = dispatch_checked(model, floats(1, 8, 5, 6))
    assert result.kinds == ["elementwise", "convolution", "elementwise"]
    assert result.shapes(1) == [(5, 6, 8), (1, 3, 3, 8, 16), (3, 4, 16)]


def test_a_channel_shuffle_stays_channel_last():
    body = """
        a = Conv(x, w)  s = Reshape(a, split)  t = Transpose<perm=[0,2,1,3,4]>(s)
        m = Reshape(t, merged)  b = Conv(m, w)  y = GlobalMaxPool(b)
    """
    shapes = {"split": [1, 2, 8, 5, 3], "merged": [1, 16, 5, 3]}
    model = graph("float[1, 16, 5, 3] x", body, w=floats(16, 16, 1, 1), **shapes)
    result = dispatch_checked(model, floats(1, 16, 5, 3))
    assert result.kinds == ["contraction", "elementwise", "contraction", "contraction"]
    assert result.shapes(1) == [(15, 2, 8), (15, 16)]


@pytest.mark.parametrize(
    ("rows", "kinds"),
    [(8, ["elementwise", "contraction"]), (1, ["reduction"])],
    ids=["many", "one"],
)
def test_a_matrix_is_transposed_only_if_many_rows_use_it(rows, kinds):
    model = graph(f"float[{rows}, 6] q, float[20, 6] k", "t = Transpose(k)  y = MatMul(q, t)")
    assert dispatch_checked(model, floats(rows, 6), floats(20, 6)).kinds == kinds


def test_a_decoder_s_cache_is_not_transposed_at_each_token():
    body = "k = Concat<axis=0>(past, q)  t = Transpose(k)  y = MatMul(q, t)"
    result = dispatch_checked(
        graph("float[n, 6] q, float[p, 6] past", body), floats(2, 6), floats(5, 6)
    )
    assert result.kinds == ["elementwise", "elementwise", "reduction"]


def test_a_group_norm_works_on_channel_last_data():
    body = """
        a = Conv(x, w)  g = Reshape(a, groups)  n = InstanceNormalization(g, s, s)
        r = Reshape(n, image)  b = Conv(r, w)  y = GlobalMaxPool(b)
    """
    constants = {"groups": [1, 2, -1], "image": [1, 16, 5, 3], "s": floats(2)}
    model = graph("float[1, 16, 5, 3] x", body, w=floats(16, 16, 1, 1), **constants)
    result = dispatch_checked(model, floats(1, 16, 5, 3))
    norm = ["reduction", "reduction", "elementwise"]
    assert result.kinds == ["contraction", *norm, "contraction", "contraction"]
    assert result.shapes(3)[0] == result.shapes(3)[-1] == (15, 2, 8)


def test_a_wide_image_is_padded_before_it_is_turned():
    model = graph(
        "float[1, 32, 6, 20] x", "y = Conv<pads=[0, 2, 0, 2]>(x, w)", w=floats(32, 32, 1, 5)
    )
    dispatched = dispatch_checked(model, floats(1, 32, 6, 20))
    assert dispatched.kinds[:3] == ["elementwise", "elementwise", "convolution"]
    assert "tensor.extract" not in dispatched.op_names(1)
