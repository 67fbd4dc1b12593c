"""Which computed factors are copied into panels."""

import pytest

from tests.support.graph_passes import dispatch_checked, floats, graph

MATMUL, TRANSPOSED = "y = MatMul(a, b)", "y = Gemm<transB=1>(a, b)"


@pytest.mark.parametrize(
    ("a", "b", "node", "copies"),
    [
        ((48, 256), (256, 256), MATMUL, 1),
        ((48, 256), (256, 260), MATMUL, 2),
        ((2, 48, 256), (2, 256, 256), MATMUL, 1),
        ((48, 256), (256, 256), TRANSPOSED, 1),
        ((8, 256), (256, 256), MATMUL, 0),
        ((48, 1024), (1024, 64), MATMUL, 0),
        ((48, 16), (16, 256), MATMUL, 0),
    ],
)
def test_only_a_large_factor_that_many_rows_read_is_packed(a, b, node, copies):
    model = graph(f"float{list(a)} a, float{list(b)} b", node)
    result = dispatch_checked(model, floats(*a), floats(*b), tolerance=1e-4)
    assert result.kinds == [*["elementwise"] * copies, "contraction"]


def test_a_decoders_cache_is_read_where_it_is():
    nodes = "v = Concat<axis=0>(past, new) s = Concat<axis=1>(p, q) y = MatMul(s, v)"
    model = graph("float[m, 128] past, float[n, 128] new, float[n, m] p, float[n, n] q", nodes)
    result = dispatch_checked(model, floats(5, 128), floats(2, 128), floats(2, 5), floats(2, 2))
    assert result.kinds == [*["elementwise"] * 4, "contraction"]
