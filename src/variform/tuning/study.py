"""The tuning of one kernel for one variant, on one model of device."""

import json
from collections.abc import Iterable, Sequence

from variform.compiler.cache import compiler_fingerprint
from variform.compiler.schedules import Blueprint
from variform.transforms.schedule.choices import Choices
from variform.tuning.bench import Batch, DeviceInfo
from variform.tuning.database import Database, Key, Setting, Trial
from variform.tuning.harness import Subject
from variform.tuning.search import Search
from variform.tuning.space import Space

# A smaller gain than this is within the noise.
WORTHWHILE = 0.98
TRIAL_SECONDS, RERUN_SECONDS = 0.03, 0.06
FINALISTS = 3
# A candidate this much slower than the best gets no second look.
_HOPELESS = 1.08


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
        self._subject, self._database = subject, database
        key = Key(blueprint.kernel_digest, blueprint.target, blueprint.script_digest, device.model)
        sizes = sorted(workload.sizes for workload in subject.workloads if workload.share)
        self.setting = Setting(key, compiler_fingerprint(), json.dumps(sizes))
        space = Space(blueprint.script)
        self._search = Search(space, blueprint.suggested, seed=int(key.kernel[:7], 16))
        self._earlier = [verdict.choices for verdict in database.verdicts(key.kernel, key.target)]
        self._default = blueprint.job({})
        self.is_open = not space.is_fixed
        self.problem = ""
        self.spent_seconds = self.compile_seconds = 0.0
        self.new_trials = 0
        self.winner: Trial | None = None
        self._catch_up()

    @property
    def trial_count(self) -> int:
        return len(self._search.trials)

    @property
    def ratio(self) -> float:
        """The best time so far over the default's."""
        return min([1.0, *(trial.ratio or 1.0 for trial in self.finalists())])

    def finalists(self) -> list[Trial]:
        best = [] if self.problem else self._search.best()[:FINALISTS]
        return [trial for trial in best if (trial.ratio or 1) < WORTHWHILE]

    def next_batch(self, count: int, hints: Iterable[Choices]) -> Batch:
        self._catch_up()
        points = self._search.ask(count, [*self._earlier, *hints])
        known = {trial.code for trial in self._search.trials.values() if trial.code}
        return self._batch(points, known, _HOPELESS * self.ratio, TRIAL_SECONDS)

    def rerun(self) -> Batch:
        """The best trials again: each is the luckiest of many, so its first time flatters it."""
        return self._batch([trial.choices for trial in self.finalists()], set(), 1.0, RERUN_SECONDS)

    def record(self, trial: Trial) -> None:
        self._database.add_trial(self.setting, trial)
        self._search.tell(trial)
        self.new_trials += 1

    def release(self, batch: Batch) -> None:
        self._search.release(choices for choices, _ in batch.candidates)

    def _batch(
        self, points: Sequence[Choices], known: set[str], hopeless: float, seconds: float
    ) -> Batch:
        candidates = [(point, self.blueprint.job(point)) for point in points]
        return Batch(
            self.device.place, self._subject, self._default, candidates, known, hopeless, seconds
        )

    def _catch_up(self) -> None:
        """Learns of the trials of earlier runs, and of other tuners."""
        for trial in self._database.trials(self.setting):
            self._search.tell(trial)
