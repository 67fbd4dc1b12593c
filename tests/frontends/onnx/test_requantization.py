"""The way from one tensor of codes to the next, in models that were quantized statically."""

import numpy as np
import pytest

from tests.support.onnx_models import parse_model, run_compiled, run_module, run_onnxruntime
from variform.builder.views import is_known_at_load
from variform.compiler import Options, compile_to
from variform.dialects import arith, flow, linalg
from variform.frontends.onnx import import_onnx
from variform.ir.types import I8
from variform.ir.verifier import verify
from variform.transforms.graph.quantization import LowerQuantization

pytestmark = pytest.mark.usefixtures("checking_mode")

BYTES = ["uint8", "int8"]


def code(number, dtype):
    """The same place in the range of either type."""
    return np.asarray(number + np.iinfo(dtype).min).astype(dtype)


def codes(shape, dtype):
    return code(np.random.default_rng(0).integers(0, 256, shape), dtype)


def between_codes(steps, x, scales, zeros, batch=1, **constants):
    """`steps` make `b` of `a`. `scales` and `zeros` are those before and after them."""
    text = f"""g ({x.dtype}{[batch, *x.shape[1:]]} x) => ({x.dtype}{["?"] * x.ndim} y) {{
        a = DequantizeLinear(x, s, z)
        {steps}
        y = QuantizeLinear(b, t, u)
    }}""".replace("'", "")
    grids = [*np.float32(scales), *(code(zero, x.dtype) for zero in zeros)]
    return parse_model(text, **dict(zip("stzu", grids, strict=True)), **constants)


def checked(model, x):
    """The lowered module, after its codes and the compiled ones have equalled ONNX Runtime's."""
    (expected,) = run_onnxruntime(model, {"x": x})
    assert len(np.unique(expected)) > 8
    LowerQuantization().run(module := import_onnx(model))
    verify(module)
    np.testing.assert_array_equal(run_module(module, {"x": x})[0], expected)
    np.testing.assert_array_equal(run_compiled(model, {"x": x})[0], expected)
    return module


@pytest.mark.parametrize("dtype", [*BYTES, "uint16", "int16"])
@pytest.mark.parametrize("zero", [0, 7, 130])
def test_ties_round_to_even_before_the_zero_point_is_added(dtype, zero):
    extremes = np.float32([np.inf, 3e38, 2**24, 1.5 * 2**22, 2**22, 40000, 32767.75])
    x = np.concatenate([np.arange(-600, 600, dtype=np.float32) / 4, extremes, -extremes])
    text = f"g (float[{x.size}] x) => ({dtype}[{x.size}] y) {{ y = QuantizeLinear(x, s, z) }}"
    model = parse_model(text, s=np.float32(0.5), z=code(zero, dtype))
    limits = np.iinfo(dtype)
    expected = np.clip(np.rint(np.float64(x) * 2) + code(zero, dtype), limits.min, limits.max)
    np.testing.assert_array_equal(run_compiled(model, {"x": x})[0], expected)


POOL = "b = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(a)"


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    "steps",
    [
        POOL,
        "b = Transpose<perm = [0, 2, 3, 1]>(a)",
        "b = Reshape(a, shape)",
        "p = Pad(a, pads, border) r = Reshape(p, shape) b = Relu(r)",
    ],
)
def test_what_only_picks_works_on_codes(steps, dtype):
    x, pads = codes((1, 5, 6, 7), dtype), np.int64([0, 0, 1, 0, 0, 0, 0, 2])
    constants = {"shape": np.int64([1, 1, 5, -1]), "pads": pads, "border": np.float32(1.23)}
    module = checked(between_codes(steps, x, (0.03, 0.03), (99, 99), **constants), x)
    assert all(op.results[0].type.element is I8 for op in module.find_all(linalg.GenericOp))


@pytest.mark.parametrize(("scales", "zeros"), [((0.03, 0.07), (99, 99)), ((0.03, 0.03), (99, 90))])
def test_a_pool_between_other_codes_stays_in_floats(scales, zeros):
    x = codes((1, 5, 6, 7), "uint8")
    assert checked(between_codes(POOL, x, scales, zeros), x).find_all(arith.DivFOp)


def layer(channels, group, taps=3):
    """A convolution into `c`. Its scales are powers of two, so that floats are exact too."""
    rng, pad = np.random.default_rng(1), taps // 2
    scale = np.float32(2.0 ** rng.integers(-10, -8, channels[1]))
    steps = f"""W = DequantizeLinear<axis = 0>(w, ws)
        B = DequantizeLinear<axis = 0>(bias, bs)
        c = Conv<group = {group}, pads = {[pad] * 4}>(a, W, B)"""
    return steps, {
        "w": rng.integers(-128, 128, (channels[1], channels[0] // group, taps, taps), np.int8),
        "ws": scale,
        "bias": rng.integers(-9000, 9000, channels[1], np.int32),
        "bs": scale / 4,
    }


def divides_at_each_call(module):
    divisions = module.find_all(arith.DivFOp)
    return any(not is_known_at_load(op.parent.results[0]) for op in divisions)


@pytest.mark.parametrize("dtype", BYTES)
@pytest.mark.parametrize(
    ("channels", "group", "ending"),
    [
        ((3, 20), 1, "b = Identity(c)"),
        ((20, 20), 20, "b = Relu(c)"),
        ((6, 9), 3, "b = Clip(c, low, high)"),
    ],
)
def test_a_scale_after_integer_sums_joins_their_constants(channels, group, ending, dtype):
    x, (steps, weights) = codes((1, channels[0], 9, 21), dtype), layer(channels, group)
    bounds = {"low": np.float32(-3), "high": np.float32(6)}
    model = between_codes(f"{steps} {ending}", x, (0.25, 0.125), (131, 77), **weights, **bounds)
    assert not divides_at_each_call(checked(model, x))


@pytest.mark.parametrize(
    "ending",
    ["r = Relu(c) b = Add(r, c)", "p = Slice(c, zero, two, two) r = Relu(p) b = Add(r, p)"],
)
def test_sums_that_are_read_twice_keep_their_scale(ending):
    x, (steps, weights) = codes((1, 4, 5, 5), "uint8"), layer((4, 4), 1)
    weights |= {"zero": np.int64([0]), "two": np.int64([2])}
    model = between_codes(f"{steps} {ending}", x, (0.25, 0.5), (131, 77), **weights)
    assert divides_at_each_call(checked(model, x))


@pytest.mark.parametrize(("dtype", "batch"), [("uint8", 1), ("int8", 1), ("uint8", "n")])
def test_a_residual_block_has_only_bytes_between_its_kernels(dtype, batch):
    x, (steps, weights) = codes((1, 16, 6, 6), dtype), layer((16, 16), 16)
    steps += """ q = QuantizeLinear(c, t, z) d = DequantizeLinear(q, t, z) e = Add(d, a)
        f = QuantizeLinear(e, t, u) g = DequantizeLinear(f, t, u) """ + POOL.replace("(a)", "(g)")
    model = between_codes(steps, x, (0.25, 0.5), (131, 77), batch, **weights)
    checked(model, x)
    assert kernels_write_only_bytes(model)


def kernels_write_only_bytes(model):
    module = compile_to(model, "dispatch", None, Options(targets=("x86-64-v3",)))
    dispatches = [
        op for op in module.find_all(flow.DispatchOp) if not is_known_at_load(op.results[0])
    ]
    return {result.type.element for op in dispatches for result in op.results} == {I8}


@pytest.mark.parametrize(("dtype", "batch"), [("uint8", 1), ("int8", "n")])
@pytest.mark.parametrize(
    "attributes",
    ["strides = [2, 2]", "pads = [1, 0, 0, 1], count_include_pad = 1", "pads = [0, 1, 1, 0]"],
)
def test_an_average_pool_sums_codes(attributes, dtype, batch):
    x, steps = (
        codes((1, 16, 6, 7), dtype),
        f"b = AveragePool<kernel_shape = [2, 2], {attributes}>(a)",
    )
    # A sum of codes is then a whole number of steps, so no result lies at a tie.
    model = between_codes(steps, x, (0.25, 0.0625), (131, 120), batch)
    assert checked(model, x).find_all(arith.AddIOp) and kernels_write_only_bytes(model)


@pytest.mark.parametrize(("dtype", "batch"), [("uint8", 1), ("int8", "n")])
def test_a_concatenation_joins_codes(dtype, batch):
    x, (steps, weights) = codes((1, 16, 6, 6), dtype), layer((16, 32), 1)
    steps += " r = Relu(c) b = Concat<axis = 1>(r, a)"
    model = between_codes(steps, x, (0.25, 0.5), (131, 77), batch, **weights)
    checked(model, x)
    assert kernels_write_only_bytes(model)
