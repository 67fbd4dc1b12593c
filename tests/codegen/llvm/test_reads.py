"""Each way of filling a vector gives the right lanes, and stays inside its tensor."""

import numpy as np
import pytest

import variform
from tests.support.cpus import RUNNABLE
from tests.support.onnx_models import parse_model, run_onnxruntime
from tests.support.seeds import slow
from tests.support.vulkan import load_on
from variform.codegen.llvm.targets import CPU_TARGETS
from variform.codegen.llvm.variant import CpuVariant
from variform.compiler import Options, compile_to
from variform.dialects.func import FuncOp
from variform.dialects.linalg import GenericOp

pytestmark = pytest.mark.usefixtures("checking_mode")
WIDTHS = (1, 2, 5, 16, 31, 33, 70)


@pytest.fixture(params=[RUNNABLE[0], *slow(*RUNNABLE[1:], "lavapipe")])
def load(request):
    def compiled(text, **constants):
        source = parse_model(text, **constants)
        if request.param == "lavapipe":
            return source, load_on("lavapipe", source)
        return source, variform.load(variform.compile(source, targets=request.param))

    return compiled


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def assert_agrees(source, model, **inputs):
    (expected,) = run_onnxruntime(source, inputs)
    np.testing.assert_allclose(model.run(inputs)["y"], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
@pytest.mark.parametrize("width", ["w", 5, 33, 70])
def test_a_pad_of_any_length(load, mode, width):
    text = f'g (float[h, {width}] x) => (y) {{ y = Pad<mode="{mode}">(x, p) }}'
    _, model = load(text, p=[2, 3, 1, 19])
    for shape in ((rows, n) for rows in (1, 4) for n in (WIDTHS if width == "w" else [width])):
        x = floats(*shape)
        np.testing.assert_array_equal(model(x), np.pad(x, [(2, 1), (3, 19)], mode))


@pytest.mark.parametrize("mode", ["constant", "reflect", "wrap"])
def test_a_pad_whose_amounts_are_an_input(load, mode):
    _, model = load(f'g (float[3, 21] x, int64[4] p) => (y) {{ y = Pad<mode="{mode}">(x, p) }}')
    x = floats(3, 21)
    for top, left, bottom, right in (0, 0, 0, 0), (2, 20, 1, 3), (3, 1, 0, 0), (1, 50, 7, 21):
        expected = np.pad(x, [(top, bottom), (left, right)], mode)
        np.testing.assert_array_equal(model(x, np.int64([top, left, bottom, right])), expected)


def test_a_stride_that_is_an_input(load):
    inputs = "float[2, w] x, int64[1] b, int64[1] e, int64[1] s"
    _, model = load(f"g ({inputs}) => (y) {{ y = Slice(x, b, e, a, s) }}", a=[1])
    for start, end, step in (1, 999, 1), (0, 999, 2), (-1, -999, -1), (0, 0, 1):
        for x in (floats(2, width) for width in WIDTHS):
            found = model(x, *np.int64([[start], [end], [step]]))
            np.testing.assert_array_equal(found, x[:, start:end:step])


@pytest.mark.parametrize("step", [2, 3, 5, -1, -2])
def test_a_stride_along_a_row_of_any_length(load, step):
    ends = {"b": [0], "e": [999]} if step > 0 else {"b": [-1], "e": [-999]}
    _, model = load(
        "g (float[2, w] x) => (y) { y = Slice(x, b, e, a, s) }", a=[1], s=[step], **ends
    )
    for x in (floats(2, width) for width in WIDTHS):
        np.testing.assert_array_equal(model(x), x[:, ::step])


@pytest.mark.parametrize("rows", ["h", 2, 3, 5, 7, 12])
def test_a_transpose_with_partial_squares_or_short_rows(load, rows):
    _, model = load(f"g (float[{rows}, w] x) => (y) {{ y = Transpose(x) }}")
    for height in (1, 3, 8, 19) if rows == "h" else [rows]:
        for x in (floats(height, width) for width in (*WIDTHS, 1200)):
            np.testing.assert_array_equal(model(x), x.T)


def test_a_pad_of_pixels_with_three_colours(load):
    _, model = load("g (float[4, 1200, 3] x) => (y) { y = Pad(x, p) }", p=[1, 2, 0, 1, 7, 0])
    x = floats(4, 1200, 3)
    np.testing.assert_array_equal(model(x), np.pad(x, [(1, 1), (2, 7), (0, 0)]))


def test_a_gather_of_near_and_far_elements(load):
    _, model = load("g (float[n] x, int32[k] i) => (y) { y = Gather(x, i) }")
    x, random = floats(2048), np.random.default_rng(0)
    for count in (1, 15, 16, 2050):
        steps = np.arange(count)
        near = steps + random.integers(0, 3, count)
        for places in steps, -1 - steps, near, 2 * steps, steps // 3, random.permutation(steps):
            indices = (places % len(x)).astype(np.int32)
            np.testing.assert_array_equal(model(x, indices), x[indices])


@pytest.mark.parametrize("width", ["w", 37])
@pytest.mark.parametrize(
    "node",
    [
        "MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2]>(x)",
        "AveragePool<kernel_shape=[3, 2], pads=[1, 1, 2, 1]>(x)",
        "MaxPool<kernel_shape=[5, 7], pads=[2, 3, 2, 1]>(x)",
        "AveragePool<kernel_shape=[5, 5], pads=[2, 2, 2, 2]>(x)",
        "Conv<group=4, pads=[1, 2, 1, 0], strides=[1, 2]>(x, depthwise)",
        "Conv<group=4, pads=[1, 1, 1, 1]>(x, depthwise)",
        "Conv<pads=[1, 1, 1, 1]>(x, narrow)",
    ],
)
def test_a_window_along_a_line_of_pixels(load, node, width):
    weights = {"depthwise": floats(4, 1, 3, 3), "narrow": floats(3, 4, 3, 3)}
    source, model = load(f"g (float[2, 4, 9, {width}] x) => (y) {{ y = {node} }}", **weights)
    for each in (5, 16, 31, 32, 33, 70) if width == "w" else [width]:
        assert_agrees(source, model, x=floats(2, 4, 9, each))


@pytest.mark.parametrize(
    "node",
    [
        "Pad(x, p)",
        "MaxPool<kernel_shape=[3, 3], pads=[1, 1, 1, 1], strides=[2, 2]>(x)",
        "Conv<group=4, pads=[1, 1, 1, 1]>(x, depthwise)",
    ],
)
def test_borders_at_known_lanes_take_no_masks_where_those_are_slow(node):
    constants = {"p": [0, 0, 1, 2, 0, 0, 1, 3], "depthwise": floats(4, 1, 3, 3)}
    source = parse_model(f"g (float[2, 4, 9, 83] x) => (y) {{ y = {node} }}", **constants)
    for target in {"x86-64-v2", "x86-64-v3"}.intersection(RUNNABLE):
        model = variform.load(variform.compile(source, targets=target))
        assert_agrees(source, model, x=floats(2, 4, 9, 83))
    root = compile_to(source, "dispatch", None, Options("x86-64-v3"))
    (kernel,) = [each for each in root.find_all(FuncOp) if each.find_all(GenericOp)]
    assert "vmaskmov" not in CpuVariant(CPU_TARGETS["x86-64-v3"]).assembly(kernel)


def test_a_window_at_the_borders_of_an_image_of_any_size(load):
    nodes = "t = Transpose<perm=[0, 3, 1, 2]>(x) c = Conv<group=20, pads=[2, 1, 0, 2]>(t, k)"
    text = f"g (float[1, h, w, 20] x) => (y) {{ {nodes} y = Transpose<perm=[0, 2, 3, 1]>(c) }}"
    source, model = load(text, k=floats(20, 1, 3, 3))
    for height, width in (1, 1), (2, 3), (4, 9):
        assert_agrees(source, model, x=floats(1, height, width, 20))


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("rows", [1, 3])
def test_rows_of_any_length_are_normalized(load, operator, rows):
    source, model = load(f"g (float[{rows}, w] x) => (y) {{ y = {operator}(x) }}")
    for width in (*WIDTHS, 70_001):
        assert_agrees(source, model, x=3 * floats(rows, width))


def test_a_product_with_a_long_epilogue(load):
    nodes = "p = MatMul(x, k) s = Sin(p) c = Cos(s) y = Add(c, b)"
    text = f"g (float[n, 9] x) => (y) {{ {nodes} }}"
    source, model = load(text, k=floats(9, 70), b=floats(70))
    for rows in (1, 7, 66):
        assert_agrees(source, model, x=floats(rows, 9))


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_regions_of_many_channels(load, mode, ratio):
    attributes = f'mode="{mode}", sampling_ratio={ratio}, output_height=3, output_width=2'
    inputs = "float[2, 20, 9, 11] x, float[n, 4] r, int64[n] b"
    source, model = load(f"g ({inputs}) => (y) {{ y = RoiAlign<{attributes}>(x, r, b) }}")
    regions = np.float32([[1, 1, 3, 2], [-4, -3, 14, 12], [2.5, 0.5, 9, 8.2], [5, 5, 5, 5]])
    assert_agrees(source, model, x=floats(2, 20, 9, 11), r=regions, b=np.int64([0, 1, 1, 0]))
    assert model(floats(2, 20, 9, 11), regions[:0], np.int64([])).shape == (0, 20, 3, 2)


def test_a_grid_over_many_channels(load):
    text = "g (float[2, 20, h, 7] x, float[2, 3, 5, 2] grid) => (y) { y = GridSample(x, grid) }"
    assert_agrees(*load(text), x=floats(2, 20, 6, 7), grid=floats(2, 3, 5, 2))


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
def test_lanes_divide_exactly(dtype):
    text = f"g ({dtype}[n] a, {dtype}[n] b) => (q, r) {{ q = Div(a, b) r = Mod(a, b) }}"
    model = variform.load(variform.compile(parse_model(text), targets=RUNNABLE[0]))
    limits = np.iinfo(dtype)
    edges = [sign * 2**bit + near for sign in (1, -1) for bit in range(65) for near in (-1, 0, 1)]
    edges = sorted({n for n in edges if limits.min <= n <= limits.max}, key=abs)
    pairs = [(a, b) for a in edges for b in edges if b and (a, b) != (limits.min, -1)]
    quotients, remainders = model(*np.array(pairs, dtype).T)
    assert quotients.tolist() == [abs(a) // abs(b) * (1 if a * b > 0 else -1) for a, b in pairs]
    assert remainders.tolist() == [a % b for a, b in pairs]
