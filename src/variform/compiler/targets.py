"""The device families, and what each `--target` name builds."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from variform.codegen.backend import Variant
from variform.codegen.llvm.targets import CPU_TARGETS, CpuTarget
from variform.codegen.llvm.variant import CPU, CpuVariant
from variform.codegen.spirv.variant import VULKAN
from variform.errors import CompileError
from variform.runtime.cpu.features import cpu_features
from variform.runtime.devices import architecture

FAMILIES = {family.name: family for family in (CPU, VULKAN)}
PRECISIONS = ("f32", "f16", "bf16", "int8", "int4")

TargetChoice = str | CpuTarget | Iterable["str | CpuTarget | Target"] | None


class Target(NamedTuple):
    """A build goes on without an `optional` target that the model can't be compiled for."""

    name: str
    variants: Sequence[Variant]
    optional: bool = False


def default_targets(precision: str = "f32") -> list[Target]:
    on_request = {name for family in FAMILIES.values() for name in family.on_request}
    return [target for target in all_targets(precision) if target.name not in on_request]


def all_targets(precision: str = "f32") -> list[Target]:
    """Best first within each family."""
    if precision not in PRECISIONS:
        raise CompileError(f"unknown precision {precision!r}; choose from {', '.join(PRECISIONS)}")
    return [
        Target(name, variants, family.is_optional)
        for family in FAMILIES.values()
        for name, variants in family.targets(precision).items()
    ]


def host_target() -> CpuTarget:
    features = cpu_features()
    for target in CPU_TARGETS.values():
        if target.architecture == architecture() and all(map(features.get, target.features)):
            return target
    raise CompileError("this machine's CPU runs none of the targets, so 'host' names nothing")


def resolve_targets(choice: TargetChoice, precision: str = "f32") -> list[Target]:
    """Takes names, comma lists of names, and target objects, which come first in the result."""
    if choice is None:
        return default_targets(precision)
    items = (
        list(choice) if isinstance(choice, Iterable) and not isinstance(choice, str) else [choice]
    )
    if odd := [item for item in items if not isinstance(item, str | CpuTarget | Target)]:
        raise CompileError(f"a target is a name such as 'host', not {odd[0]!r}")
    custom = [
        Target(item.name, [CpuVariant(item)]) for item in items if isinstance(item, CpuTarget)
    ]
    custom += [item for item in items if isinstance(item, Target)]
    names = {name.strip() for item in items if isinstance(item, str) for name in item.split(",")}
    if "host" in names:
        names = names - {"host"} | {host_target().name}
    known = {target.name: target._replace(optional=False) for target in all_targets(precision)}
    if not items or names - set(known):
        problem = f"unknown target {min(names - set(known))!r}" if items else "no target is given"
        raise CompileError(f"{problem}; choose from host, {', '.join(known)}")
    return [*custom, *(target for name, target in known.items() if name in names)]
