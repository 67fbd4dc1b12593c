"""What the compiler needs from a device family's back end."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from variform.codegen.schedules import default_schedule
from variform.dialects.func import FuncOp, ReturnOp
from variform.dialects.sizes import SizeEmitter
from variform.dialects.transform.tune import AlternativesOp, KnobOp
from variform.errors import CompileError
from variform.ir.builder import Builder
from variform.ir.builtin import ModuleOp
from variform.ir.core import Block, Value
from variform.ir.expressions import Expr, Size, substitute
from variform.ir.types import INDEX
from variform.transforms.graph.families import FamilyPasses
from variform.transforms.hal.conditions import Requirement as Requirement
from variform.transforms.hal.executables import VariantDescription
from variform.transforms.schedule.choices import Choices, fill_choices

_T = TypeVar("_T")

# A kernel is compiled under this name, so that its code serves every model that has it.
NAMELESS = "kernel"


@dataclass(frozen=True)
class Plan:
    """A copy of a kernel that is ready for a schedule, its family, that family's script with its
    choices open, and the cost model's choices."""

    kernel: FuncOp
    family: str
    script: ModuleOp
    choices: Choices

    @staticmethod
    def shipped(kernel: FuncOp, device_family: str, family: str, choices: Choices) -> "Plan":
        script = default_schedule(device_family, family)
        labels = {op.label for op in script.walk() if isinstance(op, KnobOp | AlternativesOp)}
        # Not a `CompileError`, which would only make the kernel fall back to the plain schedule.
        if unknown := sorted(choices.keys() - labels):
            raise LookupError(f"the {device_family} schedule {family!r} has no knob {unknown[0]!r}")
        return Plan(kernel, family, script, choices)


@dataclass(frozen=True)
class CompiledKernel:
    """`launch` maps the kernel's index arguments to x, y, z and scratch bytes.

    `details` is JSON data for `link`; `requirements` join the variant's condition.
    """

    code: bytes
    launch: FuncOp
    requirements: tuple[Requirement, ...] = ()
    details: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class LinkedCode:
    """Reaches the driver as a `runtime.driver.Code`. `layout` and `exports` are JSON data."""

    data: bytes
    layout: Mapping[str, Any]
    exports: Sequence[Mapping[str, Any]]


class Variant(VariantDescription, Protocol):
    """One way to build a family's kernels.

    It is pickled to reach worker processes, and its `repr` is part of the cache key, so a frozen
    dataclass suits.
    """

    @property
    def may_round(self) -> bool:
        """Whether its code may round the operands of a product to f16."""

    @property
    def beyond_kernels(self) -> tuple[str, ...]:
        """The optional features that change its linked code, whatever the kernels are."""

    def narrowed_to(self, kernel: FuncOp) -> "Variant":
        """This variant without what the kernel has no use for. Equal results share a build."""

    def plan_kernel(self, kernel: FuncOp, plain: bool = False) -> Plan:
        """`plain` asks for the script that takes any kernel. Leaves `kernel` as it is."""

    def compile_kernel(self, kernel: FuncOp, script: ModuleOp | None = None) -> CompiledKernel:
        """`script` replaces the plan's, and has no fallback. May change `kernel`.

        Raises `CompileError` if this variant can't have the kernel.
        """

    def assembly(self, kernel: FuncOp, script: ModuleOp | None = None) -> str:
        """What `compile_kernel` makes, for people to read."""

    def link(self, kernels: Mapping[str, CompiledKernel]) -> LinkedCode:
        """Join the kernels, given by name in the order of their ordinals. Each one was compiled
        under that name, or as `NAMELESS`."""


@dataclass(frozen=True)
class DeviceFamily:
    """Devices that share a driver and a program. Its variants give `name` as their `family`."""

    name: str
    passes: FamilyPasses
    # For a precision: the variants of each `--target` name. Both are listed best first.
    targets: Callable[[str], Mapping[str, Sequence[Variant]]]
    # The `--target` name that serves this machine's devices of the family.
    local_target: str
    # Whether a build for all targets goes on if the model can't be compiled for these.
    is_optional: bool = False
    # The targets that are built only when they are named.
    on_request: tuple[str, ...] = ()


def follow_plan(
    make_plan: Callable[[bool], Plan],
    generate: Callable[[Plan], _T],
    script: ModuleOp | None,
    choices: Choices | None,
) -> _T:
    """Generates code from `make_plan(plain)`, once its script's choices are filled in.

    What `script` already selects wins over `choices`, and they over the cost model. With neither,
    a kernel that its family's schedule can't take gets the plain one.
    """

    def build(plain: bool) -> _T:
        plan = make_plan(plain)
        if script is not None:
            plan = replace(plan, script=script.clone())
        fill_choices(plan.script, {**plan.choices, **(choices or {})})
        return generate(plan)

    try:
        return build(False)
    except CompileError as error:
        if script is None and not choices:
            with suppress(CompileError):
                return build(True)
        raise error from None


def launch_function(kernel: FuncOp, sizes: Sequence[Value], results: Sequence[Size]) -> FuncOp:
    """A function of a kernel's `sizes` that computes expressions over them."""
    block = Block(INDEX for _ in sizes)
    arguments = dict(zip(sizes, map(Expr.of, block.arguments), strict=True))
    emitter = SizeEmitter(Builder(block, kernel.location))
    values = [emitter.value(substitute(result, arguments.get)) for result in results]
    emitter.builder.insert(ReturnOp(values))
    return FuncOp.from_block(f"{kernel.sym_name}_launch", block)
