"""Products that overflow the cache are cut into slabs, and a computed factor is packed."""

import numpy as np
import pytest

import variform
from tests.support.cpus import RUNNABLE
from tests.support.onnx_models import parse_model, run_onnxruntime
from tests.support.seeds import slow
from variform.format import Archive
from variform.report.listings import kernel_listings

pytestmark = pytest.mark.usefixtures("checking_mode")
DEPTH = 9001


def whole(*shape, dtype=np.float32):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(dtype)


@pytest.fixture(params=[RUNNABLE[0], *slow(*RUNNABLE[1:])])
def in_slabs(request):
    """Compiles and loads a model, and checks that a kernel of it is cut into slabs."""

    def load(source):
        module = variform.compile(source, targets=request.param)
        listings = kernel_listings(Archive(module), request.param).values()
        assert any("selected_region = 1" in each.texts["schedule"] for each in listings)
        return variform.load(module)

    return load


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_deep_product_with_an_epilogue(in_slabs, dtype):
    name = {np.float32: "float", np.float16: "float16"}[dtype]
    graph = f"g ({name}[n,{DEPTH}] x) => ({name}[n,70] y) {{ p = Gemm(x, w, b) y = Relu(p) }}"
    w, b = whole(DEPTH, 70, dtype=dtype), whole(70, dtype=dtype)
    model = in_slabs(parse_model(graph, w=w, b=b))
    for rows in (0, 1, 7, 75):
        x = whole(rows, DEPTH, dtype=dtype)
        np.testing.assert_array_equal(model(x), np.maximum(x.astype(np.float32) @ w + b, 0))


def test_a_deep_product_of_bytes(in_slabs):
    graph = "g (uint8[n,30000] x) => (int32[n,70] y) { y = MatMulInteger(x, w) }"
    x, w = whole(13, 30000, dtype=np.uint8), whole(30000, 70, dtype=np.int8)
    model = in_slabs(parse_model(graph, w=w))
    np.testing.assert_array_equal(model(x), x.astype(np.int32) @ w)


def test_a_deep_convolution(in_slabs):
    graph = "g (float[1,900,9,9] x) => (float[] y) { c = Conv<strides=[2,2]>(x, w) y = Relu(c) }"
    x, source = whole(1, 900, 9, 9), parse_model(graph, w=whole(80, 900, 3, 3))
    model = in_slabs(source)
    np.testing.assert_array_equal(model(x), run_onnxruntime(source, {"x": x})[0])


@pytest.mark.parametrize("transposed", [0, 1])
def test_two_inputs_of_any_size(in_slabs, transposed):
    b = "n,k" if transposed else "k,n"
    node = f"y = Gemm<transB={transposed}>(a, b)"
    graph = f"g (float[m,k] a, float[{b}] b) => (float[m,n] y) {{ {node} }}"
    model = in_slabs(parse_model(graph))
    for m, k, n in [(1, 1, 1), (0, 3, 17), (3, 0, 17), (3, 5, 0), (7, 33, 32), (70, 1601, 131)]:
        a, b = whole(m, k), whole(k, n)
        np.testing.assert_array_equal(model(a, b.T if transposed else b), a @ b)


@pytest.mark.parametrize("transposed", [False, True])
def test_few_rows_read_a_computed_factor_where_it_is(transposed):
    shape = "n,k" if transposed else "k,n"
    node = f"p = Gemm<transB={int(transposed)}>(a, b) y = Relu(p)"
    source = parse_model(f"g (float[m,k] a, float[{shape}] b) => (float[m,n] y) {{ {node} }}")
    model = variform.load(variform.compile(source, targets=RUNNABLE[0]))
    for rows, depth, columns in (
        (0, 9, 5),
        (2, 0, 5),
        (1, 37, 530),
        (3, 8, 64),
        (7, 20, 9),
        (50, 9, 70),
    ):
        a, b = whole(rows, depth), whole(depth, columns)
        inputs = {"a": a, "b": b.T.copy() if transposed else b}
        np.testing.assert_array_equal(model.run(inputs)["y"], np.maximum(a @ b, 0))
        if rows in (1, 3, 50):
            assert (len(model.profile(inputs)) == 1) == (rows < 50)
