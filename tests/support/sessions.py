"""A small model for the tests of ONNX Runtime's interface."""

import numpy as np
import onnx

from tests.support.onnx_models import parse_model

FEED = {"x": np.arange(6, dtype=np.float32).reshape(2, 3) - 2, "n": np.array([4, 5, 6, 7])}


def sample(scale=2.0):
    model = parse_model(
        """
        sample (float[batch, 3] x, int64[?] n)
            => (double[rows, ?] y, bool[?] flags, float16[?, 3] twice) {
            product = Mul(x, scale)
            y = Cast<to = 11>(product)
            flags = Cast<to = 9>(n)
            joined = Concat<axis = 0>(x, x)
            twice = Cast<to = 10>(joined)
        }
        """,
        scale=np.full(3, scale, np.float32),
    )
    model.producer_name, model.doc_string = "tests", "Ünïcode"
    onnx.helper.set_model_props(model, {"labels": "cat, dog"})
    return model
