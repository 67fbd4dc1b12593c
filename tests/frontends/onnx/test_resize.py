"""Resizing picks its pixels by exact arithmetic, on every device."""

import math
from fractions import Fraction

import numpy as np
import pytest

from tests.support.onnx_models import (
    Constant,
    assert_matches_onnxruntime,
    parse_model,
    run_reference,
    single_node,
)
from tests.support.vulkan import load_on
from variform.dialects import arith
from variform.frontends.onnx import import_onnx

HALF = Fraction(1, 2)
TRANSFORMS = {
    "half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF,
    "half_pixel_symmetric": lambda i, old, new: (i + HALF) * old / new - HALF,
    "pytorch_half_pixel": lambda i, old, new: (i + HALF) * old / new - HALF if new > 1 else 0,
    "asymmetric": lambda i, old, new: Fraction(i * old, new),
    "align_corners": lambda i, old, new: Fraction(i * (old - 1), max(new - 1, 1)),
}
ROUNDINGS = {
    "round_prefer_floor": lambda at: math.ceil(at - HALF),
    "round_prefer_ceil": lambda at: math.floor(at + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}


def resize_like(**attributes):
    listed = ", ".join(f"{name} = {value!r}" for name, value in attributes.items())
    return parse_model(
        f"""g (float[old] x, float[new] like) => (y) {{
          size = Shape(like)  y = Resize<{listed.replace("'", '"')}>(x, "", "", size) }}"""
    )


def ramp(*shape):
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_nearest_is_exact_for_any_sizes(transform, rounding):
    source = resize_like(coordinate_transformation_mode=transform, nearest_mode=rounding)
    assert not import_onnx(source).find_all(arith.DivFOp)
    model = load_on("cpu", source)
    for old in range(1, 45):
        for new in range(1, 45, 1 if old % 2 == 0 else 5):
            places = (TRANSFORMS[transform](i, old, new) for i in range(new))
            expected = np.clip(list(map(ROUNDINGS[rounding], places)), 0, old - 1)
            np.testing.assert_array_equal(model(ramp(old), ramp(new)), expected, f"{old} to {new}")


@pytest.mark.parametrize("kind", ["cpu", "swiftshader", "gpu"])
def test_a_long_axis_overflows_nothing(kind):
    model = load_on(
        kind, resize_like(coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    )
    old, new = 48_000, 66_150
    np.testing.assert_array_equal(model(ramp(old), ramp(new)), np.arange(new) * old // new)


def test_linear_weights_keep_their_precision_on_a_long_axis():
    old, new = 300_001, 700_003
    x = (np.arange(old) % 2).astype(np.float32)
    expected = np.interp((np.arange(new) + 0.5) * old / new - 0.5, np.arange(old), x)
    actual = load_on("cpu", resize_like(mode="linear"))(x, ramp(new))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("scale", [0.3, 0.6, 1.2, 1.5])
def test_a_scale_that_is_a_float_has_onnx_runtimes_ties(scale, rounding):
    scales = Constant([1, scale], np.float32)
    model, inputs = single_node("Resize", ramp(1, 20), None, scales, nearest_mode=rounding)
    assert_matches_onnxruntime(model, inputs, run_reference)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_keeping_the_aspect_ratio(mode, policy, dynamic):
    options = {"keep_aspect_ratio_policy": policy, "antialias": int(mode == "linear")}
    arguments = ramp(1, 1, 10, 15), None, None, Constant([5, 6])
    model, inputs = single_node(
        "Resize", *arguments, axes=[2, 3], mode=mode, dynamic=dynamic, **options
    )
    assert_matches_onnxruntime(model, inputs, run_reference)
