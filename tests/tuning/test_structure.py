"""Structural decisions: every way is right, a script can pick one, and the tuner races them."""

import numpy as np
import pytest

import variform
from tests.support.onnx_models import assert_same_outputs, parse_model, run_onnxruntime
from tests.support.tuning import read_rows
from variform.compiler import Options, compile_to
from variform.transforms.graph import winograd
from variform.transforms.graph.decisions import decided, ways_of
from variform.tuning import whole_model
from variform.tuning.applying import Chosen, open_tuning
from variform.tuning.listing import list_schedules
from variform.tuning.session import Session

RNG = np.random.default_rng(0)
ATTENTION = """g (float[2, n, 24] q, float[2, 24, m] k, float[2, m, 20] v) => (y) {
    s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }"""
CONVOLUTION = "cpu.convolution.4x4x{0}x{0}"


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def convolution(channels):
    text = f"g (float[1, {channels}, 4, 4] x) => (y) {{ y = Conv<pads = [1, 1, 1, 1]>(x, w) }}"
    return parse_model(text, w=normal(channels, channels, 3, 3)), {"x": normal(1, channels, 4, 4)}


def attention():
    return parse_model(ATTENTION), {
        "q": normal(2, 7, 24),
        "k": normal(2, 24, 37),
        "v": normal(2, 37, 20),
    }


def ways(model, **options):
    found = decided(compile_to(model, "dispatch", None, Options("host", **options)))
    return {label: ways_of(label)[way] for label, way in found.items()}


def assert_right(model, inputs, **options):
    outputs = variform.load(variform.compile(model, targets="host", **options)).run(inputs)
    assert_same_outputs(list(outputs.values()), run_onnxruntime(model, inputs), atol=1e-3)


@pytest.mark.parametrize(
    ("case", "requested"),
    [
        (convolution(19), {CONVOLUTION.format(19): "winograd 2x2"}),
        (convolution(19), {CONVOLUTION.format(19): "winograd 4x4"}),
        (
            attention(),
            {
                "cpu.attention.2xnxnx24x20": "apart",
                "cpu.operand.2xnxnx24": "in place",
                "cpu.operand.2xnx20xn": "packed",
            },
        ),
    ],
)
def test_a_listed_script_builds_the_ways_that_it_selects(case, requested, tmp_path):
    model, inputs = case
    assert ways(model) != requested
    chosen = Chosen({label: ways_of(label).index(way) for label, way in requested.items()})
    (script := tmp_path / "s.mlir").write_text(
        list_schedules(model, None, Options("host", tuning=chosen))
    )
    assert ways(model, schedule=script) == requested
    assert_right(model, inputs, schedule=script)


def test_a_script_that_names_no_way_is_refused(tmp_path):
    model, _ = convolution(19)
    text = list_schedules(model, None, Options("host")).replace('"direct"', '"fourier"')
    (script := tmp_path / "s.mlir").write_text(text)
    with pytest.raises(variform.CompileError, match="no way 'fourier'; choose from direct"):
        ways(model, schedule=script)


def test_tuning_overrules_a_poor_suggestion(tmp_path, monkeypatch):
    """One tile uses each of four times the weights once, so it loses on however busy a machine."""
    monkeypatch.setattr(winograd, "_best_tile", lambda convolution: 4)
    monkeypatch.setattr(Session, "search", lambda self, end: None)
    (model, inputs), label, path = convolution(384), CONVOLUTION.format(384), tmp_path / "model.db"

    report = variform.tune(model, db=path, budget=300, threads=1)
    (variant,) = report.variants
    (decision,) = variant.structure
    assert decision.label == label and decision.way != "winograd 4x4"
    assert variant.is_kept and variant.ratio == decision.ratio < 1 and report.new_trials == 2
    with open_tuning(path) as stored:
        assert ways(model, tuning=stored) == {label: decision.way}
    assert_right(model, inputs, tuning=path)

    again = variform.tune(model, db=path, budget=300, threads=1)
    assert again.new_trials == 0 and again.variants[0].structure == variant.structure


def disagree(*arguments):
    return False


def test_a_way_that_changes_the_outputs_is_not_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(whole_model, "agree", disagree)
    monkeypatch.setattr(Session, "search", lambda self, end: None)
    report = variform.tune(convolution(19)[0], db=tmp_path / "model.db", budget=300)
    assert report.variants[0].structure == []
    outcomes = read_rows(tmp_path / "model.db", "SELECT outcome FROM trials ORDER BY choices")
    assert outcomes == [("timed",), ("wrong",), ("wrong",)]
