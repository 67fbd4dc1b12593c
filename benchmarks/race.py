"""Checks every contender's outputs, then times those that are right."""

import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

from benchmarks import contenders, older_cpu, optimizing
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


def race(case, module, threads, rounds, peers, variant=None, is_held=False):
    """A row of times and ratios, measured in a process of its own."""
    flags = _best_iree_flags(case, threads) if "iree" in peers else None
    model_path(case.model)  # Preparing it may start ONNX Runtime, which mustn't happen in there.
    row = in_fresh_process(
        _race, case, module, variant, is_held, threads, rounds, "openvino" in peers, flags
    )
    return row | ({"iree flags": flags} if flags else {})


def _leave_out(name, case, reason):
    print(f"{case.name}: {name} is left out: {str(reason)[:200]}", file=sys.stderr)


def _best_iree_flags(case, threads):
    """Some of IREE's builds take seconds a call, and some crash, so each is first tried alone."""
    seconds = {}
    for flags in contenders.IREE_FLAGS:
        try:
            seconds[flags] = in_fresh_process(_try_iree, case, threads, flags)
        except Exception as failure:
            _leave_out(flags, case, failure)
    return min(seconds, key=seconds.get, default=None)


def _try_iree(case, threads, flags):
    call = partial(contenders.load_iree(model_path(case.model), threads, flags), case.inputs())
    checker(case, contenders.load_onnxruntime(model_path(case.model), threads))(call())
    return time_once(call)


def checker(case, onnxruntime):
    """A function that gives the error of some outputs, and raises if it is too large."""
    expected, tolerance = onnxruntime(case.inputs()), TOLERANCE
    if case.original:
        exact = contenders.load_onnxruntime(model_path(case.original), 1)(case.inputs())
        expected, tolerance = exact, _QUANTIZED_SLACK * relative_error(expected, exact)

    def check(outputs):
        if (error := relative_error(outputs, expected)) > tolerance:
            raise WrongAnswer(f"{case.name}: error {error:.2g} is over {tolerance:.2g}")
        return error

    return check


def _race(case, module, variant, is_held, threads, rounds, with_openvino, iree_flags):
    path, inputs = model_path(case.model), case.inputs()
    if is_held:
        older_cpu.hold_onnxruntime_to(variant)
    runners = {
        "variform": contenders.load_variform(module, threads, variant=variant),
        "onnxruntime": contenders.load_onnxruntime(path, threads),
    }
    check = checker(case, runners["onnxruntime"])
    row = {"case": case.name, "threads": threads, "error": check(runners["variform"](inputs))}
    if case.model in optimizing.TRANSFORMERS:
        try:
            optimized = contenders.load_onnxruntime(optimizing.optimized_path(case.model), threads)
            check(optimized(inputs))
            runners["optimized"] = optimized
        except Exception as failure:
            _leave_out("the transformer optimizer", case, failure)
    if with_openvino:
        try:
            openvino = contenders.load_openvino(path, threads)
            check(openvino(inputs))
            runners["openvino"] = openvino
        except Exception as failure:
            _leave_out("openvino", case, failure)
    if iree_flags:
        runners["iree"] = contenders.load_iree(path, threads, iree_flags)

    times = interleave({name: partial(run, inputs) for name, run in runners.items()}, rounds)
    if (fused := times.pop("optimized", None)) is not None:
        row["optimized / plain"] = median_ratio(fused, times["onnxruntime"])
        times["onnxruntime"] = min(fused, times["onnxruntime"], key=statistics.median)
    row |= {f"{name} ms": 1e3 * statistics.median(series) for name, series in times.items()}
    ours = times.pop("variform")
    return row | {f"/ {name}": median_ratio(ours, series) for name, series in times.items()}
