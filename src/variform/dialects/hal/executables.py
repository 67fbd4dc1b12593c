"""Executables, their variants, and the ops that refer to them."""

from variform.dialects.hal.syntax import ATTRIBUTES, group
from variform.dialects.hal.types import (
    DEVICE,
    EXECUTABLE,
    DeviceType,
    ExecutableTargetAttr,
    LayoutAttr,
)
from variform.ir.attributes import ElementsAttr, SymbolRefAttr
from variform.ir.builtin import ModuleOp
from variform.ir.core import Block, Operation, Region
from variform.ir.declaration import Codec
from variform.ir.fields import (
    ANY,
    INDEX_INT,
    STRING,
    SYMBOL,
    Attr,
    Body,
    Operand,
    Operands,
    OptionalAttr,
    OptionalBody,
    Result,
    instance_of,
)
from variform.ir.interning import Attribute, Type
from variform.ir.op_parser import Parser
from variform.ir.op_printer import Printer
from variform.ir.symbols import Symbol, SymbolCache, SymbolTable, SymbolUser, lookup_symbol
from variform.ir.traits import IsolatedFromAbove, NoTerminator, Pure, Terminator
from variform.ir.types import I1, I64, INDEX, FunctionType

_PATH: Codec[tuple[str, ...]] = Codec(
    "symbol reference", instance_of(SymbolRefAttr).accepts, SymbolRefAttr, lambda a: a.path
)


class ReturnOp(Terminator, Pure):
    name = "hal.return"
    values = Operands()
    syntax = "typed($values) attr-dict"


def returned_types(block: Block) -> list[Type] | None:
    return [v.type for v in block.last.operands] if isinstance(block.last, ReturnOp) else None


def _argument_types(block: Block) -> list[Type]:
    return [argument.type for argument in block.arguments]


class ConditionOp(IsolatedFromAbove):
    """Host logic that says whether a device can run the variant."""

    name = "hal.executable.condition"
    body = Body()
    syntax = f"arguments($body) `->` custom<result>() {ATTRIBUTES} $body"

    def print_result(self, printer: Printer) -> str:
        return "i1"

    @classmethod
    def parse_result(cls, parser: Parser) -> None:
        position = parser.start
        if parser.result_types() != [I1]:
            parser.fail("a condition must return one i1", position)

    def implied_parts(self) -> tuple[dict[str, Attribute], list[Region]]:
        types = [type for block in self.regions[0].blocks[:1] for type in _argument_types(block)]
        return {"function_type": FunctionType(tuple(types), (I1,))}, []

    def drop_implied_parts(self) -> None:
        stated = self.attributes.pop("function_type", None)
        if stated and self.regions and stated is not self.implied_parts()[0]["function_type"]:
            self.fail("must have the type of a function from its argument to one i1")

    def check(self) -> None:
        if not isinstance(self.parent, VariantOp):
            self.fail("must be in a hal.executable.variant")
        if [type(type_) for type_ in _argument_types(self.body)] != [DeviceType]:
            self.fail("must take a single !hal.device argument")
        if returned_types(self.body) != [I1]:
            self.fail("must have a single i1 result")


class ExportOp(Symbol, IsolatedFromAbove):
    """`count` gives the workgroup counts from the device and the workload."""

    name = "hal.executable.export"
    sym_name = Attr(STRING)
    ordinal = Attr(INDEX_INT)
    layout = Attr(instance_of(LayoutAttr))
    count = OptionalBody()
    sym_visibility = OptionalAttr(STRING)
    workgroup_size = OptionalAttr(ANY)
    syntax = (
        f"$sym_visibility $sym_name {group('ordinal', '$ordinal')} {group('layout', '$layout')}"
        " (`count` arguments($count) `->` `(` `index` `,` `index` `,` `index` `)` $count^)?"
        f" (` ` `<` `workgroup_size` `=` $workgroup_size^ `>`)? {ATTRIBUTES}"
    )

    def implied_parts(self) -> tuple[dict[str, Attribute], list[Region]]:
        return {}, [Region()]

    def drop_implied_parts(self) -> None:
        if any(region.blocks for region in self.regions[1:]):
            self.fail("has a condition of its own, which is not supported")
        self.regions = self.regions[:1]

    def check(self) -> None:
        if self.count is None:
            return
        types = _argument_types(self.count)
        if types[:1] != [DEVICE] or set(types[1:]) - {INDEX}:
            self.fail("needs a count region that takes a !hal.device and then indices")
        if returned_types(self.count) != [INDEX] * 3:
            self.fail("needs a count region that returns three indices")


class ScratchOp(IsolatedFromAbove, SymbolUser):
    """The private bytes that each thread needs to run an export, from its workload."""

    name = "hal.executable.scratch"
    export = Attr(SYMBOL)
    body = Body()
    syntax = f"$export arguments($body) `->` `index` {ATTRIBUTES} $body"

    def check(self) -> None:
        if set(_argument_types(self.body)) - {INDEX} or returned_types(self.body) != [INDEX]:
            self.fail("must take indices and return one")

    def check_references(self, symbols: SymbolCache) -> None:
        if not isinstance(symbols.lookup(self, self.export), ExportOp):
            self.fail(f"refers to an undefined export @{self.export}")


class CostOp(IsolatedFromAbove):
    """For profiles: from an export's workload, the arithmetic operations in its contractions, and
    then the most bytes that it touches of each tensor argument."""

    name = "hal.executable.cost"
    export = Attr(STRING)
    body = Body()
    syntax = f"$export arguments($body) {ATTRIBUTES} $body"

    def check(self) -> None:
        results = returned_types(self.body)
        if not results or {*_argument_types(self.body), *results} != {INDEX}:
            self.fail("must take and return indices")


class CodeOp(Operation):
    """A variant's linked code, and JSON that tells its driver how to load it."""

    name = "hal.executable.code"
    data = Attr(instance_of(ElementsAttr))
    details = Attr(STRING)
    syntax = f"{group('data', '$data')} {group('details', '$details')} {ATTRIBUTES}"


class EndOp(Operation):
    """IREE's generic form ends a body with one of these. They aren't kept."""

    def check(self) -> None:
        self.fail("must be the last op of the executable or variant that it ends")


class VariantEndOp(EndOp):
    name = "hal.executable.variant_end"


class ExecutableEndOp(EndOp):
    name = "hal.executable_end"


class Container(Symbol, SymbolTable, IsolatedFromAbove, NoTerminator):
    def drop_implied_parts(self) -> None:
        for block in (block for region in self.regions for block in region.blocks):
            if (
                block.last
                and type(block.last) is self.implied_terminator
                and not block.last.results
            ):
                block.last.erase()


class VariantOp(Container):
    """Holds a module of kernels until code generation, and their code after it."""

    name = "hal.executable.variant"
    implied_terminator = VariantEndOp
    sym_name = Attr(STRING)
    target = Attr(instance_of(ExecutableTargetAttr))
    body = Body()
    sym_visibility = OptionalAttr(STRING)
    syntax = f"$sym_visibility $sym_name {group('target', '$target')} {ATTRIBUTES} $body"

    @property
    def condition(self) -> ConditionOp | None:
        return next((op for op in self.body if isinstance(op, ConditionOp)), None)

    @property
    def exports(self) -> list[ExportOp]:
        return [op for op in self.body if isinstance(op, ExportOp)]

    @property
    def kernels(self) -> ModuleOp:
        return next(op for op in self.body if isinstance(op, ModuleOp))

    @property
    def code(self) -> CodeOp:
        return next(op for op in self.body if isinstance(op, CodeOp))

    def check(self) -> None:
        if sum(isinstance(op, ConditionOp) for op in self.body) > 1:
            self.fail("may hold only one condition op")


class ExecutableOp(Container):
    name = "hal.executable"
    implied_terminator = ExecutableEndOp
    sym_name = Attr(STRING)
    body = Body()
    sym_visibility = OptionalAttr(STRING)
    syntax = f"$sym_visibility $sym_name {ATTRIBUTES} $body"

    @property
    def variants(self) -> list[VariantOp]:
        return [op for op in self.body if isinstance(op, VariantOp)]


def find_export(user: Operation, path: tuple[str, ...], symbols: SymbolCache | None) -> ExportOp:
    """Resolves `@executable::@variant::@export`, or `@executable::@export` in any variant."""
    lookup = lookup_symbol if symbols is None else symbols.lookup
    executable = lookup(user, path[0])
    if isinstance(executable, ExecutableOp) and len(path) == 2:
        first = next((op for op in executable.body if isinstance(op, VariantOp)), None)
        path = path if first is None else (path[0], first.sym_name, path[1])
    export = lookup(user, SymbolRefAttr(path))
    if not isinstance(export, ExportOp):
        user.fail(f"refers to an undefined export @{'::@'.join(path)}")
    return export


class LookupOp(SymbolUser):
    """The executable, with whichever variant suits the device. If none does, loading fails."""

    name = "hal.executable.lookup"
    device = Operand(DeviceType)
    executable = Attr(SYMBOL)
    result = Result(EXECUTABLE)
    syntax = (
        f"{group('device', 'typed($device)')} {group('executable', '$executable')}"
        f" `:` type($result) {ATTRIBUTES}"
    )

    def check_references(self, symbols: SymbolCache) -> None:
        if not isinstance(symbols.lookup(self, self.executable), ExecutableOp):
            self.fail(f"refers to an undefined executable @{self.executable}")


class CreateOp(SymbolUser):
    """Loads one variant's code."""

    name = "hal.executable.create"
    device = Operand(DeviceType)
    affinity = Operand(I64)
    target = Attr(_PATH, "executable_target")
    result = Result(EXECUTABLE)
    syntax = (
        f"{group('device', 'typed($device)')} {group('affinity', '$affinity')}"
        f" {group('target', '$target')} `:` type($result) {ATTRIBUTES}"
    )

    def check_references(self, symbols: SymbolCache) -> None:
        if not isinstance(symbols.lookup(self, SymbolRefAttr(self.target)), VariantOp):
            self.fail(f"refers to an undefined variant @{'::@'.join(self.target)}")


class LookupFunctionOp(Pure, SymbolUser):
    name = "hal.executable.lookup.function"
    executable = Operand(EXECUTABLE)
    function = Attr(_PATH, "entry_point")
    result = Result(I64)
    syntax = (
        f"{group('target', 'typed($executable)')} {group('function', '$function')}"
        f" `:` type($result) {ATTRIBUTES}"
    )

    def check_references(self, symbols: SymbolCache) -> None:
        find_export(self, self.function, symbols)


class CalculateWorkgroupsOp(Pure, SymbolUser):
    """Runs an export's count region, in the variant that the device has chosen."""

    name = "hal.executable.calculate_workgroups"
    device = Operand(DeviceType)
    target = Attr(_PATH, "entry_point")
    workload = Operands(INDEX)
    x = Result(INDEX)
    y = Result(INDEX)
    z = Result(INDEX)
    syntax = (
        f"{group('device', 'typed($device)')} {group('target', '$target')}"
        f" (`workload` `(` `[` $workload^ `]` `)`)? `:` type(results) {ATTRIBUTES}"
    )

    def check_references(self, symbols: SymbolCache) -> None:
        find_export(self, self.target, symbols)
