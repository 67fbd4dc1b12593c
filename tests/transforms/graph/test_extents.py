"""Kernels that differ only in sizes that they gain nothing from are compiled once."""

import pytest

import variform
from tests.support.graph_passes import dispatch_checked, floats, graph
from tests.support.onnx_models import assert_matches_onnxruntime
from variform.compiler import kernels

BODIES = {
    "flat": "y{i} = Tanh(x{i})",
    "scaled": "y{i} = Mul(x{i}, w{i})",
    "normalized": "y{i} = LayerNormalization(x{i}, w{i})",
    "softmax": "y{i} = Softmax(x{i})",
    "padded": 'y{i} = Pad<mode = "edge">(x{i}, pads)',
    "turned": "y{i} = Transpose(x{i})",
}


def side_by_side(name, *shapes):
    """The same operator on inputs of several shapes, in which "n" is 70."""
    ports = ", ".join(f"float[{a}, {b}] x{i}" for i, (a, b) in enumerate(shapes))
    body = "  ".join(BODIES[name].format(i=i) for i in range(len(shapes)))
    weights = {f"w{i}": floats(shape[1]) for i, shape in enumerate(shapes)}
    outputs = " ".join(f"y{i}" for i in range(len(shapes)))
    inputs = {f"x{i}": floats(70 if a == "n" else a, b) for i, (a, b) in enumerate(shapes)}
    return graph(ports, body, outputs, pads=[2, 0, 1, 0], **weights), inputs


@pytest.mark.parametrize(
    ("name", "shapes", "count"),
    [
        ("flat", [(64, 160), (96, 200)], 1),
        ("flat", [(64, 160), (97, 201)], 2),
        ("flat", [(4, 32), (4, 64)], 2),
        ("scaled", [(130, 72), (201, 72)], 1),
        ("scaled", [(300, 32), (131, 96), (130, 128)], 1),
        ("scaled", [("n", 96), ("n", 192), ("n", 384)], 1),
        ("scaled", [("n", 32), ("n", 512)], 2),
        ("scaled", [("n", 40), ("n", 80)], 2),
        ("scaled", [(96, 96), (192, 192), (96, 192)], 2),
        ("normalized", [(130, 72), (201, 72)], 1),
        ("normalized", [(130, 64), (130, 128)], 2),
        ("softmax", [(130, 72), (201, 72), (72, 72)], 2),
        ("padded", [("n", 32), ("n", 64)], 1),
        ("turned", [(128, 96), (128, 192)], 2),
    ],
)
def test_which_kernels_merge(name, shapes, count):
    model, inputs = side_by_side(name, *shapes)
    assert len(dispatch_checked(model, *inputs.values()).kernels) == count
    assert_matches_onnxruntime(model, inputs)


@pytest.mark.parametrize("target", ["host", "vulkan"])
def test_another_model_finds_its_kernels_in_the_cache(target, monkeypatch, tmp_path):
    monkeypatch.setenv("VARIFORM_CACHE", str(tmp_path))
    variform.compile(side_by_side("normalized", (130, 72), (9, 5))[0], targets=target)
    monkeypatch.setattr(kernels, "run_job", lambda job: pytest.fail(job.kernel))
    rows = 201 if target == "host" else 130
    variform.compile(side_by_side("normalized", (9, 5), (rows, 72))[0], targets=target)
