"""Whole tuning runs. Their spaces are small, so they end long before their budgets do."""

import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest

import variform
from tests.support import tuning
from tests.support.cpus import RUNNABLE
from tests.support.onnx_models import assert_same_outputs, parse_model, run_onnxruntime
from tests.support.tuning import dense_layer, faulty_targets, read_rows, write_schedule
from tests.support.vulkan import device_name
from variform.tuning import whole_model

BUDGET = 300
FAULTS = (0, tuning.TRAP, tuning.HANG, tuning.NO_WORK)
KILLED_TUNER = f"""
import sys, time, variform
from tests.support.tuning import dense_layer, faulty_targets

def stall(report):
    if report.new_trials == 4:
        print(flush=True)
        time.sleep({BUDGET})

database, schedule = sys.argv[1:]
targets = faulty_targets()
variform.tune(dense_layer(), targets=targets, db=database, schedule=schedule, progress=stall)
"""


def trials(database):
    rows = read_rows(database, "SELECT choices, outcome FROM trials")
    return [(json.loads(choices), outcome) for choices, outcome in rows]


def winner(database):
    ((choices,),) = read_rows(database, "SELECT choices FROM verdicts")
    return json.loads(choices)


def assert_compiles_rightly(model, rows, device="cpu", **options):
    inputs = {"x": np.random.default_rng(1).standard_normal((rows, 256), np.float32)}
    outputs = variform.load(variform.compile(model, **options), device=device).run(inputs)
    assert_same_outputs(list(outputs.values()), run_onnxruntime(model, inputs), atol=1e-3)


def test_bad_candidates_cost_only_their_own_trials(tmp_path):
    database = tmp_path / "model.db"
    faults = (*FAULTS, tuning.COMPILER_CRASH, tuning.INAPPLICABLE, tuning.NOTHING)
    options = {
        "targets": faulty_targets(),
        "schedule": write_schedule(tmp_path / "own.mlir", heights=[4], faults=faults),
    }
    report = variform.tune(dense_layer(), db=database, budget=BUDGET, **options)

    outcomes = {choices.get("fault"): outcome for choices, outcome in trials(database)}
    assert {outcomes.pop(0), outcomes.pop(tuning.NOTHING)} == {"timed", "repeat"}
    assert outcomes == {
        None: "timed",
        tuning.TRAP: "crashed",
        tuning.HANG: "timeout",
        tuning.NO_WORK: "wrong",
        tuning.COMPILER_CRASH: "crashed",
        tuning.INAPPLICABLE: "inapplicable",
    }
    assert report.variants[0].is_kept
    assert winner(database)["fault"] in (0, tuning.NOTHING)
    assert_compiles_rightly(dense_layer(), 64, tuning=database, **options)


def test_a_killed_tuner_resumes(tmp_path):
    database = tmp_path / "model.db"
    schedule = write_schedule(tmp_path / "own.mlir", heights=[2, 4], faults=FAULTS)
    command = [sys.executable, "-c", KILLED_TUNER, database, schedule]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as tuner:
        assert tuner.stdout.readline()
        tuner.kill()
    assert len(trials(database)) == 4

    options = {"db": database, "schedule": schedule, "budget": BUDGET}
    report = variform.tune(dense_layer(), targets=faulty_targets(), **options)
    assert report.new_trials == 1 + 2 * len(FAULTS) - 4
    assert winner(database)["fault"] == 0


def test_two_tuners_share_a_database_and_tune_at_every_given_size(tmp_path):
    database, schedule = tmp_path / "model.db", write_schedule(tmp_path / "own.mlir")
    shapes = [{"x": (5, 256)}, {"x": (64, 256)}]

    def tune(_):
        model = dense_layer("n")
        return variform.tune(model, db=database, schedule=schedule, shapes=shapes, budget=BUDGET)

    with ThreadPoolExecutor(2) as pool:
        assert all(report.variants[0].is_kept for report in pool.map(tune, range(2)))
    assert read_rows(database, "SELECT sizes FROM trials") == [("[[5], [64]]",)] * 4
    options = {"targets": "host", "schedule": schedule, "tuning": database}
    assert_compiles_rightly(dense_layer("n"), 37, **options)


def test_defaults_stay_if_the_tuned_model_does_not_win(tmp_path, monkeypatch):
    monkeypatch.setattr(whole_model, "is_win", lambda ratios: False)
    database, schedule = tmp_path / "model.db", write_schedule(tmp_path / "own.mlir", heights=[4])
    (variant,) = variform.tune(dense_layer(), db=database, schedule=schedule).variants
    assert variant.kernels[0].ratio < 1 and not variant.is_kept
    assert winner(database) == {}


def test_vulkan_is_tuned_as_the_cpu_is(tmp_path):
    database, device = tmp_path / "model.db", device_name("lavapipe")
    shipped = (files("variform.codegen.schedules") / "vulkan/elementwise.mlir").read_text()
    schedule = tmp_path / "own.mlir"
    schedule.write_text(re.sub(r"options = \[(\d+, \d+).*?]", r"options = [\1]", shipped))
    model = parse_model("g (float[n, 256] x) => (float[n, 256] y) { y = Erf(x) }")
    options = {"targets": "vulkan", "schedule": schedule}
    report = variform.tune(model, db=database, device=device, budget=30, **options)
    assert "llvmpipe" in report.variants[0].device
    outcomes = [outcome for _, outcome in trials(database)]
    assert outcomes.count("timed") > 1 and set(outcomes) <= {"timed", "repeat", "inapplicable"}
    assert_compiles_rightly(model, 5, device, tuning=database, **options)


def test_only_a_clear_lead_at_every_size_is_a_win():
    assert whole_model.is_win([[0.97] * 9 + [1.3]])
    assert not whole_model.is_win([[0.99, 1.01, 0.5] * 5])
    assert not whole_model.is_win([[0.5] * 100, [1.02] * 9])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 0}, "positive number of seconds"),
        ({"static": True, "shapes": [{"x": (1, 256)}, {"x": (2, 256)}]}, "one set of shapes"),
        ({"device": "vulkan"}, "none of the targets is for the device 'vulkan'"),
        ({"targets": "aarch64"}, "no device here can run aarch64"),
        ({"shapes": {"z": (1, 256)}}, "z"),
    ],
)
def test_bad_requests(tmp_path, options, message):
    with pytest.raises(variform.Error, match=message):
        variform.tune(dense_layer("n"), db=tmp_path / "model.db", **options)


@pytest.mark.slow
def test_a_run_keeps_to_its_budget(tmp_path):
    start = time.monotonic()
    variform.tune(dense_layer("n"), db=tmp_path / "model.db", budget=20)
    assert 18 <= time.monotonic() - start <= 22


@pytest.mark.slow
@pytest.mark.parametrize("largest", [64, 20])
def test_trial_weights_keep_to_what_the_real_ones_proved(largest, tmp_path):
    weights = np.random.default_rng(0).integers(-largest, largest, (64, 32), np.int8)
    model = parse_model("g (uint8[8, 64] x) => (y) { y = MatMulInteger(x, w) }", w=weights)
    target = RUNNABLE[-1] if largest == 64 else RUNNABLE[-2:][0]
    variform.tune(model, targets=target, db=tmp_path / "model.db", budget=15)
    outcomes = {outcome for _, outcome in trials(tmp_path / "model.db")}
    assert "timed" in outcomes and "wrong" not in outcomes
