"""Checks every contender's outputs, then times those that are right."""

import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from benchmarks import contenders
from benchmarks.cases import TOLERANCE, relative_error
from benchmarks.models import model_path
from benchmarks.timing import interleave, median_ratio, time_once

PEERS = ("onnxruntime", "openvino", "iree")
# Rounding to integers magnifies tiny differences, so quantized outputs can't be compared directly.
_QUANTIZED_SLACK = 1.25


class WrongAnswer(Exception):
    pass


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def race(cases, module, threads, rounds, peers):
    """One row for each of the cases, which share a model."""
    path = model_path(cases[0].model)
    runners = {
        "variform": contenders.load_variform(module, threads),
        "onnxruntime": contenders.load_onnxruntime(path, threads),
    }
    loaders = {}
    if "openvino" in peers:
        loaders["openvino"] = contenders.load_openvino
    if "iree" in peers:
        loaders |= {
            name: partial(contenders.load_iree, name=name) for name in contenders.IREE_FLAGS
        }
    for name, load in loaders.items():
        try:
            runners[name] = load(path, threads)
        except Exception as error:
            _leave_out(name, cases[0].model, error)
    return [_race_case(case, runners, threads, rounds) for case in cases]


def _leave_out(name, subject, reason):
    print(f"{subject}: {name} is left out: {str(reason)[:200]}", file=sys.stderr)


def _race_case(case, runners, threads, rounds):
    inputs = case.inputs()
    expected, tolerance = runners["onnxruntime"](inputs), TOLERANCE
    if case.original:
        exact = contenders.load_onnxruntime(model_path(case.original), threads)(inputs)
        expected, tolerance = exact, _QUANTIZED_SLACK * relative_error(expected, exact)

    errors = {}
    for name, run in runners.items():
        try:
            error = relative_error(run(inputs), expected)
            if error > tolerance:
                raise WrongAnswer(f"{case.name}: error {error:.2g} is over {tolerance:.2g}")
            errors[name] = error
        except Exception as failure:
            if name == "variform":
                raise
            _leave_out(name, case.name, failure)

    calls = {name: partial(runners[name], inputs) for name in errors}
    row = {"case": case.name, "threads": threads, "error": errors["variform"]}
    # IREE's worst flags take seconds a call, so only its best go on to the rounds.
    if builds := {name: calls.pop(name) for name in contenders.IREE_FLAGS if name in calls}:
        row["iree flags"] = min(builds, key=lambda name: time_once(builds[name]))
        calls["iree"] = builds[row["iree flags"]]
    times = interleave(calls, rounds)
    row |= {f"{name} ms": 1e3 * statistics.median(series) for name, series in times.items()}
    ours = times.pop("variform")
    return row | {f"/ {name}": median_ratio(ours, series) for name, series in times.items()}
