"""Branches and loops whose values may be sequences and optionals."""

from collections.abc import Callable, Sequence
from typing import Any

from variform.builder import Tensor, TensorBuilder, control, growing
from variform.builder.control import Step
from variform.builder.host import Condition
from variform.errors import CompileError
from variform.frontends.onnx.containers import AnyValue, Layout, put_together, taken_apart
from variform.ir.expressions import Size


def branch(
    builder: TensorBuilder, condition: Condition, side: Callable[[bool], Sequence[AnyValue]]
) -> list[AnyValue]:
    found: list[list[Layout]] = []

    def build(which: bool) -> list[Tensor]:
        values = side(which)
        layouts = list(map(Layout.of, values))
        if found and len(found[0]) != len(layouts):
            raise CompileError("its branches give different numbers of outputs")
        found.append(list(map(Layout.joined, layouts, found[0])) if found else layouts)
        return taken_apart(builder, found[-1], values)

    tensors = control.branch(builder, condition, lambda: build(True), lambda: build(False))
    return put_together(found[-1], tensors)


class _LayoutsGrewError(Exception):
    """A pass puts tensors of other shapes in a sequence, so the loop must be built again."""


def loop(
    builder: TensorBuilder, most: Size, state: Sequence[AnyValue], step: Callable[..., Any]
) -> tuple[list[AnyValue], list[Tensor]]:
    """As `control.loop`. `step` gives what a `Step` holds, with any values as its state."""
    layouts = list(map(Layout.of, state))

    def one_pass(position: Size, *carried: Tensor) -> Step:
        values, rows, goes_on = step(position, *put_together(layouts, carried))
        if len(values) != len(layouts):
            raise CompileError("its body gives too few outputs")
        joined = list(map(Layout.joined, layouts, map(Layout.of, values)))
        if joined != layouts:
            layouts[:] = joined
            raise _LayoutsGrewError
        return Step(taken_apart(builder, layouts, values), rows, goes_on)

    while True:
        try:
            parts = taken_apart(builder, layouts, state)
            final, stacked = growing.loop(builder, most, parts, one_pass)
            return put_together(layouts, final), stacked
        except _LayoutsGrewError:
            continue
