"""Racing a model's structural decisions, one change at a time, before its kernels are tuned."""

import json
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from variform.compiler import Options, compile_ir
from variform.compiler.cache import compiler_fingerprint
from variform.compiler.pipeline import run_phases
from variform.compiler.schedules import Schedules, digest
from variform.compiler.structure import structure_script
from variform.errors import DeviceError, Error
from variform.format import Module
from variform.ir.builtin import ModuleOp
from variform.ir.printer import print_op
from variform.transforms.graph.decisions import decided, ways_of
from variform.transforms.graph.precisions import is_precision
from variform.transforms.schedule.choices import Choices
from variform.tuning import whole_model
from variform.tuning.applying import Chosen, structure_key, structure_verdicts, ways_in
from variform.tuning.bench import DeviceInfo
from variform.tuning.campaign import Run
from variform.tuning.database import Database, Setting, Trial, Verdict
from variform.tuning.space import Space
from variform.tuning.whole_model import Sample

# A smaller gain isn't worth a change, however clearly the race shows it.
_WORTHWHILE = 0.995
_RACE_SECONDS = 3


@dataclass(frozen=True)
class Decision:
    """A way that tuning chose, and the model's time with it over its time without."""

    label: str
    way: str
    ratio: float


@dataclass
class _Form:
    """The model, built one way. `ways` has every decision that it met."""

    root: ModuleOp
    ways: Choices
    options: Options
    _module: Module | None = None

    @property
    def module(self) -> Module:
        if self._module is None:
            targets, schedule = self.options.targets, self.options.schedule
            self._module = compile_ir(self.root, targets, after="dispatch", schedule=schedule)
        return self._module


class StructureSearch:
    """Starts from what the database holds, and stores each change that wins as it is found.

    `root` is the optimized model, and `options` name one target.
    """

    def __init__(
        self,
        root: ModuleOp,
        options: Options,
        device: DeviceInfo,
        samples: Sequence[Sample],
        database: Database,
        run: Run,
    ) -> None:
        self.new_trials = 0
        self._root, self._options, self._device = root, options, device
        self._samples, self._database, self._run = samples, database, run
        self._verdicts = structure_verdicts(database)
        default = self._form({})
        self._best = self._form(ways_in(self._verdicts)) if self._verdicts else default
        # A race measures the whole model, so its result holds for these calls of this model alone.
        given = list(map(print_op, Schedules(options.schedule).model_scripts))
        calls = [sorted(sample.shapes.items()) for sample in samples]
        self._sizes = digest(json.dumps([sorted(default.ways), given, calls]))

    @property
    def decisions(self) -> list[Decision]:
        return [
            Decision(label, ways_of(label)[way], verdict.ratio)
            for label, way in self._best.ways.items()
            if (verdict := self._verdicts.get(label)) and verdict.choices[label] == way
        ]

    def search(self, end: float) -> Iterator[None]:
        """Yields after each trial. Starts none that is likely to run past `end`."""
        last_seconds = 0.0
        while time.monotonic() + last_seconds < end and (change := next(self._untried(), None)):
            start = time.monotonic()
            label, way = change
            # The present way has then had its turn too, even if it loses.
            self._record(label, Trial({label: self._best.ways[label]}, "timed", ratio=1.0))
            self._record(label, self._try(label, way, min(_RACE_SECONDS, end - start)))
            self.new_trials += 1
            last_seconds = time.monotonic() - start
            yield

    def _untried(self) -> Iterator[tuple[str, int]]:
        ways = self._best.ways
        for choice in Space(structure_script(ways)).counting(ways):
            tried = [t.choices.get(choice.name) for t in self._trials(choice.name)]
            for way in reversed(choice.options):
                if way != ways[choice.name] and way not in tried:
                    yield choice.name, way

    def _try(self, label: str, way: int, seconds: float) -> Trial:
        choices, place = {label: way}, self._device.place
        try:
            rival = self._form({**ways_in(self._verdicts), **choices})
            if rival.ways == self._best.ways:
                return Trial(choices, "inapplicable", detail="the user's script decides this")
            modules = rival.module, self._best.module
        except Error as error:
            return Trial(choices, "inapplicable", detail=str(error))
        try:
            if not self._run(whole_model.agree, place, *modules, self._samples):
                return Trial(choices, "wrong", detail="the model's outputs change")
            ratios = self._run(whole_model.race, place, *modules, self._samples, seconds)
        except DeviceError:
            raise
        except Error as error:
            return Trial(choices, "crashed", detail=str(error))
        ratio = statistics.geometric_mean(map(statistics.median, ratios))
        if ratio < _WORTHWHILE and whole_model.is_win(ratios):
            earlier = self._verdicts.get(label)
            gain, key = ratio * (earlier.ratio if earlier else 1), self._setting(label).key
            verdict = Verdict(key, compiler_fingerprint(), choices, None, gain, time.time())
            self._database.add_verdicts([verdict])
            self._best, self._verdicts[label] = rival, verdict
        return Trial(choices, "timed", ratio=ratio)

    def _form(self, ways: Choices) -> _Form:
        root = self._root.clone()
        run_phases(root, ["dispatch"], replace(self._options, tuning=Chosen(ways)))
        met = {label: way for label, way in decided(root).items() if not is_precision(label)}
        return _Form(root, met, self._options)

    def _setting(self, label: str) -> Setting:
        key = structure_key(label, self._device.model)
        return Setting(key, compiler_fingerprint(), self._sizes)

    def _trials(self, label: str) -> list[Trial]:
        return self._database.trials(self._setting(label))

    def _record(self, label: str, trial: Trial) -> None:
        self._database.add_trial(self._setting(label), trial)
