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
from variform.tuning.database import Database, Key, Setting, Trial, choices_text
from variform.tuning.harness import Subject
from variform.tuning.search import Search
from variform.tuning.space import Space

# A smaller gain than this is within the noise.
_WORTHWHILE = 0.98
_TRIAL_SECONDS, _RERUN_SECONDS = 0.04, 0.05
_FINALISTS = 3
# A batch takes about this long, and has at most so many candidates for each core.
_BATCH_SECONDS, _MOST_PER_CORE = 1.2, 4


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
        self._per_core = 2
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
        return count and compiles * self._compile_seconds + 2 * _RERUN_SECONDS * count

    def finalists(self) -> list[Trial]:
        best = [] if self.problem else self._search.best()[:_FINALISTS]
        return [trial for trial in best if (trial.ratio or 1) < _WORTHWHILE]

    def next_batch(self, cores: int, hints: Iterable[Choices]) -> Batch | None:
        """Candidates race the best so far, whose time varies more like theirs."""
        self._catch_up()
        points = self._search.ask(cores * self._per_core, [*self._earlier, *hints])
        if not points:
            return None
        known = {trial.code for trial in self._search.trials.values() if trial.code}
        batch = self._batch(self._searched, points, known, _TRIAL_SECONDS)
        if best := self.finalists():
            rival = self._searched.blueprint.job(best[0].choices)
            return batch._replace(rival=rival, rival_ratio=self.ratio)
        return batch

    def rehearsal(self) -> Batch | None:
        """A batch of the default alone, if `closing_seconds` needs its compile time."""
        if self._compile_seconds or not self.finalists():
            return None
        return self._batch(self._shipped, [], set(), 0)

    def rerun(self) -> Batch:
        """The finalists, as they would ship, against the default."""
        points = [trial.choices for trial in self.finalists()]
        return self._batch(self._shipped, points, set(), _RERUN_SECONDS)

    def name_winner(self, reruns: Iterable[Trial]) -> None:
        """Of the finalists that beat the default again, the best over both measurements."""
        before = {choices_text(trial.choices): trial.ratio or 1 for trial in self.finalists()}
        self.winner = min(
            (trial for trial in reruns if (trial.ratio or 1) < _WORTHWHILE),
            key=lambda trial: (trial.ratio or 1) * before[choices_text(trial.choices)],
            default=None,
        )

    def record(self, trial: Trial) -> None:
        self._database.add_trial(self.setting, trial)
        self._search.tell(trial)
        self.new_trials += 1

    def finish(self, batch: Batch, seconds: float, compile_seconds: float) -> None:
        self._search.release(choices for choices, _ in batch.candidates)
        self.spent_seconds += seconds
        if batch.subject is self._shipped.subject:
            self._compile_seconds = compile_seconds
        if batch.candidates:
            fitting = round(self._per_core * _BATCH_SECONDS / max(seconds, 1e-3))
            self._per_core = min(max(fitting, 1), _MOST_PER_CORE)

    def _batch(self, form: _Form, points: list[Choices], known: set[str], seconds: float) -> Batch:
        default, candidates = form.blueprint.job({}), [(p, form.blueprint.job(p)) for p in points]
        return Batch(
            self.device.place, form.subject, default, candidates, known, default, 1, seconds
        )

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
