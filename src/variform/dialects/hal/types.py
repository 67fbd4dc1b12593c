"""The hal dialect's types and attributes. A type without its parameters promises nothing."""

from typing import Self

from variform.dialects.hal.flags import (
    Category,
    MemoryAccess,
    MemoryType,
    Mode,
    Usage,
    parse_letters,
    parse_words,
    to_letters,
    to_words,
)
from variform.ir.attribute_parser import AttributeParser
from variform.ir.attribute_printer import AttributePrinter
from variform.ir.attributes import DictionaryAttr, IntegerAttr
from variform.ir.interning import Attribute, Type

FORMAT_CATEGORY = "hal.executable.format"


class DeviceType(Type):
    """`id` names the global that declares the device's target."""

    name = "hal.device"
    id: str | None = None

    def print_parameters(self, printer: AttributePrinter) -> str:
        return "" if self.id is None else f"<{printer.symbol(self.id)}>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        if not parser.accept("<"):
            return cls()
        id = parser.symbol()
        parser.expect(">")
        return cls(id)


class BufferType(Type):
    name = "hal.buffer"
    memory: MemoryType | None = None
    usage: Usage | None = None
    access: MemoryAccess | None = None

    @property
    def is_read_only(self) -> bool:
        return self.access is not None and MemoryAccess.Write not in self.access

    @property
    def may_be_mapped(self) -> bool:
        if self.memory is None or self.usage is None:
            return True
        return MemoryType.HostVisible in self.memory and Usage.Mapping in self.usage

    def print_parameters(self, printer: AttributePrinter) -> str:
        return "" if self.memory is None else f"<{':'.join(map(to_letters, self.parameters))}>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        if not parser.accept("<"):
            return cls()
        parse, separator = (parse_words, ",") if parser.at_string else (parse_letters, ":")
        memory = parse(MemoryType, parser)
        parser.expect(separator)
        usage = parse(Usage, parser)
        parser.expect(separator)
        access = parse(MemoryAccess, parser)
        parser.expect(">")
        return cls(memory, usage, access)


class CommandBufferType(Type):
    name = "hal.command_buffer"
    mode: Mode | None = None
    categories: Category | None = None

    def print_parameters(self, printer: AttributePrinter) -> str:
        if self.mode is None:
            return ""
        return f"<{', '.join(printer.string(to_words(flags)) for flags in self.parameters)}>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        if not parser.accept("<"):
            return cls()
        mode = parse_words(Mode, parser)
        parser.expect(",")
        categories = parse_words(Category, parser)
        parser.expect(">")
        return cls(mode, categories)


class AllocatorType(Type):
    name = "hal.allocator"


class BufferViewType(Type):
    """A buffer with a shape."""

    name = "hal.buffer_view"


class ExecutableType(Type):
    name = "hal.executable"


class FenceType(Type):
    name = "hal.fence"


DEVICE, ALLOCATOR, BUFFER, BUFFER_VIEW = (
    DeviceType(),
    AllocatorType(),
    BufferType(),
    BufferViewType(),
)
EXECUTABLE, FENCE = ExecutableType(), FenceType()


class ExecutableTargetAttr(Attribute):
    name = "hal.executable.target"
    backend: str
    format: str


class DeviceTargetAttr(Attribute):
    """`configuration` holds the answers that the compiler assumes, as `"category::key" = value`."""

    name = "hal.device.target"
    driver: str
    configuration: DictionaryAttr
    executable_targets: tuple[ExecutableTargetAttr, ...]

    @property
    def default_type(self) -> Type:
        """For a global that states none."""
        return DEVICE

    @property
    def assumptions(self) -> dict[tuple[str, str], IntegerAttr]:
        return {
            (name.partition("::")[0], name.partition("::")[2]): value
            for name, value in self.configuration.entries
            if "::" in name and isinstance(value, IntegerAttr)
        }

    def print_parameters(self, printer: AttributePrinter) -> str:
        configuration = (
            [printer.attribute(self.configuration)] if self.configuration.entries else []
        )
        targets = ", ".join(map(printer.attribute, self.executable_targets))
        return f"<{', '.join([printer.string(self.driver), *configuration, f'[{targets}]'])}>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        parser.expect("<")
        driver, configuration, targets = parser.string(), {}, []
        if parser.peek() == "{" and parser.accept(","):
            configuration = parser.dictionary()
        if parser.accept(","):
            targets = parser.listed("[", parser.attribute, "]")
        valid = tuple(target for target in targets if isinstance(target, ExecutableTargetAttr))
        if len(valid) < len(targets):
            parser.fail("expected a list of #hal.executable.target")
        parser.expect(">")
        # IREE gives the attribute a type. Any other belongs to the global around it.
        position = parser.start
        if parser.accept(":") and parser.type() is not DEVICE:
            parser.seek(position)
        return cls(driver, DictionaryAttr.of(configuration), valid)


class BindingAttr(Attribute):
    name = "hal.pipeline.binding"
    read_only: bool

    def print_parameters(self, printer: AttributePrinter) -> str:
        return "<storage_buffer, ReadOnly>" if self.read_only else "<storage_buffer>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        parser.expect("<")
        parser.keyword("storage_buffer")
        read_only = parser.accept(",") and bool(parser.keyword("ReadOnly"))
        parser.expect(">")
        return cls(read_only)


class LayoutAttr(Attribute):
    """What an export takes."""

    name = "hal.pipeline.layout"
    constants: int
    bindings: tuple[BindingAttr, ...]

    def print_parameters(self, printer: AttributePrinter) -> str:
        bindings = ", ".join(map(printer.attribute, self.bindings))
        return f"<constants = {self.constants}, bindings = [{bindings}]>"

    @classmethod
    def parse_parameters(cls, parser: AttributeParser) -> Self:
        parser.expect("<")
        constants = 0
        if parser.accept("constants"):
            parser.expect("=")
            constants = parser.int64()
            parser.expect(",")
        parser.expect("bindings")
        parser.expect("=")
        given = parser.listed("[", parser.attribute, "]")
        bindings = tuple(binding for binding in given if isinstance(binding, BindingAttr))
        if len(bindings) < len(given):
            parser.fail("expected a list of #hal.pipeline.binding")
        parser.expect(">")
        return cls(constants, bindings)
