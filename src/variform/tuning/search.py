"""Which choices to try next for one kernel."""

import math
import random
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import optuna
from optuna.distributions import IntDistribution
from optuna.trial import TrialState

from variform.transforms.schedule.choices import Choices
from variform.tuning.database import Trial, choices_text
from variform.tuning.space import Space

# Optuna's model needs some trials to learn from. Steps from the best points supply them, and
# find the narrow optima that it would miss.
_STEPS_FIRST = 12
_MODEL_SHARE = 0.3
_PARENTS = 3
# What a candidate that failed counts as: this many times the default's time.
_FAILURE_RATIO = 8.0
_ATTEMPTS = 300


class Search:
    """Starts from `suggested`. `trials` holds every finished trial, by its choices."""

    def __init__(self, space: Space, suggested: Choices, seed: int) -> None:
        self.trials: dict[str, Trial] = {}
        self._space, self._suggested = space, suggested
        self._random = random.Random(seed)
        self._asked: set[str] = set()
        self._untold: list[Trial] = []
        self._binaries: dict[str | None, Trial] = {}
        self._default = space.nearest(suggested)
        self._seed = seed
        self._study: optuna.Study | None = None

    def best(self) -> list[Trial]:
        """For each binary that was timed, fastest first, the choices nearest to the default."""
        return sorted(self._binaries.values(), key=lambda trial: trial.ratio or 0)

    def tell(self, trial: Trial) -> None:
        key = choices_text(trial.choices)
        if key not in self.trials:
            self.trials[key] = trial
            self._untold.append(trial)
            same = [each for each in self.trials.values() if each.code == trial.code]
            if timed := next((each for each in same if each.outcome == "timed"), None):
                plainest = min((each.choices for each in same), key=self._departures)
                self._binaries[trial.code] = timed._replace(choices=plainest)

    def ask(self, count: int, hints: Iterable[Choices]) -> list[Choices]:
        """New points, beginning with those nearest to `hints`. None, when the space is spent."""
        points: list[Choices] = []
        for point in self._proposals([{}, *hints]):
            key = choices_text(point)
            if key not in self.trials and key not in self._asked:
                self._asked.add(key)
                points.append(point)
            if len(points) == count:
                break
        return points

    def release(self, points: Iterable[Choices]) -> None:
        """Lets points that were never tried come up again."""
        self._asked -= set(map(choices_text, points))

    def _departures(self, point: Choices) -> int:
        return sum(self._default.get(name) != value for name, value in point.items())

    def _proposals(self, hints: Iterable[Choices]) -> Iterator[Choices]:
        for hint in hints:
            yield self._space.nearest({**self._suggested, **hint})
        parents = [trial.choices for trial in self.best()[:_PARENTS]] or [{}]
        for attempt in range(_ATTEMPTS):
            is_trained = len(self.trials) >= _STEPS_FIRST
            if attempt > _ATTEMPTS // 3:
                yield self._space.point(lambda choice: self._random.choice(choice.options))
            elif is_trained and attempt < _STEPS_FIRST and self._random.random() < _MODEL_SHARE:
                yield self._from_model()
            else:
                yield self._step(parents[int(len(parents) * self._random.random() ** 2)])

    def _step(self, parent: Choices) -> Choices:
        """Moves one to three choices, mostly to options that are near."""
        point = self._space.nearest({**self._suggested, **parent})
        movable = [choice for choice in self._space.counting(point) if len(choice.options) > 1]
        count = min(len(movable), self._random.choice((1, 1, 2, 2, 3)))
        for choice in self._random.sample(movable, count):
            here = choice.options.index(point[choice.name])
            reach = max(1, len(choice.options) / 6)
            odds = [math.exp(-abs(at - here) / reach) for at in range(len(choice.options))]
            odds[here] = 0
            (point[choice.name],) = self._random.choices(choice.options, odds)
        return self._space.nearest({**self._suggested, **point})

    def _from_model(self) -> Choices:
        study = self._trained_study()
        asked = study.ask()
        point = self._space.point(
            lambda c: c.options[asked.suggest_int(c.path, 0, len(c.options) - 1)]
        )
        # Its result comes back like that of any other trial, from whichever tuner ran it.
        study.tell(asked, state=TrialState.FAIL)
        return point

    def _trained_study(self) -> optuna.Study:
        if self._study is None:
            sampler = optuna.samplers.TPESampler(
                seed=self._seed, n_startup_trials=0, multivariate=True
            )
            self._study = optuna.create_study(sampler=sampler)
        while self._untold:
            trial = self._untold.pop()
            point = self._space.nearest(trial.choices)
            counting = self._space.counting(point)
            finished = optuna.trial.create_trial(
                params={c.path: c.options.index(point[c.name]) for c in counting},
                distributions={c.path: IntDistribution(0, len(c.options) - 1) for c in counting},
                value=self._binaries.get(trial.code, trial).ratio or _FAILURE_RATIO,
            )
            self._study.add_trial(finished)
        return self._study


@contextmanager
def quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)
