"""The search space, as a script's open choices state it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from variform.dialects.transform.tune import AlternativesOp, KnobOp
from variform.dialects.transform.upstream import ParamConstantOp
from variform.ir.attributes import ArrayAttr, IntegerAttr
from variform.ir.core import Operation
from variform.transforms.schedule.choices import Choices

_Conditions = tuple[tuple[str, int], ...]


class Choice(NamedTuple):
    """It counts only `when` each of some earlier choices has a given value."""

    name: str
    options: tuple[int, ...]
    when: _Conditions = ()

    @property
    def path(self) -> str:
        """Tells apart the choices of one name in different alternatives."""
        return "".join(f"{name}={value}/" for name, value in self.when) + self.name

    def nearest(self, wanted: int | None) -> int:
        if wanted is None:
            return self.options[0]
        return min(self.options, key=lambda option: abs(option - wanted))


class Space:
    def __init__(self, script: Operation) -> None:
        self._choices = list(_open_choices(script, ()))

    @property
    def is_fixed(self) -> bool:
        return all(len(choice.options) == 1 for choice in self._choices)

    def point(self, pick: Callable[[Choice], int]) -> dict[str, int]:
        """Asks for the value of each choice that counts, given the answers so far."""
        picked: dict[str, int] = {}
        for choice in self._choices:
            if choice.name not in picked and all(picked.get(n) == v for n, v in choice.when):
                picked[choice.name] = pick(choice)
        return picked

    def nearest(self, wanted: Choices) -> dict[str, int]:
        return self.point(lambda choice: choice.nearest(wanted.get(choice.name)))

    def counting(self, point: Choices) -> list[Choice]:
        """The choices that a point answers."""
        found: list[Choice] = []

        def note(choice: Choice) -> int:
            found.append(choice)
            return point[choice.name]

        self.point(note)
        return found


def _open_choices(op: Operation, when: _Conditions) -> Iterator[Choice]:
    if isinstance(op, KnobOp) and op.selected is None and isinstance(op.options, ArrayAttr):
        options = [each.value for each in op.options.elements if isinstance(each, IntegerAttr)]
        if options:
            yield Choice(op.label, tuple(dict.fromkeys(options)), when)
    decider = _decider(op) if isinstance(op, AlternativesOp) else None
    if isinstance(op, AlternativesOp) and op.selector is None and op.selected is None:
        yield Choice(op.label, tuple(range(len(op.regions))), when)
    for index, region in enumerate(op.regions):
        if isinstance(decider, int) and decider != index:
            continue
        inner = (*when, (decider, index)) if isinstance(decider, str) else when
        for block in region.blocks:
            for nested in block:
                yield from _open_choices(nested, inner)


def _decider(op: AlternativesOp) -> int | str | None:
    """The selected region, or the name of the choice that selects it, if either is known."""
    if op.selector is None:
        return op.label if op.selected is None else op.selected
    source = op.selector.producer
    if isinstance(source, KnobOp) and source.selected is None:
        return source.label
    if isinstance(source, KnobOp | ParamConstantOp):
        known = source.selected if isinstance(source, KnobOp) else source.value
        return known.value if isinstance(known, IntegerAttr) else None
    return None
