"""What the tuner gains, from the real defaults and from deliberately poor ones."""

import statistics
import time
from dataclasses import dataclass, replace
from functools import partial

import variform
from benchmarks import contenders
from benchmarks.cases import TOLERANCE, relative_error
from benchmarks.models import CACHE, model_path
from benchmarks.race import WrongAnswer
from benchmarks.timing import interleave, median_ratio
from variform.codegen.llvm.variant import CpuVariant
from variform.compiler.targets import Target, host_target
from variform.dialects.transform.tune import KnobOp
from variform.transforms.schedule.choices import fill_choices

STARTS = ("poor", "real")


@dataclass(frozen=True)
class PoorVariant(CpuVariant):
    """Has no cost model for its knobs, so each takes its first option: the smallest tile."""

    def plan_kernel(self, kernel):
        plan = super().plan_kernel(kernel)
        knobs = {knob.label: 0 for knob in plan.script.find_all(KnobOp)}
        return replace(plan, choices={**plan.choices, **knobs})

    def compile_kernel(self, kernel, script=None):
        plan = self.plan_kernel(kernel)
        script = script or plan.script
        fill_choices(script, plan.choices)
        return super().compile_kernel(kernel, script)


def _targets(start):
    host = host_target()
    return [Target(host.name, [PoorVariant(host)])] if start == "poor" else "host"


def _database(case, start):
    return CACHE / f"{case.name}.{start}.db"


def tune_afresh(case, start, budget, threads):
    _database(case, start).unlink(missing_ok=True)
    source, begun = model_path(case.model), time.monotonic()
    options = {"db": _database(case, start), "inputs": case.inputs(), "threads": threads}
    report = variform.tune(source, targets=_targets(start), budget=budget, **options)
    seconds = time.monotonic() - begun
    return {
        "seconds": seconds,
        "trials": report.new_trials,
        "trials/s": report.new_trials / seconds,
    }


def race_tuned(case, threads, rounds):
    """For each start: its time before and after tuning, over the best of all the times."""
    source, inputs = model_path(case.model), case.inputs()
    expected = contenders.load_onnxruntime(source, threads)(inputs)
    calls = {}
    for start in STARTS:
        databases = {"before": None, "after": _database(case, start)}
        for stage, database in databases.items():
            if database is None or database.exists():
                module = variform.compile(source, targets=_targets(start), tuning=database)
                run = contenders.load_variform(module, threads)
                if (error := relative_error(run(inputs), expected)) > TOLERANCE:
                    raise WrongAnswer(f"{case.name}, {start}, {stage} tuning: error {error:.2g}")
                calls[start, stage] = partial(run, inputs)
    times = interleave(calls, rounds)
    best = min(times.values(), key=lambda series: median_ratio(series, times["real", "before"]))
    rows = {start: {} for start in STARTS}
    for (start, stage), series in times.items():
        rows[start][f"{stage} ms"] = 1e3 * statistics.median(series)
        rows[start][f"{stage} / best"] = median_ratio(series, best)
    return rows
