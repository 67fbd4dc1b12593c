"""Products of bytes are exact on every variant, whatever the signs and zero points."""

import numpy as np
import pytest

import variform
from tests.runtime.test_other_cpus import outputs_in, run_on
from tests.support.cpus import RUNNABLE
from tests.support.onnx_models import Constant, parse_model, single_node
from variform.codegen.llvm.targets import CPU_TARGETS
from variform.codegen.llvm.variant import CpuVariant
from variform.compiler import Options, compile_to
from variform.dialects.func import FuncOp
from variform.format import Archive
from variform.runtime.cpu.features import cpu_features
from variform.runtime.variants import variants_of
from variform.transforms.graph.word_order import word_order
from variform.transforms.kernel.structure import kind_of


def product(a_type, b_type, depth, columns):
    """A model, its input and the right answer. The first rows and columns hold the extremes."""
    rng = np.random.default_rng(0)
    a_range, b_range = np.iinfo(a_type), np.iinfo(b_type)
    a = rng.integers(a_range.min, a_range.max, (11, depth), a_type, endpoint=True)
    b = rng.integers(b_range.min, b_range.max, (depth, columns), b_type, endpoint=True)
    a[0], a[1], b[:, 0], b[:, 1] = a_range.max, a_range.min, b_range.max, b_range.min
    a_zero, b_zero = a[5, 0], b[3].copy()
    model, inputs = single_node("MatMulInteger", a, Constant(b), a_zero, Constant(b_zero))
    return model, inputs, (a.astype(np.int32) - a_zero) @ (b.astype(np.int32) - b_zero)


@pytest.mark.parametrize(
    ("a_type", "b_type", "depth", "columns"),
    [
        (np.uint8, np.int8, 64, 50),
        (np.int8, np.uint8, 20, 9),
        (np.uint8, np.uint8, 7, 33),
        (np.int8, np.int8, 4, 2),
    ],
)
def test_every_variant_that_runs_here(a_type, b_type, depth, columns):
    model, inputs, expected = product(a_type, b_type, depth, columns)
    assert_exact_on_every_variant(model, inputs, expected)


def assert_exact_on_every_variant(model, inputs, expected):
    module = variform.compile(model, targets=RUNNABLE)
    for name in (variant.name for variant in variants_of(Archive(module))):
        if all(cpu_features()[feature] for feature in name.split("+")[1:]):
            (actual,) = variform.load(module, variant=name).run(inputs).values()
            np.testing.assert_array_equal(actual, expected, err_msg=name)


@pytest.mark.parametrize(
    ("pair", "is_small"),
    [
        ((64, 64), True),
        ((-128, 0), True),
        ((127, -128), True),
        ((64, 65), False),
        ((-128, -1), False),
    ],
)
def test_the_pairwise_instruction_is_used_only_where_it_cannot_saturate(pair, is_small):
    a = np.full((11, 64), 255, np.uint8)
    b = np.random.default_rng(0).integers(-64, 64, (64, 50), np.int8)
    b[62:, 49] = pair
    model, inputs = single_node("MatMulInteger", a, Constant(b))
    assert_exact_on_every_variant(model, inputs, a.astype(np.int32) @ b)
    (kernel,) = byte_kernels(model)
    assert ("pmaddubsw" in CpuVariant(CPU_TARGETS["x86-64-v2"]).assembly(kernel)) == is_small


def byte_kernels(model):
    root = compile_to(model, "dispatch", None, Options("x86-64-v3"))
    return [each for each in root.find_all(FuncOp) if "bytes" in kind_of(each).roles]


def test_products_that_differ_only_in_what_their_weights_prove_are_two_kernels():
    small, large = np.full((2, 16, 16), [[[60]], [[120]]], np.int8) - np.eye(16, dtype=np.int8)
    body = "y = MatMulInteger(x, small)  z = MatMulInteger(x, large)"
    model = parse_model(f"g (uint8[4, 16] x) => (y, z) {{ {body} }}", small=small, large=large)
    proofs = ["small_pairs" in kind_of(kernel).roles for kernel in byte_kernels(model)]
    assert proofs == [True, False]


def test_vnni_is_picked_where_there_is_one():
    model, _, _ = product(np.uint8, np.int8, 64, 50)
    picked = variform.load(variform.compile(model, targets="host")).variant
    assert picked.endswith("+avx512vnni") == bool(cpu_features().get("avx512vnni"))


@pytest.mark.parametrize(
    ("cpu", "variant"),
    [
        ("cortex-a53", "aarch64"),
        ("cortex-a76", "aarch64+dotprod"),
        ("arm max", "aarch64+i8mm+dotprod"),
    ],
)
def test_arm(cpu, variant, tmp_path):
    model, inputs, expected = product(np.uint8, np.int8, 64, 50)
    result = run_on(cpu, variform.compile(model, targets="aarch64"), inputs, tmp_path)
    assert result.stdout.strip() == variant, result.stderr
    np.testing.assert_array_equal(outputs_in(tmp_path)[0], expected)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_window_over_bytes_that_a_workgroup_widens(stride):
    rng = np.random.default_rng(0)
    x, w = (
        rng.integers(0, 256, (2, 20, 7, 9), np.uint8),
        rng.integers(-128, 128, (21, 20, 3, 3), np.int8),
    )
    model, inputs = single_node("ConvInteger", x, Constant(w), strides=[stride] * 2)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))[:, :, ::stride, ::stride]
    assert_exact_on_every_variant(
        model, inputs, np.einsum("nchwij,fcij->nfhw", windows, w, dtype="i4")
    )


def mixed_weights(shape, largest):
    """Mostly small, so that some words go in couples, some alone and some, if large, in halves."""
    rng = np.random.default_rng(0)
    weights = rng.integers(-20, 21, shape, np.int8)
    is_large = rng.random(shape) < 0.03
    weights[is_large] = rng.choice([-largest, min(largest, 127)], is_large.sum())
    return weights


def assert_ordered(model):
    (kernel,) = byte_kernels(model)
    assert "ordered" in kind_of(kernel).roles
    for target in "x86-64-v3", "x86-64-v4":
        assert "vpaddw" in CpuVariant(CPU_TARGETS[target]).assembly(kernel)


@pytest.mark.parametrize(("depth", "largest"), [(1100, 64), (200, 128)])
def test_words_that_share_a_widening_stay_exact(depth, largest):
    b = mixed_weights((depth, 37), largest)
    a = np.random.default_rng(1).integers(0, 256, (11, depth), np.uint8)
    # These rows drive a column's sums as far up, and as far down, as they go.
    a[:4], a[4:8] = 255 * (b.T[:4] > 0), 255 * (b.T[-4:] < 0)
    body = f"g (uint8[n, {depth}] x) => (y) {{ y = MatMulInteger(x, b) }}"
    assert_exact_on_every_variant(model := parse_model(body, b=b), {"x": a}, a.astype("i4") @ b)
    assert_ordered(model)


@pytest.mark.parametrize("channels", [3, 36])
def test_a_window_takes_its_words_in_order(channels):
    x, w = np.full((1, channels, 9, 14), 255, np.uint8), mixed_weights((21, channels, 3, 7), 70)
    x[..., ::3, ::2] = 7
    model, inputs = single_node("ConvInteger", x, Constant(w))
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 7), (2, 3))
    expected = np.einsum("nchwij,fcij->nfhw", windows, w, dtype="i4")
    assert_exact_on_every_variant(model, inputs, expected)
    assert_ordered(model)


@pytest.mark.parametrize(("last", "couples"), [(32, 1), (33, 0)])
@pytest.mark.parametrize("sign", [1, -1])
def test_two_words_are_coupled_up_to_the_limit_of_16_bits(last, couples, sign):
    weights = np.full((1, 2, 16, 4), 32 * sign, np.int8)
    weights[0, 1, 15, 3] = last * sign
    assert word_order(weights).tolist() == [[couples, 2, 0, 1]]


def test_a_run_of_the_largest_4_bit_codes_sums_in_16_bits():
    # Each run's extreme weight gets the code 0, and these others 15. Every input gets 127 or -127.
    w = np.full((128, 43), -7, np.float32)
    w[::32], x = 8, np.float32([[1], [-1], [1], [-1]]).repeat(128, 1)
    model = parse_model("g (float[n, 128] x) => (y) { y = MatMul(x, w) }", w=w)
    module = variform.compile(model, targets=RUNNABLE, precision="int4")
    for name in RUNNABLE:
        np.testing.assert_allclose(
            variform.load(module, variant=name).run({"x": x})["y"], x @ w, 1e-6
        )
    root = compile_to(model, "dispatch", None, Options("x86-64-v3", precision="int4"))
    (kernel,) = (each for each in root.find_all(FuncOp) if "codes" in kind_of(each).roles)
    code = CpuVariant(CPU_TARGETS["x86-64-v3"]).assembly(kernel)
    assert code.count("vpmaddubsw") == 8 * code.count("vpmaddwd")
