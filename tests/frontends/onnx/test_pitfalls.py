"""Inputs that other compilers got wrong, on every variant that runs on this machine."""

import numpy as np
import pytest
from onnx import helper

import variform
from tests.support.cpus import RUNNABLE
from tests.support.onnx_models import (
    Constant,
    assert_same_outputs,
    make_model,
    parse_model,
    run_onnxruntime,
    single_node,
)
from tests.support.seeds import slow
from tests.support.vulkan import load_on


@pytest.fixture(params=[RUNNABLE[0], *slow(*RUNNABLE[1:]), "lavapipe", "swiftshader"])
def place(request):
    return request.param


@pytest.fixture
def load(place):
    if place in RUNNABLE:
        return lambda model: load_on("cpu", model, place)
    return lambda model: load_on(place, model)


@pytest.fixture
def run(load):
    def run_node(*arguments, **options):
        model, inputs = single_node(*arguments, **options)
        (result,) = load(model).run(inputs).values()
        return result

    return run_node


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def softmax(x, axes):
    terms = np.exp(x.astype(np.float64) - x.max(axes, keepdims=True))
    return (terms / terms.sum(axes, keepdims=True)).astype(np.float32)


@pytest.mark.parametrize(("opset", "axes"), [(11, (1, 2)), (13, (2,))])
def test_the_default_axis_of_softmax_follows_the_opset(run, opset, axes):
    x = normal(2, 3, 4)
    assert_same_outputs([run("Softmax", x, opset=opset)], [softmax(x, axes)])


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_nan_in_any_lane_gets_through(run, dynamic):
    x = normal(38, 37)
    np.fill_diagonal(x, np.nan)
    assert_same_outputs([run("Relu", x, dynamic=dynamic)], [np.maximum(x, 0)])
    for axis in (0, 1):
        peaks = run("ReduceMax", x, Constant([axis]), keepdims=0, dynamic=dynamic)
        assert_same_outputs([peaks], [x.max(axis)])


def test_gather_counts_negative_indices_from_the_end_and_checks_all(load):
    model = load(parse_model("g (float[5] x, int64[n] i) => (y) { [lookup] y = Gather(x, i) }"))
    x = np.float32([1, 2, 3, 4, 5])
    for outside in (5, -6, 2**32, 2**32 + 1, -(2**63)):
        with pytest.raises(variform.Error, match="'lookup'.*out of range|32.bit"):
            model(x, np.int64([0, outside]))
    assert model(x, np.int64([-1, -3, 0])).tolist() == [5, 3, 1]


@pytest.mark.parametrize("opset", [10, 19, 22])
def test_a_window_that_starts_in_the_padding_is_dropped(run, opset):
    x = normal(1, 1, 17, 17)
    options = {"kernel_shape": [2, 2], "strides": [2, 2], "pads": [1] * 4, "ceil_mode": 1}
    padded = np.pad(x, [(0, 0), (0, 0), (1, 0), (1, 0)], constant_values=np.nan)
    expected = np.nanmean(padded.reshape(1, 1, 9, 2, 9, 2), (3, 5))
    assert_same_outputs([run("AveragePool", x, opset=opset, **options)], [expected])


@pytest.mark.parametrize(("dilation", "expected"), [(1, [1, 1, 1]), (2, [1, 2 / 3])])
def test_what_an_average_counts_beyond_the_padding(run, dilation, expected):
    """PyTorch's answer for a pool that it can export, and ONNX's for one that it can't."""
    options = {"kernel_shape": [3], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    result = run("AveragePool", np.ones((1, 1, 6), np.float32), dilations=[dilation], **options)
    assert_same_outputs([result], [np.float32([[expected]])])


def test_a_small_variance_survives_a_large_mean(run):
    signs = np.resize(np.float32([1, -1]), (1, 2, 6, 7))
    ones, zeros = Constant([1, 1], np.float32), Constant([0, 0], np.float32)
    result = run("InstanceNormalization", 5000 + signs / 2, ones, zeros)
    assert_same_outputs([result], [signs], rtol=1e-3)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_sum_of_nothing_is_zero(run, dynamic):
    result = run("ReduceSum", normal(2, 0, 4), Constant([1]), dynamic=dynamic)
    assert_same_outputs([result], [np.zeros((2, 1, 4), np.float32)])


def test_one_module_serves_every_size_of_a_batched_product(load):
    text = "g (float[32, m, 64] a, float[32, 64, n] b) => (y) { y = MatMul(a, b) }"
    model = load(parse_model(text))
    for m, n in [(1, 1), (7, 129), (129, 7), (129, 129)]:
        a, b = normal(32, m, 64), normal(32, 64, n)
        assert_same_outputs([model(a, b)], [(a.astype(np.float64) @ b).astype("f")], atol=1e-4)


def test_a_grouped_convolution_wider_than_its_input(load):
    weights = Constant(normal(1024, 64, 128) / 64)
    model, inputs = single_node("Conv", normal(1, 1024, 39), weights, group=16, pads=[64, 64])
    assert_same_outputs(list(load(model).run(inputs).values()), run_onnxruntime(model, inputs))


def test_masked_rows_of_a_fused_softmax(load):
    text = """g (float[3, 8] q, float[8, n] k, float[3, n] mask, float[n, 8] v) => (y) {
        scores = MatMul(q, k)  masked = Add(scores, mask)  p = Softmax(masked)  y = MatMul(p, v)
    }"""
    q, k, v, mask = normal(3, 8), normal(8, 700), normal(700, 8), np.zeros((3, 700), np.float32)
    mask[0, :690] = mask[1] = -np.inf
    with np.errstate(invalid="ignore"):
        expected = softmax(q @ k + mask, 1) @ v
    assert np.isfinite(expected[0]).all() and np.isnan(expected[1]).all()
    assert_same_outputs([load(parse_model(text))(q, k, mask, v)], [expected])


def test_the_weights_of_float16_attention_are_not_rounded(load):
    text = """g (float16[1, 4] x, bool[4] on, float16[4, 1] v) => (y) {
        p = Softmax(x)  q = Where(on, p, x)  y = MatMul(q, v)
    }"""
    x, v = np.float16([[0, 2**-12, 0, 0]]), np.float16([[-4096], [4096], [0], [0]])
    assert load(parse_model(text))(x, np.ones(4, bool), v).item() == pytest.approx(0.25, rel=0.01)


def test_terms_of_an_inverse_transform_cancel_exactly(run):
    x = np.arange(0, 100, 10, dtype=np.float32).reshape(1, 10, 1)
    assert run("DFT", x, inverse=1)[0, 5, 1] == 0


def test_activations_far_from_zero(run):
    x = np.float32([-13.24, -200, 200])
    assert_same_outputs([run("Gelu", x, approximate="tanh")], [np.maximum(x, 0)])
    assert_same_outputs([run("Softplus", x)], [np.maximum(x, 0)])


def test_the_last_update_of_a_row_wins_in_any_order(load):
    text = "g (float[r, 3] x, int64[n, 1] i, float[n, 3] u) => (y) { y = ScatterND(x, i, u) }"
    model = load(parse_model(text))
    for rows, count in [(0, 0), (5, 0), (1, 1), (64, 9), (129, 700), (1000, 40)]:
        x, updates = normal(rows, 3), normal(count, 3) + 9
        targets = np.random.default_rng(0).integers(0, rows or 1, count)
        for order in (targets, np.sort(targets)):
            expected = x.copy()
            for target, update in zip(order, updates, strict=True):
                expected[target] = update
            np.testing.assert_array_equal(model(x, order[:, None], updates), expected)


def test_integer_division_never_traps(load):
    model = load(
        parse_model("g (int32[n] a, int32[n] b) => (q, r) { q = Div(a, b) r = Mod(a, b) }")
    )
    least = np.iinfo(np.int32).min
    with pytest.raises(variform.Error, match="division by zero"):
        model(np.int32([1, 2]), np.int32([1, 0]))
    quotients, remainders = model(np.int32([least, 7]), np.int32([-1, -2]))
    assert (quotients.tolist(), remainders.tolist()) == ([least, -3], [0, -1])


def test_integer_products_do_not_saturate(run):
    a, b = np.full((3, 64), 255, np.uint8), np.full((64, 19), 127, np.int8)
    for weights in (b, Constant(b)):
        assert (run("MatMulInteger", a, weights) == 255 * 127 * 64).all()


@pytest.mark.parametrize(
    "dtype",
    [
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "uint32",
        "int64",
        "uint64",
        "float16",
        "bfloat16",
        "float64",
    ],
)
def test_every_type_computes(place, load, dtype):
    a, b = (np.random.default_rng(seed).integers(1, 8, (3, 19)).astype(dtype) for seed in (0, 1))
    nodes = [("Mul", "a b", "p"), ("Sub", "p a", "d"), ("Div", "d b", "q"), ("Less", "q a", "less")]
    model = make_model(
        [helper.make_node(op, inputs.split(), [out]) for op, inputs, out in nodes],
        {"a": a, "b": b},
        ["q", "less"],
    )
    if (place, dtype) == ("swiftshader", "float64"):
        with pytest.raises(variform.DeviceError, match="needs Float64"):
            load(model)
        return
    quotient = ((a * b - a) / b).astype(dtype)
    assert_same_outputs(load(model)(a, b), [quotient, quotient < a], rtol=0, atol=0)


@pytest.mark.usefixtures("checking_mode")
@pytest.mark.parametrize("place", RUNNABLE)
@pytest.mark.parametrize(("wide", "narrow"), [("int32", 3), ("int32", 5), ("int64", 6)])
def test_a_narrowing_store_of_one_last_lane_stays_in_bounds(run, wide, narrow):
    x = np.arange(49, dtype=wide)
    assert run("Cast", x, to=narrow).tolist() == x.tolist()


@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization"])
def test_a_normalization_does_not_grow_to_its_scale(op):
    text = f"g (float[2, n] x) => (float[2, m] y) {{ y = {op}(x, scale) }}"
    source = parse_model(text, opset=23, scale=np.arange(6, dtype="f"))
    model = load_on("cpu", source, RUNNABLE[0])
    inputs = {"x": np.arange(12, dtype="f").reshape(2, 6)}
    assert_same_outputs(list(model.run(inputs).values()), run_onnxruntime(source, inputs))
    with pytest.raises(variform.InputError, match="scale"):
        model.run({"x": np.ones((2, 1), "f")})
