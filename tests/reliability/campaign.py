"""Runs a check on many seeds in a forked process, under caps on memory and time."""

import faulthandler
import json
import os
import resource
import signal
import time
import traceback
from typing import NamedTuple

FAULT = "fault"


class Caps(NamedTuple):
    """`cpu_seconds` and `seconds` are for each case; `memory` bounds the process's private data."""

    memory: int = 2 << 30
    cpu_seconds: float = 30
    seconds: float = 600


class Outcome(NamedTuple):
    seed: int
    kind: str
    detail: str = ""


def run_campaign(check, seeds, caps=None, deadline=float("inf")):
    """Yields an outcome for each seed, but starts none after `deadline` on the monotonic clock.

    `check(seed)` names what happened. An exception, a crash or a passed cap is a fault.
    """
    pending = list(seeds)
    while pending and time.monotonic() < deadline:
        reading, writing = os.pipe()
        if (child := os.fork()) == 0:
            try:
                os.close(reading)
                _work(check, pending, caps or Caps(), deadline, writing)
                os._exit(0)
            finally:
                os._exit(1)
        os.close(writing)
        with open(reading) as reports:
            for line in reports:
                yield Outcome(pending.pop(0), *json.loads(line))
        if (status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) and pending:
            yield Outcome(pending.pop(0), FAULT, _describe(status))


def _work(check, seeds, caps, deadline, pipe):
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (caps.memory, caps.memory))
    # The default action ends the process even in the middle of machine code.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    with open(pipe, "w") as reports:
        for seed in seeds:
            if time.monotonic() >= deadline:
                return
            signal.setitimer(signal.ITIMER_PROF, caps.cpu_seconds)
            signal.setitimer(signal.ITIMER_REAL, caps.seconds)
            try:
                report = [check(seed)]
            except Exception:
                report = [FAULT, traceback.format_exc(-4)]
            print(json.dumps(report), file=reports, flush=True)


def _describe(status):
    if -status in (signal.SIGPROF, signal.SIGALRM):
        return "ran out of time"
    return f"crashed with {signal.Signals(-status).name if status < 0 else status}"
