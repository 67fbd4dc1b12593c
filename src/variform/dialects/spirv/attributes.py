"""Enum values, and the description of a target."""

import dataclasses
import re
from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar, Self

from variform.dialects.spirv.availability import Entry, Version, version_text
from variform.dialects.spirv.grammar import CAPABILITIES, ENUMS
from variform.ir.attribute_parser import AttributeParser
from variform.ir.attribute_printer import AttributePrinter
from variform.ir.declaration import Codec
from variform.ir.fields import instance_of
from variform.ir.interning import Attribute

# The attribute of a module that describes its target.
TARGET_ENV = "spirv.target_env"

# MLIR keeps older names for some capabilities.
CAPABILITY_ALIASES = {
    "StorageUniform16": "UniformAndStorageBuffer16BitAccess",
    "StorageUniformBufferBlock16": "StorageBuffer16BitAccess",
}


class EnumAttr(Attribute):
    """A value of one of the grammar's enums. Flags are joined by `|`."""

    kind: ClassVar[str]
    # Whether a binary has the value as the id of a constant, and not as a literal.
    is_constant: ClassVar[bool] = False
    value: str

    @classmethod
    def words(cls) -> dict[str, Entry]:
        return ENUMS[cls.kind]

    @property
    def entries(self) -> list[Entry]:
        return [self.words()[word] for word in self.value.split("|")]

    @property
    def number(self) -> int:
        return sum(entry.number for entry in self.entries)

    @classmethod
    def codec(cls) -> Codec[str]:
        return Codec(cls.kind, instance_of(cls).accepts, cls, lambda attribute: attribute.value)

    def print_parameters(self, printer: AttributePrinter) -> str:
        return f"<{self.value}>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        parser.expect("<")
        words = [parser.keyword(*cls.words())]
        while parser.accept("|"):
            words.append(parser.keyword(*cls.words()))
        parser.expect(">")
        return cls("|".join(words))


class AddressingModelAttr(EnumAttr):
    name, kind = "spirv.addressing_model", "AddressingModel"


class MemoryModelAttr(EnumAttr):
    name, kind = "spirv.memory_model", "MemoryModel"


class ExecutionModelAttr(EnumAttr):
    name, kind = "spirv.execution_model", "ExecutionModel"


class ExecutionModeAttr(EnumAttr):
    name, kind = "spirv.execution_mode", "ExecutionMode"


class StorageClassAttr(EnumAttr):
    name, kind = "spirv.storage_class", "StorageClass"


class FunctionControlAttr(EnumAttr):
    name, kind = "spirv.function_control", "FunctionControl"


class LoopControlAttr(EnumAttr):
    name, kind = "spirv.loop_control", "LoopControl"


class SelectionControlAttr(EnumAttr):
    name, kind = "spirv.selection_control", "SelectionControl"


class MemoryAccessAttr(EnumAttr):
    name, kind = "spirv.memory_access", "MemoryAccess"


class GroupOperationAttr(EnumAttr):
    name, kind = "spirv.group_operation", "GroupOperation"


class ScopeAttr(EnumAttr):
    name, kind, is_constant = "spirv.scope", "Scope", True


class MemorySemanticsAttr(EnumAttr):
    name, kind, is_constant = "spirv.memory_semantics", "MemorySemantics", True


class MatrixLayoutAttr(EnumAttr):
    """MLIR leaves the grammar's "KHR" off these values."""

    name, kind, is_constant = "spirv.coop_matrix_layout_khr", "CooperativeMatrixLayout", True

    @classmethod
    def words(cls) -> dict[str, Entry]:
        names = ("RowMajorKHR", "ColumnMajorKHR")
        return {name.removesuffix("KHR"): ENUMS[cls.kind][name] for name in names}


def with_implied(capabilities: Iterable[str]) -> list[str]:
    """The capabilities, then those that they bring with them."""
    found = list(dict.fromkeys(CAPABILITY_ALIASES.get(name, name) for name in capabilities))
    for name in found:
        implied = CAPABILITIES[name].capabilities if name in CAPABILITIES else ()
        found += [other for other in implied if other not in found]
    return found


class VceAttr(Attribute):
    """A version, capabilities and extensions: what a target offers, or a module requires."""

    name = "spirv.vce"
    version: Version
    capabilities: tuple[str, ...]
    extensions: tuple[str, ...] = ()

    def print_parameters(self, printer: AttributePrinter) -> str:
        capabilities, extensions = ", ".join(self.capabilities), ", ".join(self.extensions)
        return f"<{version_text(self.version)}, [{capabilities}], [{extensions}]>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        parser.expect("<")
        position = parser.start
        version = re.fullmatch(r"v1\.([0-6])", parser.keyword())
        if version is None:
            parser.fail("expected a version from v1.0 to v1.6", position)
        parser.expect(",")
        capabilities = parser.listed("[", parser.keyword, "]")
        parser.expect(",")
        extensions = parser.listed("[", parser.keyword, "]")
        parser.expect(">")
        return cls((1, int(version[1])), tuple(capabilities), tuple(extensions))


class ResourceLimitsAttr(Attribute):
    """The defaults are what every Vulkan device has."""

    name = "spirv.resource_limits"
    max_compute_shared_memory_size: int = 16384
    max_compute_workgroup_invocations: int = 128
    subgroup_size: int = 32

    def print_parameters(self, printer: AttributePrinter) -> str:
        limits = zip(dataclasses.fields(self), self.parameters, strict=True)
        return f"<{', '.join(f'{f.name} = {value}' for f, value in limits if value != f.default)}>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        def limit() -> tuple[str, int]:
            name = parser.keyword(*(field.name for field in dataclasses.fields(cls)))
            parser.expect("=")
            return name, parser.int64()

        return cls(**dict(parser.listed("<", limit, ">")))


class TargetEnvAttr(Attribute):
    name = "spirv.target_env"
    vce: VceAttr
    limits: ResourceLimitsAttr

    @cached_property
    def capabilities(self) -> frozenset[str]:
        return frozenset(with_implied(self.vce.capabilities))

    def has(self, capability: str) -> bool:
        return capability in self.capabilities and self.has_defined(CAPABILITIES[capability])

    def has_defined(self, entry: Entry) -> bool:
        """Whether the version, or else an extension, has an entry."""
        if entry.max_version is not None and self.vce.version > entry.max_version:
            return False
        if entry.min_version is not None and self.vce.version >= entry.min_version:
            return True
        if entry.extensions:
            return any(name in self.vce.extensions for name in entry.extensions)
        return entry.min_version is None
