"""The tuning of a model for one target: its profile, its kernels' studies, and the final race."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from variform.compiler import Options, compile_ir
from variform.compiler.codegen import kernels_of
from variform.compiler.pipeline import run_phases
from variform.compiler.schedules import Schedules
from variform.compiler.targets import Target
from variform.dialects import arith, flow, tensor
from variform.dialects.hal.executables import VariantOp
from variform.format import WEIGHTS, Module
from variform.ir.builtin import ModuleOp
from variform.ir.core import Operation
from variform.transforms.kernel.structure import kind_of
from variform.tuning import whole_model
from variform.tuning.applying import Chosen, StoredTuning
from variform.tuning.bench import DeviceInfo
from variform.tuning.database import Database, Verdict
from variform.tuning.harness import Subject, Workload
from variform.tuning.study import Study
from variform.tuning.whole_model import Sample

# A kernel is timed at this many of its sizes, those that take the most time.
_MOST_WORKLOADS = 4

# Calls a function on a machine that has the campaign's device.
Run = Callable[..., Any]


class Campaign:
    """`root` is the optimized model. `ratio` is set by the race, and `is_kept` if it was won."""

    def __init__(
        self,
        root: ModuleOp,
        target: Target,
        options: Options,
        device: DeviceInfo,
        samples: Sequence[Sample],
        database: Database,
        run: Run,
    ) -> None:
        self.target, self.device = target.name, device
        self.ratio, self.is_kept = 1.0, False
        self._root, self._samples, self._database, self._run = root, samples, database, run
        self._options = replace(options, targets=[target])
        run_phases(root, ["dispatch"], replace(self._options, tuning=StoredTuning(database)))
        roles = dict(_roles(root))
        run_phases(root, ["hal"], self._options)
        self._untuned = self._build(None)
        start = time.monotonic()
        profile = run(whole_model.profile, device.place, self._untuned, samples)
        # Two modules must be sent and loaded, and one built.
        self._final_seconds = 3 * (time.monotonic() - start)
        self._final_seconds += whole_model.race_seconds(profile.call_seconds)
        self.variant: str = profile.variant

        variant = next(each for each in target.variants if each.name == self.variant)
        op = next(op for op in root.find_all(VariantOp) if op.sym_name == self.variant)
        schedules, weight_bytes = (
            Schedules(options.schedule),
            sum(map(len, self._untuned.entries[WEIGHTS])),
        )
        self.studies: list[Study] = []
        for kernel in kernels_of(op):
            name = kernel.sym_name
            shares = {sizes: part for (n, sizes), part in profile.shares.items() if n == name}
            # A procedure counts on what earlier kernels give it, so random data can't try it.
            if (share := sum(shares.values())) and kind_of(kernel).family != "procedure":
                blueprint = schedules.blueprint(target, variant, kernel)
                subject = Subject(
                    variant, blueprint.text, *roles[name], weight_bytes, _workloads(shares)
                )
                self.studies.append(Study(name, share, blueprint, subject, device, database))

    @property
    def expected_ratio(self) -> float:
        return 1 - sum(study.share * (1 - study.ratio) for study in self.studies)

    @property
    def closing_seconds(self) -> float:
        """About how long the reruns and the race will take."""
        return self._final_seconds + sum(study.closing_seconds for study in self.studies)

    def conclude(self, end: float, most_seconds: float) -> None:
        """Races the studies' winners against the defaults, and stores what a compile should use."""
        winners = {
            (study.blueprint.target, study.setting.key.kernel): study.winner.choices
            for study in self.studies
            if study.winner
        }
        if winners:
            modules = self._build(Chosen({}, winners)), self._untuned
            seconds = min(most_seconds, end - time.monotonic() - 0.5)
            ratios = self._run(
                whole_model.race, self.device.place, *modules, self._samples, seconds
            )
            self.ratio = statistics.geometric_mean(map(statistics.median, ratios))
            self.is_kept = whole_model.is_win(ratios)
        self._database.add_verdicts(map(self._verdict, self.studies))

    def _verdict(self, study: Study) -> Verdict:
        key, compiler, _ = study.setting
        if self.is_kept and (winner := study.winner):
            return Verdict(
                key, compiler, winner.choices, winner.code, winner.ratio or 1, time.time()
            )
        return Verdict(key, compiler, {}, None, 1.0, time.time())

    def _build(self, winners: Chosen | None) -> Module:
        options = self._options
        return compile_ir(
            self._root.clone(),
            options.targets,
            after="hal",
            schedule=options.schedule,
            tuning=winners,
        )


def _roles(root: ModuleOp) -> Iterator[tuple[str, tuple[tuple[int, ...], tuple[bool, ...]]]]:
    """For each kernel: how its results are tied, and which of its tensors are weights."""
    fixed: set[Operation | None] = set()
    for op in root.walk():
        movable = isinstance(op, arith.ConstantOp | flow.ViewOp | flow.DispatchOp | tensor.EmptyOp)
        if movable and all(value.producer in fixed for value in op.operands):
            fixed.add(op)
        if isinstance(op, flow.DispatchOp):
            roles = tuple(op.tied), tuple(value.producer in fixed for value in op.tensors)
            yield from ((name, roles) for name in op.kernels)


def _workloads(shares: Mapping[tuple[int, ...], float]) -> tuple[Workload, ...]:
    ranked = sorted(shares, key=lambda sizes: -shares[sizes])
    timed = [sizes for sizes in ranked if shares[sizes]][:_MOST_WORKLOADS]
    checked = [sizes for sizes in ranked if not shares[sizes]][:_MOST_WORKLOADS]
    total = sum(shares[sizes] for sizes in timed)
    return tuple(Workload(sizes, shares[sizes] / total) for sizes in timed + checked)
