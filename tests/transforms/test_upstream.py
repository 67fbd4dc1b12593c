"""A model goes from ONNX through mlir-opt, and back in as MLIR text."""

import numpy as np
import onnx
import pytest

from benchmarks.cases import CASES
from benchmarks.models import model_path
from tests.support.mlir import compiled, mlir_opt
from tests.support.onnx_models import assert_same_outputs, parse_model, run_onnxruntime
from variform.compiler import Options, compile_to
from variform.ir.printer import print_op
from variform.transforms.upstream import LowerToUpstream

ENCODER = """
g (int64[b, s] ids, float[5, 8] table, float[8] gain)
    => (float[b, s, 8] y, float[n] z, float total) {
    rows = Gather(table, ids)
    normal = LayerNormalization(rows, gain)
    y = Gelu(normal)
    rough = Gelu<approximate = "tanh">(rows)
    weights = Softmax(rough)
    all = Constant<value_ints = [-1]>()
    z = Reshape(weights, all)
    total = ReduceSum<keepdims = 0>(z)
}"""


def through_mlir(model, phase):
    module = compile_to(model, phase, None, Options("host"))
    LowerToUpstream().run(module)
    return mlir_opt(print_op(module, embed_resources=True))


def check(model, phase, inputs):
    outputs = compiled(through_mlir(model, phase)).run(inputs)
    assert_same_outputs(list(outputs.values()), run_onnxruntime(model, inputs))


@pytest.mark.parametrize("phase", ["import", "optimize"])
def test_a_small_model(phase):
    random = np.random.default_rng(0)
    table, gain = (random.standard_normal(shape, np.float32) for shape in ((5, 8), 8))
    ids = random.integers(0, 5, (2, 3))
    check(parse_model(ENCODER), phase, {"ids": ids, "table": table, "gain": gain})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resnet50", "minilm-3x37"])
def test_real_models(name):
    check(onnx.load(model_path(CASES[name].model)), "import", CASES[name].inputs())
