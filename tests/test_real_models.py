"""Published models against ONNX Runtime. They are fetched or exported at first use."""

from functools import cache

import pytest

import variform
from benchmarks import contenders
from benchmarks.cases import CASES, TOLERANCE, relative_error
from benchmarks.models import model_path

pytestmark = pytest.mark.slow

MINILM_SHAPES = ("1x1", "1x16", "3x37", "8x128", "1x512")


@pytest.fixture(scope="module")
def runners():
    """Compiles each model once, so that one module serves all of its shapes."""

    @cache
    def load(model):
        module = variform.compile(model_path(model), targets=["host"])
        ours = contenders.load_variform(module, threads=2)
        return ours, contenders.load_onnxruntime(model_path(model), threads=2)

    return load


@pytest.mark.parametrize("name", ["resnet50", *(f"minilm-{shape}" for shape in MINILM_SHAPES)])
def test_matches_onnx_runtime(runners, name):
    ours, theirs = runners(CASES[name].model)
    inputs = CASES[name].inputs()
    assert relative_error(ours(inputs), theirs(inputs)) < TOLERANCE
