"""What a model costs apart from its steady speed: compiling, storing, starting and calling."""

import contextlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import variform
from benchmarks import contenders
from benchmarks.cases import TOLERANCE, relative_error
from benchmarks.models import model_path
from benchmarks.race import WrongAnswer
from benchmarks.timing import interleave, median_ratio
from variform.runtime.cpu.threads import thread_count

MEGABYTE = 1e6


def _resident_bytes(process):
    total = 0
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in (process, *process.children(recursive=True)):
            total += member.memory_info().rss
    return total


def compile_cost(model, targets):
    """The whole command with an empty cache. Memory is summed over its processes every 50 ms."""
    source = model_path(model)
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder, "model.vfm")
        command = [Path(sys.executable).with_name("variform"), "compile", source, "-o", module]
        command += [f"--target={target}" for target in targets]
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, env=os.environ | {"VARIFORM_CACHE": folder})
        while process.poll() is None:
            peak = max(peak, _resident_bytes(process))
            time.sleep(0.05)
        seconds = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return {
            "model": model,
            "targets": ",".join(targets) or "default",
            "seconds": seconds,
            "peak MB": peak / MEGABYTE,
            "file MB": module.stat().st_size / MEGABYTE,
            "file / onnx": module.stat().st_size / source.stat().st_size,
        }


def _first_result(arguments):
    command = [sys.executable, "-m", "benchmarks.first_result", *map(str, arguments)]
    start = time.time()
    output = subprocess.check_output(command, cwd=Path(__file__).parents[1])
    finished, peak = map(float, output.split())
    return finished - start, peak


def startup(case, module, threads, rounds):
    """From process start to the first result, with the files in the page cache; and peak memory."""
    with tempfile.NamedTemporaryFile(suffix=".npz") as inputs:
        np.savez(inputs.name, **case.inputs())
        source = model_path(case.model)
        files = {"variform": module, "session": source, "onnxruntime": source}
        processes = {name: (name, path, inputs.name, threads) for name, path in files.items()}
        _first_result(processes["session"])  # This fills the cache.
        results = interleave(processes, rounds, _first_result)
    row, times = {"case": case.name}, {}
    for name, series in results.items():
        seconds, peaks = zip(*series, strict=True)
        times[name] = seconds
        row |= {f"{name} s": statistics.median(seconds), f"{name} MB": max(peaks) / MEGABYTE}
    theirs = times.pop("onnxruntime")
    return row | {f"{name} / onnxruntime": median_ratio(s, theirs) for name, s in times.items()}


def duel(inputs, runners, rounds):
    """The median seconds of two runners that agree, and the first one's time over the second's."""
    error = relative_error(*(run(inputs) for run in runners.values()))
    if error > TOLERANCE:
        raise WrongAnswer(f"{' and '.join(runners)} differ by {error:.2g}")
    times = interleave({name: partial(run, inputs) for name, run in runners.items()}, rounds)
    medians = {name: statistics.median(series) for name, series in times.items()}
    return medians, median_ratio(*times.values())


def portability(case, threads, rounds):
    """A module with every default target, against one built for this machine alone."""
    source = model_path(case.model)
    modules = {
        "default": variform.compile(source),
        "host": variform.compile(source, targets=["host"]),
    }
    runners = {name: contenders.load_variform(module, threads) for name, module in modules.items()}
    seconds, ratio = duel(case.inputs(), runners, rounds)
    times = {f"{name} ms": 1e3 * value for name, value in seconds.items()}
    return {"case": case.name, **times, "default / host": ratio}


def oversubscription(case, module, factor, rounds):
    """`factor` threads for each core that the process may use, against one for each."""
    cores = thread_count(None)
    counts = {"crowded": factor * cores, "usual": cores}
    runners = {name: contenders.load_variform(module, count) for name, count in counts.items()}
    seconds, ratio = duel(case.inputs(), runners, rounds)
    times = {f"{name} ms": 1e3 * value for name, value in seconds.items()}
    return {"case": case.name, "threads": counts["crowded"], **times, "crowded / usual": ratio}
