"""One case's check and times, taken in a process that may crash or hang without harm."""

import statistics
import time
from functools import partial
from multiprocessing import get_context

import numpy as np

import variform
from benchmarks import contenders
from benchmarks.operators import dense, sequential
from benchmarks.race import WrongAnswer
from benchmarks.timing import interleave, median_ratio, time_turn

CASES = {case.name: case for case in [*dense.CASES, *sequential.CASES]}
_LIMIT_SECONDS = 30
_TURN_SECONDS = 0.015
# Idle threads spin for about this long, and a single thread has none.
_PAUSE_SECONDS = 0.04
# Short turns are noisy: a thread that has just woken may share a core for most of one. A ratio over
# this is measured again in more and longer turns, and the second result stands, whatever it is.
RETIMED_OVER = 1.1
_RETIMING_ROUNDS, _RETIMING_SECONDS = 7, 0.04
# One such call says enough.
_SLOW_SECONDS = 0.5


def _check(outputs, expected, tolerance):
    for ours, theirs in zip(outputs, expected, strict=True):
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            raise WrongAnswer(f"{ours.dtype}{ours.shape} should be {theirs.dtype}{theirs.shape}")
        wide = theirs.astype("f8")
        error = np.linalg.norm(ours - wide) / (np.linalg.norm(wide) or 1)
        if not error <= (0 if ours.dtype == "i8" else tolerance):
            raise WrongAnswer(f"the error is {error:.2g}")


def _timed(call):
    start = time.perf_counter()
    return call(), time.perf_counter() - start


def measure(name, large, symbolic, threads, rounds, modules):
    """`modules` holds the last one compiled, which serves both sizes of a symbolic case."""
    case = CASES[name]
    model, inputs = case.build(large, symbolic)
    source = model.SerializeToString()
    if source not in modules:
        modules.clear()
        modules[source] = variform.compile(model, targets=["host"])
    ours, load = _timed(partial(contenders.load_variform, modules[source], threads))
    calls = {
        "variform": partial(ours, inputs),
        "onnxruntime": partial(contenders.load_onnxruntime(source, threads), inputs),
    }
    outputs, first = _timed(calls["variform"])
    _check(outputs, calls["onnxruntime"](), case.tolerance)
    row = {"load ms": 1e3 * load}
    if first > _SLOW_SECONDS:
        times = {key: [_timed(call)[1]] for key, call in calls.items()}
    else:
        pause = _PAUSE_SECONDS if threads > 1 else 0
        times = interleave(calls, rounds, partial(time_turn, pause=pause, seconds=_TURN_SECONDS))
        if (ratio := median_ratio(*times.values())) > RETIMED_OVER:
            row["first ratio"] = ratio
            turn = partial(time_turn, pause=pause, seconds=_RETIMING_SECONDS)
            times = interleave(calls, max(rounds, _RETIMING_ROUNDS), turn)
    row |= {f"{key} ms": 1e3 * statistics.median(series) for key, series in times.items()}
    return row | {"ratio": median_ratio(*times.values())}


def _serve(connection):
    modules = {}
    # The first load imports the runtime, which no case should pay for.
    measure(next(iter(CASES)), False, False, 1, 1, modules)
    while True:
        arguments = connection.recv()
        try:
            connection.send(measure(*arguments, modules))
        except Exception as failure:
            connection.send({"failure": f"{type(failure).__name__}: {failure}"[:300]})


class Worker:
    """Starts its process again after a crash, or a case that takes too long."""

    def __init__(self):
        self._process = None

    def measure(self, *arguments):
        if self._process is None:
            context = get_context("spawn")
            self._connection, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,))
            self._process.start()
            theirs.close()
        self._connection.send(arguments)
        try:
            if self._connection.poll(_LIMIT_SECONDS):
                return self._connection.recv()
            failure = f"it took over {_LIMIT_SECONDS} s"
        except (EOFError, ConnectionError):
            failure = "its process died"
        self.close()
        return {"failure": failure}

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None
