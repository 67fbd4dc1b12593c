"""Which Transform script each kernel gets, and with which choices."""

import hashlib
import os
import re
import warnings
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from variform.codegen.backend import NAMELESS, Variant
from variform.compiler.jobs import Job
from variform.compiler.targets import Target
from variform.dialects import flow
from variform.dialects.func import FuncOp
from variform.dialects.registry import STANDARD_DIALECTS
from variform.dialects.transform.base import ENTRY_POINT
from variform.dialects.transform.tune import AlternativesOp, KnobOp
from variform.errors import CompileError
from variform.files import PathLike
from variform.ir.attributes import ArrayAttr, StringAttr
from variform.ir.builtin import ModuleOp
from variform.ir.context import Context
from variform.ir.core import Operation
from variform.ir.diagnostics import IRError
from variform.ir.equivalence import structural_key
from variform.ir.parser import parse_module
from variform.ir.printer import print_op
from variform.ir.source import Source
from variform.transforms.schedule.choices import Choices, fill_choices

# The attributes with which a script limits the kernels that it is for, narrowest first.
KERNEL, FAMILY, TARGET = _SELECTORS = "variform.kernel", "variform.family", "variform.target"
# The family of a script that is for the whole model.
MODEL = "model"
_KIND = re.compile(r"flow\.kernel = #flow\.kernel<(?![^>]*few_rows)[^>]*>")

ScheduleFiles = PathLike | Iterable[PathLike] | None


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]


@dataclass(frozen=True)
class Blueprint:
    """A kernel, and the script for it with its choices open.

    `text` is the kernel without its name, so that it is the same in every model that has it.
    `target` names the plainest of the variants that share this kernel's code. `is_given` says that
    the script is the user's.
    """

    variant: Variant
    target: str
    text: str
    family: str
    script: ModuleOp
    suggested: Choices
    is_given: bool = False

    @property
    def kernel_digest(self) -> str:
        """Leaves out the family and roles, as the digests in users' files always have.

        A kernel for few rows differs from its twin in nothing else, so it keeps them.
        """
        return digest(_KIND.sub(flow.KERNEL, self.text, count=1))

    @property
    def script_digest(self) -> str:
        return digest(print_op(self.script))

    def filled(self, choices: Choices) -> ModuleOp:
        """An open choice takes its value in `choices`, or the cost model's, or its first option."""
        script, values = self.script.clone(), {**self.suggested, **choices}
        for op in script.walk():
            if not isinstance(op, KnobOp | AlternativesOp):
                continue
            if isinstance(op, AlternativesOp):
                if op.selector is None:
                    fill_choices(op, values)
                    op.selected = op.selected or 0
            elif not fill_choices(op, values) and op.selected is None:
                listed = op.options.elements if isinstance(op.options, ArrayAttr) else ()
                op.selected = next(iter(listed), None)
        return script

    def job(self, choices: Choices) -> Job:
        return Job(self.variant, self.text, print_op(self.filled(choices), locations=True))


class Tuning(Protocol):
    def structure(self) -> Choices:
        """The ways that measurement chose for structural decisions, by their labels."""

    def plan(self, root: Operation) -> Choices:
        """The precisions that measurement chose for the layers of an imported model."""

    def choices(self, blueprint: Blueprint) -> Choices:
        """What measurement chose for a kernel; nothing, if it has no say."""

    def report(self) -> None:
        """Warns about what was asked for and couldn't be applied."""


class Schedules:
    """The user's scripts come before the shipped ones, and `tuning` before the cost model."""

    def __init__(self, files: ScheduleFiles = None, tuning: Tuning | None = None) -> None:
        paths = [files] if isinstance(files, str | os.PathLike) else list(files or ())
        scripts = [script for path in paths for script in _read_scripts(Path(path))]
        self.model_scripts = [each for each in scripts if _selection(each, FAMILY) == MODEL]
        self._scripts = [each for each in scripts if each not in self.model_scripts]
        self.tuning = tuning
        self._unused = dict.fromkeys(self._scripts)
        self._targets: set[str] = set()
        self._texts: dict[Hashable, str] = {}

    def blueprint(
        self, target: Target, variant: Variant, kernel: FuncOp, plain: bool = False
    ) -> Blueprint:
        narrowed = variant.narrowed_to(kernel)
        plainest = next(v for v in target.variants[::-1] if v.narrowed_to(kernel) == narrowed)
        text, plan = self._text(narrowed, kernel), narrowed.plan_kernel(kernel, plain)
        targets = [variant.name, plainest.name, variant.family]
        self._targets.update(targets)
        blueprint = Blueprint(narrowed, plainest.name, text, plan.family, plan.script, plan.choices)
        names = [blueprint.kernel_digest], [plan.family, _selection(plan.script, FAMILY)], targets
        fitting = [script for script in self._scripts if _fits(script, names)]
        for script in fitting:
            self._unused.pop(script, None)
        script = max(reversed(fitting), key=_narrowness, default=plan.script)
        return replace(blueprint, script=script, is_given=bool(fitting))

    def chosen(self, blueprint: Blueprint) -> ModuleOp | None:
        """The filled script, or None if neither the user nor the tuning speaks of this kernel."""
        choices = self.tuning.choices(blueprint) if self.tuning else {}
        return blueprint.filled(choices) if blueprint.is_given or choices else None

    def job(self, target: Target, variant: Variant, kernel: FuncOp) -> Job:
        """Only a job without a script can fall back to the plain schedule."""
        job = Job(variant.narrowed_to(kernel), self._text(variant, kernel))
        if not self._scripts and self.tuning is None:
            return job
        script = self.chosen(self.blueprint(target, variant, kernel))
        return job if script is None else job._replace(script=print_op(script, locations=True))

    def _text(self, variant: Variant, kernel: FuncOp) -> str:
        """The kernel without its name. Each variant has a copy of it, and one is printed."""
        key = structural_key(kernel)
        if key not in self._texts:
            nameless = kernel.clone()
            nameless.sym_name = NAMELESS
            self._texts[key] = Job.of(variant, nameless).kernel
        return self._texts[key]

    def report(self) -> None:
        unused = [s for s in self._unused if _selection(s, TARGET) in {None, *self._targets}]
        if unused or (self._unused and len(self._unused) == len(self._scripts)):
            first, *others = unused or self._scripts
            more = f", like {len(others)} more" if others else ""
            warnings.warn(f"{first.location}: this schedule fits no kernel{more}", stacklevel=1)
        if self.tuning:
            self.tuning.report()


def _selection(script: ModuleOp, selector: str) -> str | None:
    value = script.attributes.get(selector)
    return value.value if isinstance(value, StringAttr) else None


def _fits(script: ModuleOp, names: Sequence[Sequence[str | None]]) -> bool:
    pairs = zip(_SELECTORS, names, strict=True)
    return all(_selection(script, selector) in (None, *allowed) for selector, allowed in pairs)


def _narrowness(script: ModuleOp) -> list[bool]:
    return [selector in script.attributes for selector in _SELECTORS]


def _read_scripts(path: Path) -> list[ModuleOp]:
    root = parse_module(Source.read(path, "schedule").text, Context(STANDARD_DIALECTS), str(path))
    scripts = [module for module in root.find_all(ModuleOp) if ENTRY_POINT in module.symbols()]
    if not scripts:
        raise CompileError(f"{path}: no module here has a named sequence @{ENTRY_POINT}")
    for script in scripts:
        for key in script.attributes:
            if key.startswith("variform.") and not (key in _SELECTORS and _selection(script, key)):
                known = ", ".join(_SELECTORS)
                raise IRError(script.location, f"{key} isn't one of the string attributes {known}")
    return scripts
