"""Samples fix the scales of convolutions, and steer the rounding of 4-bit weights."""

import json

import numpy as np
import pytest

import variform
from tests.support.onnx_models import parse_model, run_onnxruntime
from tests.transforms.graph.test_narrowing import error, normal
from variform.builder.views import is_known_at_load
from variform.compiler import Options, compile_to
from variform.compiler.samples import calls_in, halved
from variform.dialects import flow
from variform.format import MANIFEST
from variform.ir.types import F32
from variform.runtime.signature import TensorSpec
from variform.transforms.graph.precisions import plan_of, precisions_in
from variform.tuning.listing import list_schedules

BLOCK = """g (float[n, 3, 12, 12] x) => (y) {
    s = Conv<pads = [1, 1, 1, 1]>(x, stem, bias)  r = Relu(s)
    p = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(r)
    a = Conv(p, widen)  ra = Relu(a)
    d = Conv<group = 64, pads = [1, 1, 1, 1]>(ra, depthwise)  rd = Relu(d)
    b = Conv(rd, narrow, bias)  sum = Add(b, p)  rs = Relu(sum)
    y = Conv<strides = [2, 2]>(rs, last) }"""
SHAPES = {"stem": (16, 3, 3, 3), "bias": (16,), "widen": (64, 16, 1, 1)}
SHAPES |= {"depthwise": (64, 1, 3, 3), "narrow": (16, 64, 1, 1), "last": (32, 16, 3, 3)}
POINTWISE = "g (float[n, 64, 4, 4] x) => (y) { y = Conv(x, w) }"


def block():
    weights = {name: normal(*s) / np.float32(np.prod(s[1:]) ** 0.5) for name, s in SHAPES.items()}
    return parse_model(BLOCK, **weights), normal(8, 3, 12, 12)


def compiled(model, precision, samples):
    return variform.compile(model, targets="host", precision=precision, samples=samples)


def precisions(model, **options):
    root = compile_to(model, "optimize", None, Options("host", **options))
    return sorted(precisions_in(plan_of(root)).values())


def test_a_network_with_fixed_scales_has_only_bytes_between_its_kernels():
    model, samples = block()
    root = compile_to(model, "dispatch", None, Options("host", precision="int8", samples=samples))
    assert list(precisions_in(plan_of(root)).values()) == ["fixed int8"] * 5
    results = [result for op in root.find_all(flow.DispatchOp) for result in op.results]
    floats = [each for each in results if each.type.element is F32 and not is_known_at_load(each)]
    assert {str(each.producer.location) for each in floats} == {"node 'y' (Conv, opset 21)"}

    run, x = variform.load(compiled(model, "int8", samples)).run, normal(2, 3, 12, 12, seed=1)
    y = run({"x": x})["y"]
    assert 1e-3 < error(y, run_onnxruntime(model, {"x": x})[0]) < 0.04
    x[1] *= 50
    np.testing.assert_array_equal(run({"x": x})["y"][0], y[0])


def test_a_listed_script_holds_the_precisions_and_the_ranges(tmp_path):
    model, samples = block()
    options = Options("host", precision="int8", samples=samples)
    (script := tmp_path / "s.mlir").write_text(list_schedules(model, None, options))
    modules = (
        compiled(model, "int8", samples),
        variform.compile(model, targets="host", schedule=script),
    )
    np.testing.assert_array_equal(*(variform.load(each)(samples) for each in modules))
    assert json.loads(modules[1].entries[MANIFEST][0])["precision"] == "mixed"


@pytest.mark.parametrize("odd", [0, np.nan, np.inf, "outlier"])
def test_samples_that_give_no_useful_range_leave_the_scale_open(odd):
    model, x = parse_model(POINTWISE, w=normal(64, 64, 1, 1)), normal(64, 64, 4, 4)
    if odd == "outlier":
        x[0, 0, 0, 0] = 200
    else:
        x[:] = odd
    assert precisions(model, precision="int8", samples=x) == ["int8"]


def test_shared_weights_share_no_scale_that_is_too_coarse_for_one_use():
    text = "g (float[n, 64, 4, 4] x) => (y) { a = Conv(x, w)  y = Conv(a, w) }"
    model = parse_model(text, w=4 * normal(64, 64, 1, 1))
    assert precisions(model, precision="int8", samples=normal(2, 64, 4, 4)) == ["int8"]


def test_a_convolution_in_a_branch_keeps_its_scale_open():
    text = """g (float[1, 64, 4, 4] x, bool c) => (y) { y = If(c) <
        then_branch = a () => (float[1, 64, 4, 4] u) { u = Conv(x, w) },
        else_branch = b () => (float[1, 64, 4, 4] v) { v = Relu(x) }> }"""
    sample = {"x": normal(1, 64, 4, 4), "c": np.array(False)}
    model = parse_model(text, w=normal(64, 64, 1, 1))
    assert precisions(model, precision="int8", samples=sample) == ["int8"]


@pytest.mark.parametrize("depth", [96, 2112])
def test_samples_steer_four_bits_to_less_error_on_other_inputs(depth):
    """The inputs are correlated, as real ones are. A deep product is steered in spans."""
    weights, basis = normal(depth, 48), normal(8, depth, seed=2)
    model = parse_model(f"g (float[n, {depth}] x) => (y) {{ y = MatMul(x, w) }}", w=weights)
    samples, x = (normal(n, 8) @ basis + normal(n, depth) / 4 for n in (400, 50))
    plain, steered = (
        error(variform.load(compiled(model, "int4", given)).run({"x": x})["y"], x @ weights)
        for given in (None, samples)
    )
    assert steered < 0.6 * plain


def spec(*shape, name="x"):
    return TensorSpec(name, np.dtype("float32"), shape)


@pytest.mark.parametrize(
    ("shape", "samples", "expected"),
    [
        ((1, 3), np.zeros((4, 3)), [(1, 3)] * 4),
        ((2, 3), {"x": np.zeros((4, 3))}, [(2, 3)] * 2),
        (("n", 3), np.zeros((4, 3)), [(4, 3)]),
        (("n", 3), np.zeros((2, 4, 3)), [(4, 3)] * 2),
        (("n", 3), [{"x": np.zeros((1, 3))}, np.zeros((5, 3))], [(1, 3), (5, 3)]),
        ((), np.zeros(3), [()] * 3),
    ],
)
def test_the_calls_in_samples(shape, samples, expected):
    assert [call["x"].shape for call in calls_in(samples, [spec(*shape)])] == expected


def test_only_a_free_batch_is_halved():
    call = {"x": np.zeros((5, 3))}
    assert [len(half["x"]) for half in halved(call, [spec("n", 3)])] == [3, 2]
    assert len(halved(call, [spec(5, 3)])) == 1


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "there are no samples"),
        ("x.npy", "dicts of arrays, not a str"),
        (np.zeros(3), "say which input"),
        ({"x": np.zeros(3)}, "input 'y' is missing"),
        ({"x": np.zeros((2, 3)), "y": np.zeros((4, 3))}, "'x' has 2 samples, and another has 4"),
    ],
)
def test_bad_samples(samples, message):
    with pytest.raises(variform.InputError, match=message):
        calls_in(samples, [spec(3), spec(3, name="y")])


def test_a_sample_of_the_wrong_shape_is_named():
    model = parse_model(POINTWISE, w=normal(64, 64, 1, 1))
    with pytest.raises(variform.InputError, match="sample 2: input 'x' must have the shape"):
        compiled(model, "int8", [normal(1, 64, 4, 4), normal(1, 64, 4, 5)])
