"""Random graphs, compiled once and compared with ONNX Runtime at several sizes."""

import numpy as np
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as ort

import variform
from tests.support.onnx_models import assert_same_outputs, run_onnxruntime, run_reference
from tests.support.random_graphs import AnySize, random_graph
from tests.support.seeds import seeds


def expected(source, inputs):
    try:
        return run_onnxruntime(source, inputs)
    except ort.NotImplemented:  # It lacks some kernels for integers, as sizes are.
        return run_reference(source, inputs)


@pytest.mark.parametrize("seed", seeds(15, 500))
def test_matches_onnx_runtime(seed):
    graph = random_graph(seed, AnySize)
    source = graph.model()
    model = variform.load(variform.compile(source, targets=["host"]))
    fitting = list(filter(graph.suits_onnx_runtime, graph.input_sets()))
    assert fitting
    for inputs in fitting:
        pairs = zip(model.run(inputs).values(), expected(source, inputs), strict=True)
        for ours, theirs in pairs:
            assert_same_outputs([ours], [theirs], atol=2e-5 * max(1, np.abs(theirs).max()))
