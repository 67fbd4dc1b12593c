"""Checks outputs, then times both libraries in turn. A ratio is our time over the peer's."""

import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Annotated

import typer

import variform
from benchmarks import contenders, race
from benchmarks.__main__ import CaseNames, Json, Rounds, report, select
from benchmarks.models import CACHE, model_path
from benchmarks.timing import PAUSE_SECONDS, TURN_SECONDS, interleave, median_ratio
from benchmarks.web import engines

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

FOLDER = CACHE / "web"
HEADLINE = ["minilm-1x128", "resnet50", "mobilenetv2", "minilm-int8-1x128"]
PEER_PACKAGE = "onnxruntime-web@1.31.1"
# In a page, the peer gets its smallest build, which has no code for GPUs.
PEER = {
    "node": "onnxruntime-web",
    "chromium": "./node_modules/onnxruntime-web/dist/ort.wasm.min.mjs",
}
# Engines compile a function again once it has run for a while, in the background.
_WARM_SECONDS = 0.6

Engines = Annotated[list[str] | None, typer.Option("--engine", help="node or chromium; repeats.")]
Threads = Annotated[list[int] | None, typer.Option(min=1, help="Repeats; 1 and 2 by default.")]
Reuse = Annotated[bool, typer.Option(help="Keep the modules that the last run compiled.")]


def _prepare(cases, reuse):
    engines.prepare_folder(FOLDER)
    if not (FOLDER / "node_modules" / "onnxruntime-web").exists():
        install = ["npm", "install", "--ignore-scripts", "--prefix", FOLDER, PEER_PACKAGE]
        subprocess.run(install, check=True, stdout=sys.stderr)
    for model in dict.fromkeys(case.model for case in cases):
        source, module = FOLDER / f"{model}.onnx", FOLDER / f"{model}.vfm"
        if not source.exists():
            source.symlink_to(model_path(model))
        if not (reuse and module.exists()):
            variform.compile(source, targets="web").save(module)


@contextmanager
def _starter(engine):
    """Gives a function that starts a fresh process or page."""
    if engine not in PEER:
        raise typer.BadParameter(f"no engine {engine!r}; there are {', '.join(PEER)}")
    if engine == "node":
        yield partial(engines.node, FOLDER)
        return
    with engines.chromium() as browser:
        yield partial(engines.page, browser, FOLDER)


def _openers(engine, case, threads):
    ours = partial(engines.Session, model=f"{case.model}.vfm", threads=threads)
    return {
        "relaxed": ours,
        "plain": partial(ours, variant="web+atomics" if threads > 1 else "web"),
        "peer": partial(ours, model=f"{case.model}.onnx", library=PEER[engine]),
    }


def _turn(session):
    time.sleep(PAUSE_SECONDS)
    return session.time_turn(TURN_SECONDS)


def _row(engine, case, threads, times):
    row = {"engine": engine, "case": case.name, "threads": threads}
    row |= {f"{name} ms": 1e3 * statistics.median(series) for name, series in times.items()}
    peer = times.pop("peer")
    return row | {f"{name} / peer": median_ratio(series, peer) for name, series in times.items()}


def _race(engine, start, case, threads, rounds):
    check = race.checker(case, contenders.load_onnxruntime(model_path(case.model), 1))
    with ExitStack() as stack:
        sessions = {}
        for name, open in _openers(engine, case, threads).items():
            sessions[name] = session = open(stack.enter_context(start()))
            assert session.threads == threads, f"{name} got {session.threads} threads"
            outputs = list(session.run(case.inputs()).values())
            if name != "peer":
                check(outputs)
            session.time_turn(_WARM_SECONDS)
        return _row(engine, case, threads, interleave(sessions, rounds, _turn))


@app.command("race")
def race_command(
    cases: CaseNames = None,
    engine: Engines = None,
    threads: Threads = None,
    rounds: Rounds = 7,
    reuse: Reuse = False,
    json_path: Json = None,
):
    """A call's time, with relaxed SIMD and without."""
    _prepare(chosen := select(cases or HEADLINE), reuse)
    rows = []
    for name in engine or PEER:
        with _starter(name) as start:
            for count in threads or (1, 2):
                own = [_race(name, start, case, count, rounds) for case in chosen]
                ratios = (key for key in own[0] if "/" in key)
                means = {key: statistics.geometric_mean(row[key] for row in own) for key in ratios}
                rows += [*own, {"engine": name, "case": "geometric mean", "threads": count} | means]
    report(rows, json_path)


def _first_result(start, case, open):
    with start() as fresh:
        time.sleep(PAUSE_SECONDS)
        session = open(fresh)
        session.run(case.inputs())
        return session.first_result_seconds()


@app.command()
def startup(
    cases: CaseNames = None,
    engine: Engines = None,
    threads: Threads = None,
    rounds: Rounds = 7,
    reuse: Reuse = False,
    json_path: Json = None,
):
    """From importing the library to the first result, in a fresh process or page."""
    _prepare(chosen := select(cases or HEADLINE[:1]), reuse)
    rows = []
    for name in engine or PEER:
        with _starter(name) as start:
            for count, case in ((count, case) for count in threads or (1, 2) for case in chosen):
                openers = _openers(name, case, count)
                del openers["plain"]
                times = interleave(openers, rounds, partial(_first_result, start, case))
                rows.append(_row(name, case, count, times))
    report(rows, json_path)


if __name__ == "__main__":
    try:
        app()
    except (variform.Error, race.WrongAnswer) as error:
        sys.exit(f"error: {error}")
