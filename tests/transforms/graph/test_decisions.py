"""Tuning can take any way of a decision, so each must be right at sizes where none is suggested."""

import numpy as np
import pytest

from tests.support.graph_passes import floats, graph
from tests.support.onnx_models import assert_matches_onnxruntime
from tests.support.seeds import seeds
from variform.transforms.graph import operands, winograd


def sizes(rng, *names):
    return {name: int(rng.choice([1, 2, 7, 16, 17, 33, 48])) for name in names}


def shape_text(rng, sizes, names):
    return ", ".join(name if rng.random() < 0.3 else str(sizes[name]) for name in names)


@pytest.mark.parametrize("seed", seeds(2, 60))
def test_any_product_can_pack_its_operand(seed, monkeypatch):
    monkeypatch.setattr(operands, "decide", lambda *_: 1)
    rng = np.random.default_rng(seed)
    n = sizes(rng, *"bmk") | {"n": int(rng.choice([16, 17, 40]))}
    body = (
        "t = Transpose<perm = [0, 2, 1]>(z)  p = MatMul(x, t)" if seed % 2 else "p = MatMul(x, z)"
    )
    right = "bnk" if seed % 2 else "bkn"
    inputs = f"float[{shape_text(rng, n, 'bmk')}] x, float[{shape_text(rng, n, right)}] z"
    feed = {"x": floats(*map(n.get, "bmk")), "z": floats(*map(n.get, right))}
    assert_matches_onnxruntime(graph(inputs, f"{body}  y = Relu(p)"), feed, atol=1e-4)


@pytest.mark.parametrize("seed", seeds(1, 30))
def test_any_small_convolution_can_use_winograd(seed, monkeypatch):
    monkeypatch.setattr(winograd, "decide", lambda *_: 1 + seed % 2)
    rng = np.random.default_rng(seed)
    n = sizes(rng, *"hwc") | {"b": 1 + seed % 3, "f": int(rng.choice([8, 17, 32]))}
    model = graph(
        f"float[{shape_text(rng, n, 'b')}, {n['c']}, {shape_text(rng, n, 'hw')}] x",
        "c = Conv<pads = [1, 1, 1, 1]>(x, w)  y = Relu(c)",
        w=floats(n["f"], n["c"], 3, 3),
    )
    assert_matches_onnxruntime(model, {"x": floats(*map(n.get, "bchw"))}, atol=1e-3)
