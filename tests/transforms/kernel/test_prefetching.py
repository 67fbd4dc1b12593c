"""Weights are prefetched only where a block of them is read more than once."""

import numpy as np
import pytest

import variform
from tests.support.onnx_models import parse_model
from variform.format import Archive
from variform.report.listings import kernel_listings

WEIGHTS = np.random.default_rng(0).standard_normal((256, 256), np.float32)


@pytest.mark.parametrize(("rows", "prefetches"), [(1, False), (4, False), (48, True), ("n", True)])
def test_a_single_reading_is_left_to_the_hardware(rows, prefetches):
    graph = f"g (float[{rows},256] x) => (float[] y) {{ y = MatMul(x, w) }}"
    module = variform.compile(parse_model(graph, w=WEIGHTS), targets="x86-64-v4")
    (listing,) = kernel_listings(Archive(module), "x86-64-v4").values()
    assert ("prefetch" in listing.texts["assembly"]) == prefetches
