"""Choosing each layer's precision, by measured time and measured error.

Builds in one precision give each layer's times, and a switchboard gives its errors. Times add up,
and so, roughly, do squared errors. That suggests mixed builds, which are then measured whole.
"""

import re
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from variform.compiler import Options, compile_ir
from variform.compiler.cache import compiler_fingerprint
from variform.compiler.observing import ObserveSamples
from variform.compiler.samples import Call, calls_in, halved, input_specs
from variform.compiler.structure import structure_script
from variform.errors import Error
from variform.format import Module
from variform.ir.builtin import ModuleOp
from variform.ir.locations import NameLocation
from variform.transforms.canonicalize import Canonicalize
from variform.transforms.graph.fixed_scales import FixedScales
from variform.transforms.graph.layers import labelled_ops, layers_in
from variform.transforms.graph.precisions import FIXED, PRECISIONS, plan_of, precisions_in
from variform.transforms.schedule.choices import Choices
from variform.tuning import switchboard, whole_model
from variform.tuning.applying import Chosen, StoredTuning, precision_key
from variform.tuning.bench import DeviceInfo
from variform.tuning.campaign import Run
from variform.tuning.database import Database, Verdict
from variform.tuning.space import Space
from variform.tuning.switchboard import Option
from variform.tuning.whole_model import Sample

# In the order in which they are tried, for each limit that `--precision` may set.
_TRIED = {"bf16": ("bf16",), "int8": ("int8", FIXED, "bf16")}
_ALL_TRIED = (*_TRIED["int8"], "int4")
# A layer's time must fall to this share before a narrower precision counts as faster.
_FASTER = 0.95
# Mixed builds aim at this share of the bound. One within it and over the second is the last.
_AIM, _NEAR = 0.95, 0.88
_MOST_MIXED = 6
# Of the time that is left, for running the switchboard.
_SWITCHBOARD_SHARE = 0.3
_LABEL = re.compile(r"any\.precision\.\w+")


@dataclass(frozen=True)
class Build:
    """`ratio` is its time over f32's. `error` is the largest on a sample that was held out, and
    `fitted_error` on one of the others."""

    name: str
    ratio: float
    error: float
    fitted_error: float
    is_chosen: bool = False


@dataclass(frozen=True)
class LayerReport:
    """`share` is of f32's time. `error` is the model's with only this layer in 8 bits, if known."""

    label: str
    source: str
    precision: str
    share: float
    error: float | None


@dataclass(frozen=True)
class PrecisionReport:
    max_error: float
    samples: int
    held_out: int
    builds: Sequence[Build]
    layers: Sequence[LayerReport]


@dataclass(frozen=True)
class _Measured:
    """`times` are the layers' parts of `build.ratio`."""

    build: Build
    plan: Choices
    times: Mapping[str, float]

    @property
    def error(self) -> float:
        return max(self.build.error, self.build.fitted_error)


def split_samples(samples: object, root: ModuleOp) -> tuple[list[Call], list[Call]]:
    """Those that fix scales and weigh layers, and those that are held out."""
    calls = calls_in(samples, specs := input_specs(root))
    calls = halved(calls[0], specs) if len(calls) == 1 else calls
    if len(calls) == 1:
        warnings.warn("there is one sample, so none is held out; give more", stacklevel=1)
    return calls[::2], calls[1::2]


class PrecisionSearch:
    """`root` is the imported model, `options` name one target, and `timed` are the calls timed."""

    def __init__(
        self,
        root: ModuleOp,
        options: Options,
        device: DeviceInfo,
        calls: tuple[Sequence[Call], Sequence[Call]],
        timed: Sequence[Sample],
        database: Database,
        run: Run,
        max_error: float,
    ) -> None:
        self._root, self._device, self._timed = root.clone(), device, timed
        self._database, self._run, self._bound = database, run, max_error
        self._fitted, self._held_out = calls
        self._tried = _TRIED.get(options.precision, _ALL_TRIED)
        self._options = replace(options, precision="f16" if options.precision == "f16" else "f32")
        self._measured: dict[str, _Measured] = {}
        self._squares: dict[Option, float] = {}
        self._sources: dict[str, str] = {}
        self._last_seconds = 0.0
        Canonicalize().run(self._root)
        for label, op in list(labelled_ops(self._root)):
            self._sources.setdefault(label, str(op.location))
            op.location = NameLocation(label)  # A profile then names the layers.
        self._space = Space(structure_script(self._sources))
        self._wide = self._build({})
        if _narrow(self._wide[1]):
            raise Error("the schedule already selects precisions, so there are none to choose")
        self._calls = [*self._fitted, *self._held_out]
        self._expected = run(whole_model.outputs, device.place, self._wide[0], self._calls)

    def search(self, end: float) -> Iterator[None]:
        """Yields after each build. Starts none that is likely to run past `end`, but the first."""
        self._measure("f32", {})
        for name, precisions in self._candidates(end) if self._sources else ():
            if self._is_late(end):
                break
            start = time.monotonic()
            self._measure(name, precisions)
            self._last_seconds = time.monotonic() - start
            yield
        best, key = self._best, precision_key(self._sources, self._device.model)
        verdict = Verdict(
            key, compiler_fingerprint(), best.plan, None, best.build.ratio, time.time()
        )
        self._database.add_verdicts([verdict])

    @property
    def report(self) -> PrecisionReport:
        best, wide = self._best, self._measured["f32"]
        chosen, layers = precisions_in(best.plan), []
        for label, source in self._sources.items():
            squares = (self._squares.get((label, way)) for way in (FIXED, "int8"))
            error = next((each**0.5 for each in squares if each is not None), None)
            share = wide.times.get(label, 0.0)
            layers.append(LayerReport(label, source, chosen.get(label, "f32"), share, error))
        builds = [replace(m.build, is_chosen=m is best) for m in self._measured.values()]
        return PrecisionReport(self._bound, len(self._calls), len(self._held_out), builds, layers)

    @property
    def _best(self) -> _Measured:
        within = (each for each in self._measured.values() if each.error <= self._bound)
        return min(within, key=lambda each: each.build.ratio)

    def _is_late(self, end: float) -> bool:
        is_late = self._last_seconds > 0 and time.monotonic() + self._last_seconds / 2 > end
        if is_late:
            warnings.warn("the budget ended the search for precisions early", stacklevel=1)
        return is_late

    def _candidates(self, end: float) -> Iterator[tuple[str, Mapping[str, str]]]:
        for precision in self._tried:
            if self._is_worth_trying(precision):
                yield precision, dict.fromkeys(self._sources, precision)
        times = self._gains()
        fastest = _choose(times, dict.fromkeys(times, 0.0), 0.0)
        if 1 + sum(times[option] for option in fastest.items()) > _FASTER * self._best.build.ratio:
            return
        if self._is_late(end):
            return
        self._weigh(list(times), end)
        # This is only a start. Each build corrects it.
        allowance = (_AIM * self._bound) ** 2
        for number in range(1, _MOST_MIXED + 1):
            choice = _choose(times, self._squares, allowance)
            if not choice or any(_narrow(m.plan) == choice for m in self._measured.values()):
                return
            yield (name := f"mixed {number}"), choice
            error = self._measured[name].error
            if _NEAR * self._bound < error <= self._bound:
                return
            spent = sum(self._squares[option] for option in choice.items())
            allowance = spent * max(_AIM * self._bound / max(error, 1e-12), 0.3) ** 2

    def _is_worth_trying(self, precision: str) -> bool:
        if precision == FIXED:
            build = partial(compile_ir, targets="host")
            ObserveSamples(self._fitted, "int8", build).run(self._root)
            return any(map(FixedScales(self._root).has, layers_in(self._root)))
        return precision != "int4" or self._measured["int8"].error < self._bound

    def _gains(self) -> dict[Option, float]:
        """What each layer adds to the time in each precision that makes it faster."""
        wide, gains = self._measured["f32"].times, {}
        for each in self._measured.values():
            for label, precision in _narrow(each.plan).items():
                own = each.times.get(label, 0.0)
                is_own_build = precision == each.build.name
                if is_own_build and own < _FASTER * wide.get(label, 0.0):
                    gains[label, precision] = own - wide[label]
        for (label, precision), gain in list(gains.items()):
            in_bytes = wide[label] + gains.get((label, "int8"), 0.0)
            if precision == "int4" and wide[label] + gain > _FASTER * in_bytes:
                del gains[label, precision]
        return gains

    def _weigh(self, options: Sequence[Option], end: float) -> None:
        """A layer's error in bf16 is taken to be in proportion to its error in bytes."""
        switched = [option for option in options if option[1] != "bf16"]
        if switched:
            switchboard.add_switch(root := self._root.clone(), switched)
            module = compile_ir(root, self._options.targets)
            seconds = _SWITCHBOARD_SHARE * (end - time.monotonic())
            arguments = self._device.place, module, len(switched), self._fitted, seconds
            found = self._run(switchboard.squared_errors, *arguments)
            self._squares = dict(zip(switched, found, strict=True))
        labels = [label for label, precision in options if precision == "bf16"]
        weights = {k: self._squares.get((k, "int8"), self._squares.get((k, FIXED))) for k in labels}
        known = [each for each in weights.values() if each and each < float("inf")] or [1.0]
        usual = sum(known) / len(known)
        for label, weight in weights.items():
            share = min((weight or usual) / usual / len(labels), 1.0)
            self._squares[label, "bf16"] = share * self._measured["bf16"].error ** 2

    def _measure(self, name: str, precisions: Mapping[str, str]) -> None:
        module, plan = self._build(precisions) if precisions else self._wide
        count = len(self._fitted)
        arguments = self._device.place, module, self._wide[0] if precisions else None
        ratio, profile, errors = self._run(
            whole_model.appraise, *arguments, self._timed, self._calls, self._expected
        )
        build = Build(name, ratio, max(errors[count:] or errors), max(errors[:count]))
        self._measured[name] = _Measured(build, plan, _by_layer(profile, ratio))

    def _build(self, precisions: Mapping[str, str]) -> tuple[Module, Choices]:
        ways = self._space.nearest({k: PRECISIONS.index(way) for k, way in precisions.items()})
        tuning = Chosen(StoredTuning(self._database).structure(), precisions=ways)
        root, options = self._root.clone(), self._options
        module = compile_ir(
            root,
            options.targets,
            schedule=options.schedule,
            tuning=tuning,
            precision=options.precision,
        )
        return module, plan_of(root)


def _narrow(plan: Choices) -> dict[str, str]:
    return {label: way for label, way in precisions_in(plan).items() if way != "f32"}


def _by_layer(profile: Sequence[tuple[str, float]], total: float) -> dict[str, float]:
    """A kernel that no layer is part of counts for the next one, whose input it makes."""
    shares: dict[str, float] = {}
    label = None
    for source, share in reversed(profile):
        label = found[0] if (found := _LABEL.search(source)) else label
        if label:
            shares[label] = shares.get(label, 0.0) + share * total
    return shares


def _choose(
    times: Mapping[Option, float], squares: Mapping[Option, float], allowance: float
) -> dict[str, str]:
    """Takes the step that gains most for its squared error, while the errors' sum allows one."""
    chosen: dict[str, str] = {}
    while True:
        steps = []
        for option in times.keys() & squares.keys():
            present = option[0], chosen.get(option[0], "f32")
            gain = times.get(present, 0.0) - times[option]
            cost = squares[option] - squares.get(present, 0.0)
            if gain > 0 and cost <= allowance:
                steps.append((cost / gain, option, cost))
        if not steps:
            return chosen
        _, (label, precision), cost = min(steps)
        chosen[label], allowance = precision, allowance - cost
