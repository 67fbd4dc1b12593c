"""Filling in the choices of a Transform script."""

from collections.abc import Iterator, Mapping

from variform.dialects.transform.tune import AlternativesOp, KnobOp
from variform.ir.attributes import ArrayAttr, IntegerAttr
from variform.ir.core import Operation

# By name: a knob's value, or the position of an alternative.
Choices = Mapping[str, int]


def reachable_choices(op: Operation) -> Iterator[KnobOp | AlternativesOp]:
    """A script's choices, without those in regions that aren't selected.

    An alternative that is selected while iterating is then looked into.
    """
    if isinstance(op, KnobOp | AlternativesOp):
        yield op
    regions = op.regions
    if isinstance(op, AlternativesOp) and op.selector is None:
        regions = () if op.selected is None else (regions[op.selected],)
    for region in regions:
        for block in region.blocks:
            for nested in block:
                yield from reachable_choices(nested)


def fill_choices(script: Operation, choices: Choices) -> dict[str, int]:
    """Selects each open choice that `choices` names, and gives all that the script now selects.

    A knob takes the option nearest to the value, so a cost model needn't know the options.
    """
    selected: dict[str, int] = {}
    for op in reachable_choices(script):
        wanted = choices.get(op.label)
        if isinstance(op, AlternativesOp):
            if op.selected is None and wanted is not None and 0 <= wanted < len(op.regions):
                op.selected = wanted
            if op.selected is not None:
                selected[op.label] = op.selected
            continue
        if op.selected is None and wanted is not None:
            op.selected = _nearest_option(op, wanted)
        if isinstance(op.selected, IntegerAttr):
            selected[op.label] = op.selected.value
    return selected


def _nearest_option(knob: KnobOp, wanted: int) -> IntegerAttr | None:
    listed = knob.options.elements if isinstance(knob.options, ArrayAttr) else ()
    integers = [option for option in listed if isinstance(option, IntegerAttr)]
    return min(integers, key=lambda option: abs(option.value - wanted), default=None)
