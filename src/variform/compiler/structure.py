"""A model's structural decisions as a Transform script, which is applied before dispatch."""

from collections.abc import Iterable
from dataclasses import dataclass

from variform.compiler.schedules import FAMILY, MODEL, Schedules
from variform.dialects.registry import STANDARD_DIALECTS
from variform.dialects.transform.base import ENTRY_POINT
from variform.dialects.transform.tune import AlternativesOp
from variform.ir.builtin import ModuleOp
from variform.ir.context import Context
from variform.ir.core import Operation
from variform.ir.parser import parse_module
from variform.ir.passes import Pass
from variform.transforms.graph.decisions import request, ways_of
from variform.transforms.graph.precisions import request_plan
from variform.transforms.schedule.interpreter import apply_script


def structure_script(labels: Iterable[str]) -> ModuleOp:
    """A script with an open choice among the ways of each decision."""
    choices = []
    for label in labels:
        step = f'{{ transform.variform.build %model "{label}" as "WAY" : !transform.any_op }}'
        regions = ", ".join(step.replace("WAY", way) for way in ways_of(label))
        choices.append(f'transform.tune.alternatives<"{label}"> {regions}')
    text = f"""module attributes {{transform.with_named_sequence, {FAMILY} = "{MODEL}"}} {{
      transform.named_sequence @{ENTRY_POINT}(%model: !transform.any_op {{transform.readonly}}) {{
        {" ".join(choices)}
        transform.yield
      }}
    }}"""
    return parse_module(text, Context(STANDARD_DIALECTS), "structure")


@dataclass(frozen=True)
class RequestStructure(Pass):
    """What the user's scripts select comes before what tuning chose."""

    name = "request-structure"
    schedules: Schedules

    def run(self, root: Operation) -> None:
        if self.schedules.tuning is not None:
            request(root, self.schedules.tuning.structure())
        _apply_scripts(self.schedules, root)


@dataclass(frozen=True)
class RequestPrecisions(Pass):
    """The same for the layers' precisions, which are decided a phase earlier."""

    name = "request-precisions"
    schedules: Schedules

    def run(self, root: Operation) -> None:
        if self.schedules.tuning is not None:
            request_plan(root, self.schedules.tuning.plan(root))
        _apply_scripts(self.schedules, root)


def _apply_scripts(schedules: Schedules, root: Operation) -> None:
    for given in schedules.model_scripts:
        script = given.clone()
        for choice in reversed(script.find_all(AlternativesOp)):
            if choice.selected is None and choice.selector is None and not choice.results:
                choice.erase()
        apply_script(script, root)
