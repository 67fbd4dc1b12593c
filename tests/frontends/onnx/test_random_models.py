"""Random graphs, compiled once and compared with ONNX Runtime at several sizes."""

import numpy as np
import pytest

import variform
from tests.support.onnx_models import assert_same_outputs, run_onnxruntime
from tests.support.random_models import RandomModel
from tests.support.seeds import seeds


@pytest.mark.parametrize("seed", seeds(15, 500))
def test_matches_onnx_runtime(seed):
    source = RandomModel(seed)
    model = variform.load(variform.compile(source.model, targets=["host"]))
    for _ in range(3):
        inputs = source.make_inputs()
        pairs = zip(model.run(inputs).values(), run_onnxruntime(source.model, inputs), strict=True)
        for ours, theirs in pairs:
            assert_same_outputs([ours], [theirs], atol=2e-5 * max(1, np.abs(theirs).max()))
