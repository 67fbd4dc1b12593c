"""`variform.tune`."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

from variform.codegen.backend import Requirement
from variform.compiler import Options, compile_to
from variform.compiler.pipeline import run_phases
from variform.compiler.samples import input_specs, named
from variform.compiler.schedules import ScheduleFiles, Schedules
from variform.compiler.targets import Target, TargetChoice, resolve_targets
from variform.errors import DeviceError, Error
from variform.files import PathLike
from variform.ir.builtin import ModuleOp
from variform.runtime.cpu.threads import thread_count
from variform.runtime.driver import Array
from variform.runtime.samples import Shapes, checked_shapes
from variform.runtime.variants import FORMAT_CATEGORY
from variform.tuning.applying import StoredTuning
from variform.tuning.bench import DeviceInfo, Survey
from variform.tuning.campaign import Campaign
from variform.tuning.database import Database
from variform.tuning.fleet import open_fleet
from variform.tuning.harness import Place
from variform.tuning.precision import PrecisionReport, PrecisionSearch, split_samples
from variform.tuning.search import quiet_optuna
from variform.tuning.session import Session
from variform.tuning.structure import Decision, StructureSearch
from variform.tuning.whole_model import Sample

# A small gain takes many turns to show. The races get the first share of the budget, and up to
# the second if it is left over.
_LEAST_RACE_SHARE, _MOST_RACE_SHARE = 0.04, 0.1
# The most of the budget that structural decisions get.
_STRUCTURE_SHARE = 0.6
# The most that precisions get. Structural decisions then have their share of what is left.
_PRECISION_SHARE = 0.85


@dataclass(frozen=True)
class KernelReport:
    """`ratio` is the best time over the default's. `problem` says why it couldn't be tuned."""

    name: str
    share: float
    trials: int
    ratio: float
    problem: str


@dataclass(frozen=True)
class VariantReport:
    """`ratio` is the tuned model's time over the untuned one's: an estimate until the end."""

    variant: str
    device: str
    ratio: float
    is_kept: bool
    kernels: Sequence[KernelReport]
    structure: Sequence[Decision] = ()


@dataclass(frozen=True)
class Report:
    """`new_trials` leaves out those that the database already had."""

    seconds: float
    new_trials: int
    variants: Sequence[VariantReport]
    precision: PrecisionReport | None = None


def tune(
    model: Any,
    *,
    db: PathLike,
    targets: TargetChoice = None,
    budget: float = 120,
    shapes: Shapes | Sequence[Shapes] = (),
    inputs: Any = None,
    static: bool = False,
    schedule: ScheduleFiles = None,
    precision: str = "f32",
    max_error: float | None = None,
    threads: int | None = None,
    device: str | None = None,
    scheduler: str | None = None,
    progress: Callable[[Report], None] | None = None,
) -> Report:
    """Searches the schedules' choices for `budget` seconds, and stores the outcome in `db`.

    `targets` is by default "host", or all with a Dask `scheduler`. `shapes` gives the sizes that
    matter, one mapping for each kind of call; `static` fixes them, as `compile` does. `inputs`
    replace random ones. `device` picks among several GPUs.

    With `max_error`, it first chooses each layer's precision. `inputs` are then samples, as
    `compile` takes them, and `precision` is the narrowest to try, unless it is "f32".
    """
    start = time.monotonic()
    if not (isinstance(budget, Real) and 0 < budget < math.inf):
        raise Error(f"the budget must be a positive number of seconds, not {budget!r}")
    if max_error is not None and not (isinstance(max_error, Real) and 0 < max_error < math.inf):
        raise Error(f"the largest error must be a positive number, not {max_error!r}")
    if max_error is not None and inputs is None:
        raise Error("an error is measured on samples; give some with --input")
    samples = _samples(shapes)
    if static and len(samples) > 1:
        raise Error("a static model has one set of shapes; tune each set in a run of its own")
    wanted = resolve_targets(
        "host" if targets is None and scheduler is None else targets, precision
    )
    Schedules(schedule)  # A bad file fails before any work is done.
    options = Options(wanted, schedule=schedule, precision=precision)

    searches: dict[str, StructureSearch] = {}
    end = start + budget

    def report(is_final: bool = False) -> Report:
        return _report(session.campaigns, searches, time.monotonic() - start, is_final)

    def show() -> None:
        if progress is not None:
            progress(report())

    places = _places(wanted, device, threads)
    with Database(db, create=True) as database, open_fleet(scheduler, places) as stations:
        assigned = _assign(wanted, stations.values())
        root = compile_to(model, "import", samples[0].shapes if static else None, options)
        session, narrowing = Session(stations, show), None
        if max_error is not None:
            calls, (target, found) = split_samples(inputs, root), assigned[0]
            if static or not samples[0].shapes:
                samples = [Sample({}, calls[0][0])]
            run, alone = partial(session.run_on, found), replace(options, targets=[target])
            search = PrecisionSearch(root, alone, found, calls, samples, database, run, max_error)
            for _ in search.search(start + _PRECISION_SHARE * budget):
                show()
            narrowing = search.report
        elif inputs is not None:
            samples = [each._replace(inputs=_first_call(inputs, root)) for each in samples]
        run_phases(root, ["optimize"], replace(options, tuning=StoredTuning(database)))
        begun = time.monotonic() if narrowing else start
        # A family's targets share one structure, which the best of them decides.
        deciders = {target.variants[0].family: (target, found) for target, found in assigned[::-1]}
        for target, found in deciders.values():
            run, alone = partial(session.run_on, found), replace(options, targets=[target])
            searches[target.name] = StructureSearch(root, alone, found, samples, database, run)
            for _ in searches[target.name].search(begun + _STRUCTURE_SHARE * (end - begun)):
                show()
        for target, found in assigned:
            run = partial(session.run_on, found)
            session.campaigns.append(
                Campaign(root.clone(), target, options, found, samples, database, run)
            )
            show()
        with quiet_optuna():
            session.search(end - _LEAST_RACE_SHARE * budget)
        for position, campaign in enumerate(session.campaigns, 1):
            for study in campaign.studies:
                session.rerun(study)
            later = sum(each.closing_seconds for each in session.campaigns[position:])
            campaign.conclude(end - later, _MOST_RACE_SHARE * budget / len(assigned))
        return replace(report(is_final=True), precision=narrowing)


def _samples(shapes: Shapes | Sequence[Shapes]) -> list[Sample]:
    sets = (list(shapes) or [{}]) if isinstance(shapes, Sequence) else [shapes]
    return [Sample(checked_shapes(each, Error), {}) for each in sets]


def _first_call(inputs: Any, root: ModuleOp) -> dict[str, Array]:
    return named(inputs[0] if isinstance(inputs, list) and inputs else inputs, input_specs(root))


def _places(targets: Sequence[Target], device: str | None, threads: int | None) -> list[Place]:
    names = {variant.family: variant.family for target in targets for variant in target.variants}
    if device is not None:
        family = device.partition(":")[0]
        if family not in names:
            raise DeviceError(f"none of the targets is for the device {device!r}")
        names[family] = device
    return [Place(name, threads and thread_count(threads)) for name in names.values()]


def _assign(
    targets: Sequence[Target], surveys: Iterable[Survey]
) -> list[tuple[Target, DeviceInfo]]:
    """One model of device for each target: one that would pick it at load, and the most common."""
    devices = [device for survey in surveys for device in survey.devices]
    counts = Counter(device.model for device in devices)
    assigned = []
    for position, target in enumerate(targets):
        if able := [device for device in devices if _runs(device, target)]:
            better = targets[:position]
            ranks = {d.model: (sum(_runs(d, t) for t in better), -counts[d.model]) for d in able}
            assigned.append((target, min(able, key=lambda device: ranks[device.model])))
    missing = ", ".join(t.name for t in targets if all(t is not other for other, _ in assigned))
    if not assigned:
        raise DeviceError(f"no device here can run {missing}, so it can't be timed")
    if missing:
        warnings.warn(f"no device here can run {missing}; tuning the rest", stacklevel=1)
    return assigned


def _runs(device: DeviceInfo, target: Target) -> bool:
    return any(
        device.meets([Requirement(FORMAT_CATEGORY, variant.format), *variant.requirements])
        for variant in target.variants
    )


def _report(
    campaigns: Sequence[Campaign],
    searches: Mapping[str, StructureSearch],
    seconds: float,
    is_final: bool,
) -> Report:
    variants = []
    for campaign in campaigns:
        kernels = []
        for study in sorted(campaign.studies, key=lambda study: -study.share):
            ratio = (study.winner and study.winner.ratio) or 1.0 if is_final else study.ratio
            kernels.append(
                KernelReport(study.name, study.share, study.trial_count, ratio, study.problem)
            )
        search = searches.get(campaign.target)
        decisions = search.decisions if search else []
        ratio = campaign.ratio if is_final else campaign.expected_ratio
        if decisions:
            of_kernels = ratio if campaign.is_kept or not is_final else 1
            ratio = of_kernels * math.prod(decision.ratio for decision in decisions)
        is_kept, device = campaign.is_kept or bool(decisions), campaign.device.model
        variants.append(VariantReport(campaign.variant, device, ratio, is_kept, kernels, decisions))
    new_trials = sum(study.new_trials for campaign in campaigns for study in campaign.studies)
    new_trials += sum(search.new_trials for search in searches.values())
    return Report(seconds, new_trials, variants)
