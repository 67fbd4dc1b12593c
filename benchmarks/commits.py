"""The working tree against an earlier commit: the time to compile, and the speed of the result."""

import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import contenders
from benchmarks.models import model_path
from benchmarks.race import checker, in_fresh_process
from benchmarks.timing import interleave, median_ratio

ROOT = Path(__file__).parents[1]


def source_of(commit, scratch):
    """A folder with the package as it is at a commit, or for None in the working tree."""
    tree = Path(tempfile.mkdtemp(dir=scratch))
    if commit is None:
        return shutil.copytree(ROOT / "src", tree / "src")
    export = ["git", "archive", "--output", tree / "src.tar", commit, "src"]
    subprocess.run(export, cwd=ROOT, check=True)
    shutil.unpack_archive(tree / "src.tar", tree)
    return tree / "src"


def _children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _compile_seconds(model, source):
    """CPU seconds of the whole command and its workers, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "variform", "compile", model, "--target", "host"]
        environment = os.environ | {"PYTHONPATH": str(source), "VARIFORM_CACHE": cache}
        start = _children_seconds()
        subprocess.run(
            [*command, "-o", source / "model.vfm"], env=environment, check=True, stdout=sys.stderr
        )
        return _children_seconds() - start


def _call_times(case, sources, threads, rounds):
    """Both modules run in today's runtime."""
    check = checker(case, contenders.load_onnxruntime(model_path(case.model), threads))
    calls = {}
    for name, source in sources.items():
        run = contenders.load_variform(source / "model.vfm", threads)
        calls[name] = partial(run, case.inputs())
        check(calls[name]())
    return interleave(calls, rounds)


def compare(commit, cases, threads, rounds, compiles):
    with tempfile.TemporaryDirectory() as scratch:
        sources = {"now": source_of(None, scratch), "then": source_of(commit, scratch)}
        for source in sources.values():
            subprocess.run([sys.executable, "-m", "compileall", "-q", source], check=True)
        for model in dict.fromkeys(case.model for case in cases):
            seconds = interleave(sources, compiles, partial(_compile_seconds, model_path(model)))
            costs = {f"compile {name} s": statistics.median(s) for name, s in seconds.items()}
            costs["/ compile then"] = median_ratio(*seconds.values())
            for case in (case for case in cases if case.model == model):
                times = in_fresh_process(_call_times, case, sources, threads, rounds)
                calls = {f"{name} ms": 1e3 * statistics.median(s) for name, s in times.items()}
                calls["/ call then"] = median_ratio(*times.values())
                yield {"case": case.name, "threads": threads, **costs, **calls}
