"""A family's device, and its one executable with a variant per target."""

from collections.abc import Sequence
from typing import Protocol

from variform.dialects import flow, util
from variform.dialects.func import FuncOp
from variform.dialects.hal import executables
from variform.dialects.hal.types import (
    FORMAT_CATEGORY,
    BindingAttr,
    DeviceTargetAttr,
    DeviceType,
    ExecutableTargetAttr,
    LayoutAttr,
)
from variform.ir.attributes import TRUE, DictionaryAttr
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.core import Block
from variform.transforms.hal.conditions import Requirement, set_condition
from variform.transforms.hal.cost import describe_cost

EXECUTABLE_NAME = "kernels"
DEVICE_NAME = "device"


class VariantDescription(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def family(self) -> str: ...

    @property
    def format(self) -> str:
        """The key that a device must know in the category "hal.executable.format"."""

    @property
    def requirements(self) -> tuple[Requirement, ...]:
        """What the variant needs whatever its kernels are."""


def device_target(variants: Sequence[VariantDescription]) -> DeviceTargetAttr:
    """Assumes what every variant needs: a device without it could run none of them."""
    needs = [{Requirement(FORMAT_CATEGORY, v.format), *v.requirements} for v in variants]
    shared = [item for item in set.intersection(*needs) if item.minimum is None]
    assumptions = DictionaryAttr.of({f"{item.category}::{item.key}": TRUE for item in shared})
    targets = dict.fromkeys(ExecutableTargetAttr(v.family, v.format) for v in variants)
    return DeviceTargetAttr(variants[0].family, assumptions, tuple(targets))


def declare_executable(module: ModuleOp, variants: Sequence[VariantDescription]) -> None:
    """Adds the device and the executable. Each variant gets a copy of every kernel in use."""
    kernels = {op.sym_name: op for op in module.body if isinstance(op, FuncOp)}
    layouts = {n: _layout(op) for op in module.find_all(flow.DispatchOp) for n in op.kernels}
    for dispatch in module.find_all(flow.DispatchOp):
        if _layout(dispatch) is not layouts[dispatch.kernel]:
            dispatch.fail(f"ties the results of @{dispatch.kernel} unlike its other dispatches")

    top = Builder(module.body, module.location, module.body.first)
    top.insert(
        util.GlobalOp(DEVICE_NAME, DeviceType(DEVICE_NAME), device_target(variants), "private")
    )
    executable = top.insert(executables.ExecutableOp(EXECUTABLE_NAME, Block(), "private"))
    for description in variants:
        target = ExecutableTargetAttr(description.family, description.format)
        variant = executables.VariantOp(description.name, target, Block())
        Builder(executable.body, module.location).insert(variant)
        set_condition(variant, description.requirements)
        code = ModuleOp.empty()
        for ordinal, (name, layout) in enumerate(layouts.items()):
            builder = Builder(variant.body, kernels[name].location)
            builder.insert(executables.ExportOp(name, ordinal, layout))
            code.body.insert(kernels[name].clone())
        Builder(variant.body, module.location).insert(code)
    for name in layouts:
        Builder(executable.body, kernels[name].location).insert(describe_cost(kernels[name]))


def _layout(dispatch: flow.DispatchOp) -> LayoutAttr:
    arguments = [BindingAttr(at not in dispatch.tied) for at in range(len(dispatch.tensors))]
    results = [BindingAttr(False) for position in dispatch.tied if position < 0]
    return LayoutAttr(len(dispatch.workload), (*arguments, *results))
