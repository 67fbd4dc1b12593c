"""Long sums keep their digits, in whichever order the elements lie."""

import numpy as np
import pytest

from tests.support import vulkan
from tests.support.onnx_models import parse_model

DEVICES = ["cpu", "lavapipe", "swiftshader"]
CHANNELS, SIDE = 8, 200
# A convolution moves the channels innermost, so that each lane sums a whole image.
IDENTITY = np.eye(CHANNELS, dtype=np.float32)[:, :, None, None]


def after_convolution(device, node, side):
    graph = f"g (float[1,{CHANNELS},{side},{side}] x) => (float[] y) {{ c = Conv(x, w) {node} }}"
    ones = np.ones(CHANNELS, np.float32)
    return vulkan.load_on(device, parse_model(graph, w=IDENTITY, one=ones, zero=0 * ones))


@pytest.mark.parametrize("side", [SIDE, "side"])
@pytest.mark.parametrize("device", DEVICES)
def test_normalizing_a_large_image_with_a_large_mean(device, side, validated):
    model = after_convolution(device, "y = InstanceNormalization(c, one, zero)", side)
    x = np.random.default_rng(0).choice(np.float32([4999.5, 5000.5]), (1, CHANNELS, SIDE, SIDE))
    exact = x.astype(np.float64)
    exact = (exact - exact.mean((2, 3), keepdims=True)) / exact.std((2, 3), keepdims=True)
    np.testing.assert_allclose(model(x), exact, atol=3e-3)


@pytest.mark.parametrize("device", DEVICES)
def test_a_long_sum_is_accurate_and_keeps_special_values(device, validated):
    model = after_convolution(device, "y = GlobalAveragePool(c)", "side")
    for side in (1, 9, 181):
        x = np.full((1, CHANNELS, side, side), 0.1, np.float32)
        np.testing.assert_allclose(model(x), x[..., :1, :1], rtol=2e-6)
    x[0, 0], x[0, 1] = 1e35, -1e35
    np.testing.assert_array_equal(model(x).ravel()[:2], [np.inf, -np.inf])
    x[0, 0, 90, 90] = np.nan
    assert np.isnan(model(x)[0, 0])


@pytest.mark.parametrize("device", DEVICES)
def test_a_sum_over_axes_that_are_apart(device, validated):
    graph = "g (float[n,3,m] x) => (float[] y) { y = ReduceSum<keepdims=0>(x, axes) }"
    model = vulkan.load_on(device, parse_model(graph, axes=np.array([0, 2])))
    for n, m in ((0, 5), (5000, 3), (3, 9001)):
        x = np.full((n, 3, m), 0.1, np.float32)
        np.testing.assert_allclose(model(x), x.sum((0, 2), np.float64), rtol=2e-6)
