"""`tune --max-error`. Errors are measured. Times are made up, so that the outcome is certain."""

import re

import numpy as np
import onnx
import pytest

import variform
from tests.cli.test_commands import variform as command  # noqa: F401
from tests.support.onnx_models import parse_model
from tests.transforms.graph.test_narrowing import error, normal
from variform.format import Archive
from variform.transforms.graph.precisions import precisions_in
from variform.tuning import precision, whole_model
from variform.tuning.session import Session

TIMES = {"f32": 1, "bf16": 0.6, "int8": 0.3, "fixed int8": 0.25, "int4": 0.5}
NAME = "<b>second</b>"
appraise = whole_model.appraise


def made_up(place, module, original, *arguments):
    _, profile, errors = appraise(place, module, original, *arguments)
    ways = precisions_in(Archive(module).manifest.get("plan", {}))
    labels = {label for source, _ in profile for label in precision._LABEL.findall(source)}
    times = {label: TIMES[ways.get(label, "f32")] / len(labels) for label in labels}
    total = sum(times.values())
    return total, [(label, time / total) for label, time in times.items()], errors


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(Session, "search", lambda self, end: None)
    monkeypatch.setattr(whole_model, "appraise", made_up)


def chain(seed=0):
    """Three products, of which the second reads an outlier that it has no use for."""
    weights = {name: normal(80, 80, seed=seed + at) / 9 for at, name in enumerate("uvw")}
    weights["v"][5], bias = 0, np.float32(np.arange(80) == 5) * 60
    text = """g (float[n, 80] x) => (y) {
        a = MatMul(x, u)  b = Add(a, bias)  c = MatMul(b, v)  y = MatMul(c, w) }"""
    model = parse_model(text, bias=bias, **weights)
    model.graph.node[2].name = NAME
    return model, normal(64, 80, seed=9), weights["u"] @ weights["v"] @ weights["w"]


def tuned(model, samples, db, bound, **options):
    report = variform.tune(model, db=db, inputs=samples, max_error=bound, budget=600, **options)
    return report.precision


def test_the_layer_that_errs_most_stays_wide(tmp_path):
    (model, samples, product), db = chain(), tmp_path / "m.db"
    report = tuned(model, samples, db, 0.025)
    builds = {build.name: build for build in report.builds}
    (chosen,) = (build for build in report.builds if build.is_chosen)
    assert builds["int8"].error > 0.025 >= chosen.error and chosen.ratio < builds["bf16"].ratio
    assert (report.samples, report.held_out) == (2, 1)
    assert [layer.precision for layer in report.layers] == ["int8", "bf16", "int8"]
    assert max(report.layers, key=lambda layer: layer.error).source.startswith(f"node '{NAME}'")

    run = variform.load(variform.compile(model, targets="host", tuning=db)).run
    held_out = samples[32:]
    assert error(run({"x": held_out})["y"], held_out @ product) == pytest.approx(chosen.error, 0.01)

    other, x, exact = chain(seed=3)
    with pytest.warns(UserWarning) as warned:
        run = variform.load(variform.compile(other, targets="host", tuning=db)).run
    assert "precisions only for other weights" in str(warned[0].message)
    assert error(run({"x": x})["y"], x @ exact) < 1e-5


def test_a_bound_that_nothing_meets_leaves_f32(tmp_path):
    (model, samples, product), db = chain(), tmp_path / "m.db"
    with pytest.warns(UserWarning, match="none is held out"):
        report = tuned(model, samples[:1], db, 1e-6, precision="bf16")
    assert [(b.name, b.is_chosen) for b in report.builds] == [("f32", True), ("bf16", False)]
    run = variform.load(variform.compile(model, targets="host", tuning=db, precision="int8")).run
    assert error(run({"x": samples})["y"], samples @ product) < 1e-5


def test_the_command_keeps_fixed_scales_in_the_database(command):  # noqa: F811
    text = "g (float[1, 32, 6, 6] x) => (y) { a = Conv(x, v) r = Relu(a) y = Conv(r, w) }"
    model = parse_model(text, v=normal(32, 32, 3, 3), w=normal(32, 32, 3, 3, seed=1))
    model.graph.node[0].name = NAME
    onnx.save(model, "m.onnx")
    np.save("x.npy", normal(8, 32, 6, 6))
    tune = "tune m.onnx -i x.npy --precision int8 --budget 10m"
    printed = command(f"{tune} --max-error 0.1 --report r.html")
    assert re.search(r"^fixed int8 .* chosen$", printed, re.MULTILINE)
    assert "4 of 8 samples were held out. 0 of 2 layers stayed wide." in printed
    with open("r.html", encoding="utf-8") as file:
        page = file.read()
    assert page.count("<circle") == 4 and NAME not in page and "&lt;b&gt;second" in page

    command("compile m.onnx --target host --tuning m.db")
    assert set(precisions_in(Archive("m.vfm").manifest["plan"]).values()) == {"fixed int8"}
    assert ": ok" in command("verify m.vfm --against m.onnx --tolerance 2e-3")
    assert "needs --max-error" in command(f"{tune} --report r.html", fails=True)
    assert "must be a positive number" in command(f"{tune} --max-error 0", fails=True)
    assert "measured on samples" in command("tune m.onnx --max-error 0.1", fails=True)


def test_layers_are_taken_by_their_gain_for_their_error():
    times = {("a", "bf16"): -2, ("a", "int8"): -3, ("b", "int8"): -5, ("c", "int8"): -1}
    squares = {("a", "bf16"): 0.1, ("a", "int8"): 4, ("b", "int8"): 5, ("c", "int8"): np.inf}
    assert precision._choose(times, squares, 0) == {}
    assert precision._choose(times, squares, 4.5) == {"a": "int8"}
    assert precision._choose(times, squares, 6) == {"a": "bf16", "b": "int8"}
    assert precision._choose(times, squares, 99) == {"a": "int8", "b": "int8"}
