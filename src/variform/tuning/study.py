"""The tuning of one kernel for one variant, on one model of device."""

import json
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from variform.compiler.cache import compiler_fingerprint
from variform.compiler.jobs import Job, parse_function
from variform.compiler.schedules import Blueprint
from variform.dialects import arith
from variform.ir.builder import Builder
from variform.ir.types import INDEX
from variform.transforms.schedule.choices import Choices
from variform.tuning.bench import Batch, DeviceInfo
from variform.tuning.database import Database, Key, Setting, Trial
from variform.tuning.harness import Subject
from variform.tuning.search import Search
from variform.tuning.space import Space

# A smaller gain than this is within the noise.
WORTHWHILE = 0.98
_TRIAL_SECONDS, _RERUN_SECONDS = 0.03, 0.06
_FINALISTS = 3
# A candidate this much slower than the best gets no second look.
_HOPELESS = 1.08


class _Form(NamedTuple):
    """A kernel as it is compiled and as it is run."""

    blueprint: Blueprint
    subject: Subject


class Study:
    """`share` is the kernel's part of the untuned model's time."""

    def __init__(
        self,
        name: str,
        share: float,
        blueprint: Blueprint,
        subject: Subject,
        device: DeviceInfo,
        database: Database,
    ) -> None:
        self.name, self.share, self.blueprint, self.device = name, share, blueprint, device
        self._database = database
        self._shipped = _Form(blueprint, subject)
        self._searched = _for_search(self._shipped)
        key = Key(blueprint.kernel_digest, blueprint.target, blueprint.script_digest, device.model)
        sizes = sorted(workload.sizes for workload in subject.workloads if workload.share)
        self.setting = Setting(key, compiler_fingerprint(), json.dumps(sizes))
        space = Space(blueprint.script)
        self._search = Search(space, blueprint.suggested, seed=int(key.kernel[:7], 16))
        self._earlier = [verdict.choices for verdict in database.verdicts(key.kernel, key.target)]
        self.is_open = not space.is_fixed
        self.problem = ""
        self.spent_seconds = 0.0
        self.new_trials = 0
        self.winner: Trial | None = None
        self._compile_seconds = 0.0
        self._catch_up()

    @property
    def trial_count(self) -> int:
        return len(self._search.trials)

    @property
    def ratio(self) -> float:
        """The best time so far over the default's."""
        return min([1.0, *(trial.ratio or 1.0 for trial in self.finalists())])

    @property
    def closing_seconds(self) -> float:
        """About how long it takes to rerun the finalists, and to build the winner."""
        count = len(self.finalists())
        is_compiled = self._searched is self._shipped and self.spent_seconds
        compiles = 1 if is_compiled else 1 + count / 2
        return count and compiles * self._compile_seconds + 1.5 * _RERUN_SECONDS * count

    def finalists(self) -> list[Trial]:
        best = [] if self.problem else self._search.best()[:_FINALISTS]
        return [trial for trial in best if (trial.ratio or 1) < WORTHWHILE]

    def next_batch(self, count: int, hints: Iterable[Choices]) -> Batch | None:
        self._catch_up()
        points = self._search.ask(count, [*self._earlier, *hints])
        known = {trial.code for trial in self._search.trials.values() if trial.code}
        hopeless = _HOPELESS * self.ratio
        return (
            self._batch(self._searched, points, known, hopeless, _TRIAL_SECONDS) if points else None
        )

    def rehearsal(self) -> Batch | None:
        """A batch of the default alone, if `closing_seconds` needs its compile time."""
        if self._compile_seconds or not self.finalists():
            return None
        return self._batch(self._shipped, [], set(), 0, 0)

    def rerun(self) -> Batch:
        """The best trials again: each is the luckiest of many, so its first time flatters it."""
        points = [trial.choices for trial in self.finalists()]
        return self._batch(self._shipped, points, set(), 1.0, _RERUN_SECONDS)

    def record(self, trial: Trial) -> None:
        self._database.add_trial(self.setting, trial)
        self._search.tell(trial)
        self.new_trials += 1

    def finish(self, batch: Batch, seconds: float, compile_seconds: float) -> None:
        self._search.release(choices for choices, _ in batch.candidates)
        self.spent_seconds += seconds
        if batch.subject is self._shipped.subject:
            self._compile_seconds = compile_seconds

    def _batch(
        self, form: _Form, points: list[Choices], known: set[str], hopeless: float, seconds: float
    ) -> Batch:
        default, candidates = form.blueprint.job({}), [(p, form.blueprint.job(p)) for p in points]
        return Batch(self.device.place, form.subject, default, candidates, known, hopeless, seconds)

    def _catch_up(self) -> None:
        """Learns of the trials of earlier runs, and of other tuners."""
        for trial in self._database.trials(self.setting):
            self._search.tell(trial)


def _for_search(form: _Form) -> _Form:
    """A dynamic kernel that is timed at one size, with that size built in.

    It then has no code for other remainders, and compiles several times as fast.
    """
    timed, *others = [workload for workload in form.subject.workloads if workload.share]
    if others or not timed.sizes:
        return form
    kernel = parse_function(form.blueprint.text)
    builder = Builder(kernel.entry, anchor=kernel.entry.first)
    for argument, size in zip(kernel.entry.arguments, timed.sizes, strict=False):
        argument.replace_uses(builder.emit(arith.constant(size, INDEX)))
    text = Job.of(form.blueprint.variant, kernel).kernel
    return _Form(
        replace(form.blueprint, text=text), form.subject._replace(kernel=text, workloads=(timed,))
    )
