"""Profiling and racing whole models. Runs in a worker."""

import math
import statistics
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from variform.compiler.samples import Call
from variform.errors import InputError
from variform.format import Module
from variform.runtime import entropy
from variform.runtime.driver import Array
from variform.runtime.model import Model, load
from variform.runtime.samples import USUAL_SIZES, Shapes, complete_inputs
from variform.tuning.checking import is_close, output_errors
from variform.tuning.harness import Place

_ODD_SIZES = 2, 13
_PROFILES = 3
_APPRAISAL_SECONDS = 1
_FEWEST_TURNS, _MOST_TURNS = 9, 1000


class Sample(NamedTuple):
    """A call that matters. Inputs that aren't given are random."""

    shapes: Shapes
    inputs: Mapping[str, Array]


class Profile(NamedTuple):
    """For each kernel and its index arguments, their share of the time. Samples count equally."""

    variant: str
    call_seconds: float
    shares: Mapping[tuple[str, tuple[int, ...]], float]


def profile(place: Place, module: Module, samples: Sequence[Sample]) -> Profile:
    model = _load(module, place)
    shares: dict[tuple[str, tuple[int, ...]], float] = defaultdict(float)
    call_seconds = 0.0
    for inputs in _inputs(model, samples):
        runs = [model.profile(inputs) for _ in range(_PROFILES)]
        usual = [
            sorted(same, key=lambda t: t.seconds)[_PROFILES // 2]
            for same in zip(*runs, strict=True)
        ]
        total = sum(timing.seconds for timing in usual)
        call_seconds += total
        for timing in usual:
            shares[timing.name, timing.sizes] += timing.seconds / (total or 1) / len(samples)
    # A dynamic kernel has code for remainders that the sizes above may never reach.
    if any(sizes for _, sizes in shares):
        try:
            odd = model.profile(complete_inputs({}, model.inputs, {}, 0, _ODD_SIZES))
        except InputError:
            odd = []
        for timing in odd:
            shares[timing.name, timing.sizes] += 0
    return Profile(model.variant, call_seconds, dict(shares))


def agree(place: Place, changed: Module, original: Module, samples: Sequence[Sample]) -> bool:
    """Whether two builds of a model give the same outputs, but for rounding."""
    models = [_load(changed, place), _load(original, place)]
    for inputs in _inputs(models[0], samples):
        with entropy.frozen():
            ours, theirs = (model.run(inputs).values() for model in models)
        if not all(map(is_close, ours, theirs)):
            return False
    return True


def outputs(place: Place, module: Module, calls: Sequence[Call]) -> list[dict[str, Array]]:
    return list(_outputs(_load(module, place), calls))


def appraise(
    place: Place,
    module: Module,
    original: Module | None,
    samples: Sequence[Sample],
    calls: Sequence[Call],
    expected: Sequence[Call],
) -> tuple[float, list[tuple[str, float]], list[float]]:
    """A build's time over the original's, if it isn't that; the source of each of its commands,
    with that command's share of the time; and its largest error in each call."""
    model, shares = _load(module, place), []
    for inputs in _inputs(model, samples):
        runs = [model.profile(inputs) for _ in range(2 * _PROFILES)]
        best = [min(same, key=lambda t: t.seconds) for same in zip(*runs, strict=True)]
        total = sum(timing.seconds for timing in best) or 1
        shares += [(timing.source, timing.seconds / total / len(samples)) for timing in best]
    if original is None:
        return 1.0, shares, [0.0] * len(calls)
    pairs = zip(_outputs(model, calls), expected, strict=True)
    errors = [max(output_errors(*pair).values(), default=0.0) for pair in pairs]
    model.close()
    ratios = race(place, module, original, samples, _APPRAISAL_SECONDS)
    return statistics.geometric_mean(map(statistics.median, ratios)), shares, errors


def _outputs(model: Model, calls: Sequence[Call]) -> Iterator[dict[str, Array]]:
    for call in calls:
        with entropy.frozen():
            results = model.run(call)
        yield results


def race(
    place: Place, tuned: Module, untuned: Module, samples: Sequence[Sample], seconds: float
) -> list[list[float]]:
    """For each sample, the tuned model's time over the other's, turn by turn."""
    end = time.monotonic() + seconds
    models = [_load(tuned, place), _load(untuned, place)]
    calls = _inputs(models[0], samples)
    ratios: list[list[float]] = [[] for _ in calls]
    while len(ratios[0]) < _FEWEST_TURNS or (time.monotonic() < end and not _is_settled(ratios)):
        order = -1 if len(ratios[0]) % 2 else 1
        for inputs, found in zip(calls, ratios, strict=True):
            ours, theirs = [_time(model, inputs) for model in models[::order]][::order]
            found.append(ours / theirs)
    return ratios


def race_seconds(call_seconds: float) -> float:
    """The least time that a race takes."""
    return 4 * _FEWEST_TURNS * call_seconds


def is_win(ratios: Sequence[Sequence[float]]) -> bool:
    """Clearly more turns are won than lost, and no sample is slower beyond the noise."""
    return _lead(ratios) >= 2 and max(map(statistics.median, ratios)) < 1.005


def _lead(ratios: Sequence[Sequence[float]]) -> float:
    """The turns won less those lost, in standard deviations of a fair coin's."""
    turns = [1 if ratio < 1 else -1 for found in ratios for ratio in found]
    return sum(turns) / math.sqrt(len(turns))


def _is_settled(ratios: Sequence[Sequence[float]]) -> bool:
    return len(ratios[0]) >= _MOST_TURNS or all(abs(_lead([found])) >= 5 for found in ratios)


def _load(module: Module, place: Place) -> Model:
    return load(module, device=place.device, threads=place.threads, verify=False)


def _inputs(model: Model, samples: Sequence[Sample]) -> list[dict[str, Array]]:
    return [complete_inputs(s.inputs, model.inputs, s.shapes, 0, USUAL_SIZES) for s in samples]


def _time(model: Model, inputs: Mapping[str, Array]) -> float:
    model.run(inputs)  # The caches now hold what this model leaves in them.
    start = time.perf_counter()
    model.run(inputs)
    return time.perf_counter() - start
