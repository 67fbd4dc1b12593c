"""Deducing what a module really requires from its target."""

from collections.abc import Iterator

from variform.dialects.spirv import arithmetic, ops
from variform.dialects.spirv.attributes import TARGET_ENV, TargetEnvAttr, VceAttr, with_implied
from variform.dialects.spirv.availability import Entry, Version, version_text
from variform.dialects.spirv.grammar import CAPABILITIES
from variform.dialects.spirv.types import type_needs
from variform.ir.core import Operation
from variform.ir.interning import Type
from variform.ir.passes import Pass


def deduce_requirements(module: ops.ModuleOp, target: TargetEnvAttr) -> VceAttr:
    """The least version, and those of the target's capabilities and extensions that are used."""
    deduction = _Deduction(target)
    seen: set[Entry | Type] = set()
    for op in module.walk():
        for entry in _needs(op, seen):
            if entry not in seen:
                seen.add(entry)
                deduction.add(op, entry)
    capabilities = tuple(with_implied(deduction.capabilities))
    return VceAttr(deduction.version, capabilities, tuple(deduction.extensions))


def _needs(op: Operation, seen: set[Entry | Type]) -> Iterator[Entry]:
    if not isinstance(op, ops.SpirvOp):
        op.fail("can't be in a SPIR-V module")
    yield from op.needs()
    types = [result.type for result in op.results]
    if isinstance(op, ops.GlobalVariableOp):
        types.append(op.pointer_type)
    elif _only_moves_narrow_values(op):
        return
    for type in types:
        if type not in seen:
            seen.add(type)
            yield from type_needs(type)


def _only_moves_narrow_values(op: Operation) -> bool:
    """A storage capability lets a value be loaded, stored and widened without arithmetic on it."""
    conversions = (arithmetic.FConvertOp, arithmetic.SConvertOp)
    if isinstance(op, ops.LoadOp):
        return all(isinstance(user, (*conversions, ops.StoreOp)) for user in op.result.users)
    return isinstance(op, conversions) and all(isinstance(u, ops.StoreOp) for u in op.result.users)


class _Deduction:
    def __init__(self, target: TargetEnvAttr) -> None:
        self.target = target
        self.version: Version = (1, 0)
        self.capabilities: dict[str, None] = {}
        self.extensions: dict[str, None] = {}

    def add(self, op: Operation, entry: Entry) -> None:
        offered = [name for name in entry.capabilities if name in self.target.capabilities]
        capability = CAPABILITIES[offered[0]] if offered else None
        # The extension that brought a capability also brought all that came with it.
        if not (
            capability and capability.extensions and capability.min_version == entry.min_version
        ):
            self._add_version_or_extension(op, entry)
        if capability is not None:
            self.capabilities[offered[0]] = None
            self._add_version_or_extension(op, capability)
        elif entry.capabilities:
            names = ", ".join(entry.capabilities)
            op.fail(f"requires at least one capability in [{names}], and the target has none")

    def _add_version_or_extension(self, op: Operation, entry: Entry) -> None:
        available = self.target.vce.version
        has = f"the target has {version_text(available)}"
        if entry.max_version is not None and available > entry.max_version:
            op.fail(f"requires max version {version_text(entry.max_version)}, and {has}")
        if not self.target.has_defined(entry):
            if entry.extensions:
                names = ", ".join(entry.extensions)
                op.fail(f"requires at least one extension in [{names}], and the target has none")
            assert entry.min_version is not None
            op.fail(f"requires min version {version_text(entry.min_version)}, and {has}")
        if entry.extensions:
            # An extension lets older devices in, even if this target's version includes it.
            listed = [name for name in entry.extensions if name in self.target.vce.extensions]
            khronos = [name for name in entry.extensions if name.startswith("SPV_KHR_")]
            self.extensions[(listed or khronos or entry.extensions)[0]] = None
        elif entry.min_version is not None:
            self.version = max(self.version, entry.min_version)


def target_of(op: Operation) -> TargetEnvAttr:
    for ancestor in op.ancestors():
        if isinstance(target := ancestor.attributes.get(TARGET_ENV), TargetEnvAttr):
            return target
    op.fail(f"needs a '{TARGET_ENV}' attribute, on itself or on an op around it")


class UpdateVce(Pass):
    """States on each SPIR-V module the version, capabilities and extensions that it needs."""

    name = "spirv-update-vce"

    def run(self, root: Operation) -> None:
        for module in root.find_all(ops.ModuleOp):
            module.vce_triple = deduce_requirements(module, target_of(module))
