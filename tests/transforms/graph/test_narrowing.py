"""`--precision int8` and `int4`: near f32's answers, in integers, and in a smaller file."""

import numpy as np
import pytest

import variform
from tests.support.cpus import RUNNABLE
from tests.support.emulators import EmulatedArm
from tests.support.onnx_models import Constant, parse_model, run_onnxruntime, single_node
from tests.support.vulkan import device_name
from variform.compiler import Options, compile_to
from variform.dialects.func import FuncOp
from variform.format import WEIGHTS
from variform.transforms.graph.weight_rounding import NIBBLE_ZERO, to_bytes, to_nibbles
from variform.transforms.kernel.structure import kind_of

ARM = EmulatedArm()
# Above the rounding noise of normal weights and inputs, which is 0.013 and 0.082.
NOISE = {"int8": 0.02, "int4": 0.1}


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


# The body, the input's type and shape, the weights' shape, and whether 4 bits apply.
PRODUCTS = {
    "matmul": ("y = MatMul(x, w)", "b, n, 96", (2, 7, 96), (96, 50), True),
    "vector": ("y = MatMul(x, w)", "128", (128,), (128, 40), True),
    "one row": ("y = MatMul(x, w)", "1, 128", (1, 128), (128, 40), True),
    "odd depth": ("y = MatMul(x, w)", "n, 101", (5, 101), (101, 48), False),
    "weights first": ("y = MatMul(w, x)", "96, n", (96, 9), (50, 96), True),
    "transposed": ("t = Transpose(w)  y = Gemm<transA=1>(x, t)", "96, n", (96, 3), (50, 96), True),
    "pointwise": ("y = Conv<strides=[2,2]>(x, w)", "n,64,h,7", (2, 64, 5, 7), (70, 64, 1, 1), True),
    "window": ("y = Conv<pads=[1,1,1,1]>(x, w)", "1,18,6,7", (1, 18, 6, 7), (30, 18, 3, 3), False),
    "line": ("y = Conv<dilations=[2]>(x, w)", "n, 32, t", (2, 32, 20), (48, 32, 3), False),
}


def product(name):
    body, type, shape, weights, _ = PRODUCTS[name]
    model = parse_model(f"g (float[{type}] x) => (y) {{ {body} }}", w=normal(*weights))
    return model, {"x": normal(*shape, seed=1)}


def error(actual, expected):
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def roles(model, precision):
    root = compile_to(model, "dispatch", None, Options("host", precision=precision))
    return {role for kernel in root.find_all(FuncOp) for role in kind_of(kernel).roles}


def loaded(model, precision):
    return variform.load(variform.compile(model, targets="host", precision=precision))


def weight_bytes(model, precision):
    module = variform.compile(model, targets="host", precision=precision)
    return sum(memoryview(piece).nbytes for piece in module.entries[WEIGHTS])


@pytest.mark.parametrize("precision", NOISE)
@pytest.mark.parametrize("name", PRODUCTS)
def test_a_product_is_in_integers_and_near_the_exact_one(name, precision):
    model, inputs = product(name)
    in_nibbles = precision == "int4" and PRODUCTS[name][-1]
    found = roles(model, precision)
    assert "bytes" in found and ("codes" if in_nibbles else "small_pairs") in found
    (expected,), actual = run_onnxruntime(model, inputs), loaded(model, precision).run(inputs)["y"]
    assert 1e-3 < error(actual, expected) < NOISE["int4" if in_nibbles else "int8"]


@pytest.mark.parametrize("precision", NOISE)
@pytest.mark.parametrize(
    "name", ["matmul", *(pytest.param(n, marks=pytest.mark.slow) for n in list(PRODUCTS)[1:])]
)
def test_every_target_agrees(name, precision):
    model, inputs = product(name)
    module = variform.compile(model, precision=precision)
    expected = variform.load(module).run(inputs)["y"]
    runs = [variform.load(module, variant=variant).run(inputs) for variant in RUNNABLE]
    runs.append(variform.load(module, device=device_name("lavapipe")).run(inputs))
    runs.append(ARM.run(module, "aarch64", inputs))
    # An element on the border between two codes may fall either way.
    assert max(error(run["y"], expected) for run in runs) < 1e-3


@pytest.mark.parametrize("precision", NOISE)
def test_rows_do_not_disturb_each_other(precision):
    model, _ = product("matmul")
    run, x = loaded(model, precision).run, normal(1, 7, 96)
    plain = run({"x": x})["y"][0]
    x[0, 0], x[0, 1, 5], x[0, 2, 9] = 0, np.nan, np.inf
    x[0, 3] *= 2.0**100
    x[0, 4] *= 2.0**-100
    y = run({"x": x})["y"][0]
    assert not y[0].any() and np.isnan(y[1]).all() and not np.isfinite(y[2]).any()
    np.testing.assert_allclose(y[3:] * [[2.0**-100], [2.0**100], [1], [1]], plain[3:], atol=1e-4)
    assert run({"x": x[:, :0]})["y"].shape == (1, 0, 50)


def test_an_outlier_costs_its_row_little():
    """Without the rotation, the other terms would be rounded in steps of a quarter."""
    weights, x = normal(384, 64), normal(9, 384, seed=1)
    weights[99], x[:, 99] = 0, 60
    model = parse_model("g (float[n, 384] x) => (y) { y = MatMul(x, w) }", w=weights)
    assert error(loaded(model, "int8").run({"x": x})["y"], x @ weights) < 0.055


@pytest.mark.parametrize(
    ("body", "shape", "weights"),
    [
        ("y = MatMul(x, w)", "n, 32", normal(32, 16)),
        ("y = MatMul(x, w)", "n, 128", np.where(normal(128, 64) > 3, np.float32("inf"), 1)),
        ("y = MatMul(x, w)", "4, n, 64", normal(4, 64, 64)),
        ("y = Conv<group=512>(x, w)", "1, 512, 5, 5", normal(512, 1, 3, 3)),
        ("y = Conv(x, w)", "1, 3, 9, 9", normal(64, 3, 7, 7)),
        ("y = DFT(x)", "4, 61, 2", normal(1)),
    ],
    ids=["small", "infinite", "batched", "depthwise", "an image", "a transform"],
)
def test_what_stays_in_floats(body, shape, weights):
    model = parse_model(f"g (float[{shape}] x) => (y) {{ {body} }}", w=weights.astype(np.float32))
    assert "bytes" not in roles(model, "int4")


def test_the_file_shrinks():
    model = parse_model("g (float[n, 512] x) => (y) { y = MatMul(x, w) }", w=normal(512, 512))
    assert weight_bytes(model, "int8") < 0.26 * 4 * 512**2
    assert weight_bytes(model, "int4") < 0.15 * 4 * 512**2


@pytest.mark.parametrize("precision", NOISE)
def test_a_tied_table_is_stored_once_in_bytes(precision):
    table = normal(2048, 128)
    body = "x = Gather(table, ids)  y = MatMul(x, head)"
    model = parse_model(f"g (int64[n] ids) => (x, y) {{ {body} }}", table=table, head=table.T)
    assert table.size < weight_bytes(model, precision) < 1.1 * table.size
    ids = np.array([0, 2047, -3, 17])
    x, y = loaded(model, precision).run({"ids": ids}).values()
    assert error(x, table[ids]) < 0.02 and error(y, table[ids] @ table.T) < 0.025


@pytest.mark.parametrize("is_tied", [True, False])
def test_huge_inputs_that_meet_quiet_columns_of_a_vocabulary_do_no_harm(is_tied):
    table, h = normal(2048 if is_tied else 16384, 128), normal(5, 128, seed=1)
    table[:, 7], h[:, 7] = 0.5 + table[:, 7] / 300, 300 + h[:, 7]
    body = "y = MatMul(h, head)  " + ("x = Gather(table, ids)" if is_tied else "x = Identity(ids)")
    text = f"g (int64[n] ids, float[m, 128] h) => (x, y) {{ {body} }}"
    model, ids = parse_model(text, table=table, head=table.T), np.array([0, 2047, -3, 17])
    x, y = loaded(model, "int8").run({"ids": ids, "h": h}).values()
    # What all of a row's scores share would hide the error.
    assert error(y - 150, h @ table.T - 150) < 0.025
    if is_tied:
        assert error(x, table[ids]) < 0.02 and weight_bytes(model, "int8") < 1.1 * table.size


def test_rounded_weights_keep_their_limits():
    matrix = normal(6, 64) * np.float32([[1], [0], [1e-42], [1e30], [1], [1]])
    matrix[4], matrix[5, 3] = -2, 1000
    codes, scales = to_bytes(matrix)
    assert np.abs(codes.reshape(-1, 2).sum(1)).max() <= 128
    assert (np.abs(codes * scales[:, None] - matrix) <= 0.501 * scales[:, None]).all()
    codes, scales = to_nibbles(matrix)
    steps = np.repeat(scales.astype(np.float64), 32, 1)
    missed = np.abs((codes.astype(int) - NIBBLE_ZERO) * steps - matrix)
    assert codes.max() <= 15 and (missed.max(1) <= 0.2 * np.abs(matrix).max(1) + 1e-36).all()


@pytest.mark.parametrize(
    ("bits", "block", "has_zeros"), [(4, 32, False), (4, 64, True), (8, 32, True), (2, 128, False)]
)
def test_weights_that_arrive_in_blocks_are_multiplied_as_integers_if_allowed(
    bits, block, has_zeros
):
    random, blocks = np.random.default_rng(0), 256 // block
    packed = random.integers(0, 256, (21, blocks, block * bits // 8), np.uint8)
    zeros = random.integers(0, 256, (21, -(-blocks * bits // 8)), np.uint8)
    # Whole numbers that reach 127 in every run lose nothing as bytes.
    a = random.integers(-127, 128, (2, 3, 256)).astype(np.float32)
    a[..., ::32], a[0, 0], packed[0] = 127, 127, 255
    weights = [packed, normal(21, blocks), *[zeros] * has_zeros]

    def model(level):
        sizes = {"K": 256, "N": 21, "bits": bits, "block_size": block, "accuracy_level": level}
        return single_node(
            "MatMulNBits", a, *map(Constant, weights), domain="com.microsoft", **sizes
        )

    (exact, inputs), (rounding, _) = model(0), model(4)
    assert "bytes" in roles(rounding, "f32") - roles(exact, "f32")
    module, (expected,) = (
        variform.compile(rounding, targets=RUNNABLE),
        run_onnxruntime(exact, inputs),
    )
    for variant in None, *RUNNABLE:
        assert error(variform.load(module, variant=variant).run(inputs)["y0"], expected) < 1e-5
