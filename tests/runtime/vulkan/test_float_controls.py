import numpy as np
import pytest

from tests.support.onnx_models import parse_model
from tests.support.vulkan import load_on

pytestmark = pytest.mark.usefixtures("validated")


@pytest.mark.parametrize("kind", ["swiftshader", "new-lavapipe", "gpu"])
def test_a_driver_does_not_assume_that_floats_are_finite(kind):
    text = "g (float[n] x) => (float[n] a, float[n] b) { a = Sub(x, x) b = Mul(x, zero) }"
    model = load_on(kind, parse_model(text, zero=np.float32(0)))
    for result in model(np.float32([np.inf, np.nan, 3])):
        np.testing.assert_array_equal(result, [np.nan, np.nan, 0])
