"""Giving a compile the choices in a tuning database."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from variform.compiler.cache import KernelCache, compiler_fingerprint
from variform.compiler.jobs import Product
from variform.compiler.kernels import compile_kernels
from variform.compiler.schedules import Blueprint, digest
from variform.files import PathLike
from variform.format import encode_json
from variform.ir.core import Operation
from variform.transforms.graph.layers import labelled_ops
from variform.transforms.schedule.choices import Choices
from variform.tuning.database import Database, Key, Verdict

# What a structural decision has in place of a kernel and a target. Its label is its schedule.
_STRUCTURE = "structure", "model"
# The same for the precisions of all of a model's layers. A digest of their labels is the schedule.
_PRECISION = "precision", "model"

# The digests of earlier CPU scripts, whose choices mean the same in today's.
_FORMER_SCRIPTS = {
    "contraction": ("8197d3785c58888c", "c296192d8b7006da"),
    "convolution": ("5792b4272a871e63", "c296192d8b7006da"),
    "elementwise": ("3df9b86684ba2259",),
}


def code_digest(product: Product) -> str:
    return hashlib.sha256(product.code + encode_json(product[1:])).hexdigest()[:16]


def structure_key(label: str, device: str) -> Key:
    return Key(*_STRUCTURE, label, device)


def precision_key(labels: Iterable[str], device: str) -> Key:
    return Key(*_PRECISION, digest(" ".join(sorted(set(labels)))), device)


def structure_verdicts(database: Database) -> dict[str, Verdict]:
    """The latest on each decision."""
    verdicts = reversed(database.verdicts(*_STRUCTURE))
    return {each.key.schedule: each for each in verdicts if each.key.schedule in each.choices}


def ways_in(verdicts: Mapping[str, Verdict]) -> Choices:
    return {label: verdict.choices[label] for label, verdict in verdicts.items()}


@dataclass(frozen=True)
class Chosen:
    """What a running tuner tries: ways by label, and kernels' choices by target and digest."""

    ways: Choices
    by_kernel: Mapping[tuple[str, str], Choices] = field(default_factory=dict)
    precisions: Choices = field(default_factory=dict)

    def structure(self) -> Choices:
        return self.ways

    def plan(self, root: Operation) -> Choices:
        return self.precisions

    def choices(self, blueprint: Blueprint) -> Choices:
        return self.by_kernel.get((blueprint.target, blueprint.kernel_digest), {})

    def report(self) -> None:
        """They were measured a moment ago, so none is stale."""


class StoredTuning:
    """Gives a verdict's choices only if they still make the code that was checked and timed."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._answers: dict[tuple[str, str], Choices] = {}
        self._found, self._has_plan = 0, False
        self._stale: list[str] = []

    def structure(self) -> Choices:
        return ways_in(structure_verdicts(self._database))

    def plan(self, root: Operation) -> Choices:
        """An error is the whole model's, so a plan serves only a model with the same layers."""
        if not (verdicts := self._database.verdicts(*_PRECISION)):
            return {}
        key = precision_key((label for label, _ in labelled_ops(root)), "")
        for verdict in verdicts:
            if verdict.key.schedule == key.schedule:
                self._has_plan = True
                return verdict.choices
        warnings.warn(
            f"{self._database.path} has precisions only for other weights, so they are left out",
            stacklevel=1,
        )
        return {}

    def choices(self, blueprint: Blueprint) -> Choices:
        key = blueprint.kernel_digest, blueprint.target
        if key not in self._answers:
            self._answers[key] = self._look_up(blueprint)
        return self._answers[key]

    def _look_up(self, blueprint: Blueprint) -> Choices:
        verdicts = self._database.verdicts(blueprint.kernel_digest, blueprint.target)
        if not verdicts:
            return {}
        self._found += 1
        former = () if blueprint.is_given else _FORMER_SCRIPTS.get(blueprint.family, ())
        scripts = blueprint.script_digest, *former
        verdict = next((each for each in verdicts if each.key.schedule in scripts), None)
        if verdict is None:
            self._stale.append("their schedule has changed")
        elif verdict.choices and not _makes_same_code(verdict, blueprint):
            self._stale.append("this Variform makes other code from them")
        else:
            return verdict.choices
        return {}

    def report(self) -> None:
        path = self._database.path
        if not self._found and not self._has_plan:
            warnings.warn(
                f"{path} has no verdict on any of these kernels. Tune to the end, for the same "
                "target, and with --static if the compile fixes shapes.",
                stacklevel=1,
            )
        for reason in dict.fromkeys(self._stale):
            warnings.warn(
                f"{path}: {self._stale.count(reason)} of {self._found} entries are stale and "
                f"left out, since {reason}; tune again to renew them",
                stacklevel=1,
            )


@contextmanager
def open_tuning(path: PathLike | None) -> Iterator[StoredTuning | None]:
    if path is None:
        yield None
        return
    with Database(path) as database:
        yield StoredTuning(database)


def _makes_same_code(verdict: Verdict, blueprint: Blueprint) -> bool:
    if verdict.compiler == compiler_fingerprint():
        return True
    job = blueprint.job(verdict.choices)
    product = compile_kernels([job], KernelCache(), lambda done, total: None)[job]
    return isinstance(product, Product) and code_digest(product) == verdict.code
