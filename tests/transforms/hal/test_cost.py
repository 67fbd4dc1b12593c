import numpy as np

import variform
from tests.support.onnx_models import parse_model


def profile(text, inputs, **constants):
    module = variform.compile(parse_model(text, **constants), targets="host")
    (timing,) = variform.load(module).profile(inputs)
    return timing.operations, timing.bytes, timing.weight_bytes


def weights(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_a_contraction_counts_two_operations_for_each_product():
    text = "g (float[n, 24] x) => (float[n, 32] y) { y = MatMul(x, w) }"
    cost = profile(text, {"x": weights(5, 24)}, w=weights(24, 32))
    assert cost == (2 * 5 * 24 * 32, 4 * (5 * 24 + 24 * 32 + 5 * 32), 4 * 24 * 32)


def test_a_gather_counts_only_the_rows_that_it_reads():
    text = "g (int64[n] ids) => (float[n, 16] y) { y = Gather(table, ids) }"
    cost = profile(text, {"ids": [3, 1, 4]}, table=weights(1000, 16))
    assert cost == (0, 8 * 3 + 2 * 4 * 3 * 16, 4 * 3 * 16)
