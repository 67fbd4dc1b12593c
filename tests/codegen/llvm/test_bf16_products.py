"""With precision bf16, every variant sums the products of the rounded factors in f32."""

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import variform
from tests.runtime.test_other_cpus import outputs_in, run_on
from tests.support.cpus import RUNNABLE
from tests.support.onnx_models import parse_model
from tests.support.vulkan import load_on
from variform.codegen.llvm.backend import generate_kernel
from variform.codegen.llvm.targets import CPU_TARGETS
from variform.codegen.llvm.variant import CpuVariant
from variform.compiler import Options, compile_to
from variform.dialects.func import FuncOp
from variform.format import Archive
from variform.reference import run_function
from variform.runtime.cpu.features import cpu_features
from variform.runtime.variants import variants_of
from variform.transforms.kernel.structure import kind_of

# The input's type, its shape, the weights' shape, the body, and whether the input is rounded too.
CASES = {
    "rows": ("n, 96", (23, 96), (96, 70), "y = MatMul(x, w)", True),
    "one row": ("1, 96", (1, 96), (96, 70), "y = MatMul(x, w)", True),
    "transposed": ("96, 9", (96, 9), (50, 96), "y = Gemm<transA=1, transB=1>(x, w)", True),
    "weights first": ("96, 20", (96, 20), (50, 96), "y = MatMul(w, x)", True),
    "odd depth": ("5, 97", (5, 97), (97, 48), "y = MatMul(x, w)", False),
    "patches": (
        "1, 3, 16, 24",
        (1, 3, 16, 24),
        (24, 3, 8, 8),
        "y = Conv<strides=[8, 8]>(x, w)",
        True,
    ),
    "padded": (
        "1, 16, 9, 9",
        (1, 16, 9, 9),
        (32, 16, 3, 3),
        "y = Conv<strides=[2, 2], pads=[1, 1, 1, 1]>(x, w)",
        True,
    ),
    "3x3": ("1, 16, 6, 6", (1, 16, 6, 6), (32, 16, 3, 3), "y = Conv(x, w)", False),
}


def rounded(array):
    return array.astype(ml_dtypes.bfloat16).astype(np.float32)


def normal(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def case(name):
    """A model, its inputs, and what ONNX Runtime gives for the rounded factors."""
    type, x_shape, w_shape, body, rounds_input = CASES[name]
    text, (x, w) = f"g (float[{type}] x) => (y) {{ {body} }}", normal(x_shape, w_shape)
    peer = onnxruntime.InferenceSession(parse_model(text, w=rounded(w)).SerializeToString())
    (expected,) = peer.run(None, {"x": rounded(x) if rounds_input else x})
    return parse_model(text, w=w), {"x": x}, expected


def assert_close(actual, expected):
    """A missing or an extra rounding would be a hundred times this."""
    assert np.linalg.norm(actual - expected) <= 1e-5 * np.linalg.norm(expected)


def variant_names(module):
    return [variant.name for variant in variants_of(Archive(module))]


def bf16_kernels(model):
    root = compile_to(model, "dispatch", None, Options("x86-64-v4", precision="bf16"))
    return [each for each in root.find_all(FuncOp) if "bf16" in kind_of(each).roles]


@pytest.mark.parametrize("name", CASES)
def test_the_variants_that_run_here(name):
    model, inputs, expected = case(name)
    targets = RUNNABLE if name in ("rows", "padded") else "host"
    module = variform.compile(model, targets=targets, precision="bf16")
    for variant in variant_names(module):
        if all(cpu_features()[feature] for feature in variant.split("+")[1:]):
            assert_close(variform.load(module, variant=variant).run(inputs)["y"], expected)
    kernels = bf16_kernels(model)
    assert len(kernels) == CASES[name][-1]
    for kernel in kernels:
        # A kernel that the widening doesn't fit would still be right, in scalar loops.
        assert generate_kernel(kernel, CPU_TARGETS["x86-64-v3"]).family != "plain"


@pytest.mark.parametrize(
    ("cpu", "variant"),
    [pytest.param("cortex-a76", "aarch64", marks=pytest.mark.slow), ("arm max", "aarch64+bf16")],
)
def test_arm(cpu, variant, tmp_path):
    model, inputs, expected = case("rows")
    module = variform.compile(model, targets="aarch64", precision="bf16")
    result = run_on(cpu, module, inputs, tmp_path)
    assert result.stdout.strip() == variant, result.stderr
    assert_close(outputs_in(tmp_path)[0], expected)


@pytest.mark.parametrize("name", ["rows", "padded"])
def test_vulkan(name):
    model, inputs, expected = case(name)
    assert_close(load_on("lavapipe", model, precision="bf16").run(inputs)["y"], expected)


@pytest.mark.parametrize(
    ("target", "feature", "instruction"),
    [("x86-64-v4", "avx512bf16", "vdpbf16ps"), ("aarch64", "bf16", "bfdot")],
)
def test_the_units_are_used_and_only_such_models_get_their_variant(target, feature, instruction):
    model, _, _ = case("one row")
    (kernel,) = bf16_kernels(model)
    assert instruction in CpuVariant(CPU_TARGETS[target], (feature,)).assembly(kernel)
    for precision, names in ("bf16", [f"{target}+{feature}", target]), ("f32", [target]):
        assert variant_names(variform.compile(model, targets=target, precision=precision)) == names


def test_a_factor_is_narrowed_by_the_kernel_that_computes_it():
    u, v = normal((96, 64), (64, 80))
    body = "a = MatMul(x, u)  b = Relu(a)  y = MatMul(b, v)"
    model = parse_model(f"g (float[8, 96] x) => (y) {{ {body} }}", u=u, v=v)
    results = [str(kernel.function_type.results[0]) for kernel in bf16_kernels(model)]
    assert results == ["tensor<8x64xbf16>", "tensor<8x80xf32>"]


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_vocabulary_is_stored_once_in_half_the_bytes(is_tied, tmp_path):
    (table,), ids = normal((4096, 64)), np.array([0, 17, 4095])
    head = "y = Gemm<transB=1>(e, table)" if is_tied else "y = Identity(e)"
    model = parse_model(f"g (int64[3] i) => (y) {{ e = Gather(table, i)  {head} }}", table=table)
    variform.compile(model, targets="host", precision="bf16").save(path := tmp_path / "model.vfm")
    assert path.stat().st_size < 0.65 * table.nbytes
    rows = rounded(table)[ids]
    expected = rows @ rounded(table).T if is_tied else rows
    assert_close(variform.load(path).run({"i": ids})["y"], expected)


@pytest.mark.parametrize(
    ("body", "x_shape", "w_shape"),
    [("MatMul(x, w)", (4, 64), (64, 64)), ("Conv<group=96>(x, w)", (1, 96, 8, 8), (96, 1, 7, 7))],
)
def test_few_weights_and_depthwise_ones_stay_wide(body, x_shape, w_shape):
    x, w = normal(x_shape, w_shape)
    model = parse_model(f"g (float{list(x_shape)} x) => (y) {{ y = {body} }}", w=w)
    modules = (variform.compile(model, targets="host", precision=p) for p in ("bf16", "f32"))
    np.testing.assert_array_equal(*(variform.load(module).run({"x": x})["y"] for module in modules))


def test_only_full_tiles_read_widened_weights():
    model, inputs, expected = case("rows")
    run = variform.load(variform.compile(model, targets="x86-64-v2", precision="bf16")).run
    for rows in 1, 2, 3:
        assert_close(run({"x": inputs["x"][:rows]})["y"], expected[:rows])
    (kernel,) = bf16_kernels(model)
    launches = (generate_kernel(kernel, CPU_TARGETS[f"x86-64-{v}"]).launch for v in ("v2", "v3"))
    widened, plain = (run_function(launch, [23])[-1] for launch in launches)
    assert widened > plain
