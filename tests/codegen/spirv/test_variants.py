"""The family of Vulkan variants: which are built, and which device picks which."""

import numpy as np
import pytest

import variform
from tests.support.modules import sample_module
from tests.support.onnx_models import parse_model
from tests.support.vulkan import device_name, load_on, pose_as_any_gpu
from tools.sample_models import quantized
from variform.errors import CompileError, DeviceError

pytestmark = pytest.mark.usefixtures("validated")
SLOW = pytest.mark.slow


def product(dtype):
    weights = np.random.default_rng(0).standard_normal((64, 48)).astype(dtype)
    name = {np.float16: "float16", np.float32: "float"}[dtype]
    text = f"product ({name}[n, 64] x) => ({name}[n, 48] y) {{ y = MatMul(x, w) }}"
    return parse_model(text, w=weights), weights


@pytest.mark.parametrize(
    ("kind", "variant"), [("lavapipe", "vulkan-native"), ("swiftshader", "vulkan-base")]
)
def test_each_device_picks_the_best_that_it_can_run(kind, variant):
    assert variform.load(sample_module("vulkan"), device=device_name(kind)).variant == variant


def test_a_forced_variant_says_what_the_device_lacks():
    with pytest.raises(DeviceError, match="Int64"):
        variform.load(
            sample_module("vulkan"), device=device_name("swiftshader"), variant="vulkan-native"
        )


@pytest.mark.parametrize(
    ("kind", "dtype", "precision", "variant"),
    [
        ("new-lavapipe", np.float16, "f32", "vulkan-matrix8"),
        ("new-lavapipe", np.float32, "f16", "vulkan-matrix8"),
        ("new-lavapipe", np.float32, "f32", "vulkan-base"),
        ("lavapipe", np.float16, "f32", "vulkan-native"),
        ("swiftshader", np.float16, "f32", "vulkan-base"),
    ],
)
def test_matrix_units_are_used_where_they_fit(kind, dtype, precision, variant):
    source, weights = product(dtype)
    model = load_on(kind, source, precision=precision)
    assert model.variant == variant
    x = np.random.default_rng(1).standard_normal((70, 64)).astype(dtype)
    operands = (part.astype(np.float16 if precision == "f16" else dtype) for part in (x, weights))
    expected = np.matmul(*(operand.astype(np.float64) for operand in operands))
    np.testing.assert_allclose(model(x), expected, rtol=np.finfo(dtype).eps, atol=2e-5)


@pytest.mark.parametrize("kind", ["new-lavapipe", "swiftshader"])
def test_nibbles_take_dot_products(kind):
    random = np.random.default_rng(0)
    text = "g (float[n, 128] x) => (float[n, 64] y) { y = MatMul(x, w) }"
    source = parse_model(text, w=random.standard_normal((128, 64), np.float32))
    model, x = load_on(kind, source, precision="int4"), random.standard_normal((5, 128), np.float32)
    assert model.variant == "vulkan-dot"
    np.testing.assert_allclose(model(x), load_on("cpu", source, precision="int4")(x), atol=1e-4)


def narrowed_layers():
    text = """g (float[n, 96] x, float[1, 16, 7, 7] image) => (y, z) {
        p = MatMul(x, w)  y = Tanh(p)
        z = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(image, filters)
    }"""
    random = np.random.default_rng(0)
    shapes = {"w": (96, 72), "filters": (40, 16, 3, 3)}
    weights = {name: random.standard_normal(n, np.float32) / 9 for name, n in shapes.items()}
    return parse_model(text, **weights)


@pytest.mark.parametrize(
    ("source", "precision", "variants"),
    [
        pytest.param(quantized, "f32", "wide-dot wide small matrix8 dot native base", marks=SLOW),
        pytest.param(narrowed_layers, "int4", "wide-dot wide small matrix8 dot base", marks=SLOW),
        pytest.param(narrowed_layers, "bf16", "wide small base", marks=SLOW),
        (narrowed_layers, "int8", "wide-dot wide small matrix8 dot native base"),
    ],
)
def test_narrow_products_are_right_on_every_variant(monkeypatch, source, precision, variants):
    name, _ = pose_as_any_gpu(monkeypatch)
    module = variform.compile(source(), targets=["host", "vulkan"], precision=precision)
    cpu, random = variform.load(module), np.random.default_rng(1)
    for variant in variants.split():
        model = variform.load(module, device=name, variant=f"vulkan-{variant}")
        for rows in 1, 37:
            shapes = [[n if isinstance(n, int) else rows for n in x.shape] for x in cpu.inputs]
            inputs = [random.standard_normal(shape, np.float32) for shape in shapes]
            for found, expected in zip(model(*inputs), cpu(*inputs), strict=True):
                np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


def test_f64_has_no_variant_without_float64():
    source = parse_model("double (double[n] x) => (double[n] y) { y = Mul(x, x) }")
    x = np.array([1 + 2**-26])
    assert load_on("lavapipe", source)(x) == x * x
    with pytest.raises(DeviceError, match=r"(?s)needs Float64.*another device"):
        load_on("swiftshader", source)


def test_a_model_that_vulkan_cannot_take_keeps_its_cpu_variants(tmp_path):
    source, weights = product(np.float32)
    schedule = tmp_path / "too_many_threads.mlir"
    schedule.write_text("""
        module attributes {transform.with_named_sequence, variform.target = "vulkan"} {
          transform.named_sequence @__transform_main(%kernel: !transform.any_op) {
            transform.variform.map_to_workgroups %kernel threads [4096] : (!transform.any_op) -> ()
            transform.yield
          }
        }""")
    with pytest.warns(UserWarning, match="leaving out the target vulkan: .*4,096 threads"):
        module = variform.compile(source, schedule=schedule)
    x = np.ones((2, 64), np.float32)
    np.testing.assert_allclose(variform.load(module)(x), x @ weights, atol=1e-5)
    with pytest.raises(CompileError, match="4,096 threads"):
        variform.compile(source, targets="vulkan", schedule=schedule)


def test_an_unknown_precision_is_refused():
    with pytest.raises(CompileError, match="unknown precision 'f8'; choose from f32, f16"):
        variform.compile(product(np.float32)[0], precision="f8")


def test_matrix_units_take_a_padded_convolution_between_other_ops():
    random = np.random.default_rng(0)
    source = parse_model(
        """layers (float16[1, 16, 9, 9] x) => (float16[1, 16, 9, 9] y) {
            positive = Relu(x)
            y = Conv<pads = [1, 1, 1, 1]>(positive, w)
        }""",
        w=(random.standard_normal((16, 16, 3, 3)) / 12).astype(np.float16),
    )
    x = random.standard_normal((1, 16, 9, 9)).astype(np.float16)
    model = load_on("new-lavapipe", source)
    assert model.variant == "vulkan-matrix8"
    np.testing.assert_allclose(model(x), load_on("cpu", source)(x), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("kind", ["lavapipe", "swiftshader"])
def test_a_long_sum_may_start_from_a_given_tensor(kind, tmp_path):
    (path := tmp_path / "sum.mlir").write_text("""
    func.func @main(%rows: tensor<3x?xi32>, %start: tensor<3xi32>) -> tensor<3xi32> {
      %sums = linalg.reduce { arith.addi } ins(%rows : tensor<3x?xi32>)
          outs(%start : tensor<3xi32>) dimensions = [1]
      return %sums : tensor<3xi32>
    }""")
    rows, start = np.arange(6000, dtype=np.int32).reshape(3, -1), np.int32([5, -7, 9])
    np.testing.assert_array_equal(load_on(kind, path)(rows, start), rows.sum(1) + start)
