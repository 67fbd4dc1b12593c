"""Conditions, written from what a variant's code requires."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from variform.dialects import arith
from variform.dialects.hal import devices, executables
from variform.dialects.hal.types import DEVICE
from variform.ir.attributes import FALSE, IntegerAttr
from variform.ir.builder import Builder
from variform.ir.core import Block, Value
from variform.ir.equivalence import structural_key
from variform.ir.types import I1, I64


class Requirement(NamedTuple):
    """A device query that must be true, or at least `minimum` if there is one."""

    category: str
    key: str
    minimum: int | None = None


def merge(requirements: Iterable[Requirement]) -> tuple[Requirement, ...]:
    """Each query once, with the highest minimum."""
    merged: dict[tuple[str, str], Requirement] = {}
    for item in requirements:
        if (item.minimum or 0) >= (merged.get(item[:2], item).minimum or 0):
            merged[item[:2]] = item
    return tuple(merged.values())


def emit_test(builder: Builder, device: Value, requirements: Iterable[Requirement]) -> Value:
    """Whether a device meets all of them."""

    def meets(category: str, key: str, minimum: int | None) -> Value:
        if minimum is None:
            return builder.insert(devices.QueryOp(device, category, key, FALSE)).value
        value = builder.insert(devices.QueryOp(device, category, key, IntegerAttr(0))).value
        return builder.emit(arith.CmpIOp("sge", value, builder.emit(arith.constant(minimum, I64))))

    tests = [meets(*item) for item in requirements] or [builder.emit(arith.constant(1, I1))]
    return reduce(lambda lhs, rhs: builder.emit(arith.AndIOp(lhs, rhs)), tests)


def set_condition(variant: executables.VariantOp, requirements: Iterable[Requirement]) -> None:
    if variant.condition is not None:
        variant.condition.erase()
    if requirements := merge(requirements):
        Builder(variant.body, variant.location, variant.body.first).insert(_condition(requirements))


def tighten_condition(
    variant: executables.VariantOp, stated: Sequence[Requirement], deduced: Iterable[Requirement]
) -> None:
    """Adds what the generated code needs. A condition that was written by hand must hold too."""
    condition = variant.condition
    if condition is None or structural_key(condition) == structural_key(_condition(merge(stated))):
        set_condition(variant, [*stated, *deduced])
        return
    end = condition.body.terminator
    builder = Builder.before(end)
    test = emit_test(builder, condition.body.arguments[0], merge([*stated, *deduced]))
    end.set_operands([builder.emit(arith.AndIOp(end.operands[0], test))])


def _condition(requirements: Iterable[Requirement]) -> executables.ConditionOp:
    builder = Builder(Block([DEVICE]))
    test = emit_test(builder, builder.block.arguments[0], requirements)
    builder.insert(executables.ReturnOp([test]))
    return executables.ConditionOp(builder.block)
