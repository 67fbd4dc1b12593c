"""Writing ops as MLIR text."""

from collections.abc import Callable, Collection, Iterable, Sequence

from variform.ir.attribute_printer import AttributePrinter
from variform.ir.attributes import DictionaryAttr
from variform.ir.builtin import PROPERTIES
from variform.ir.core import Block, BlockArgument, Operation, Region, Value
from variform.ir.declaration import SEGMENT_SIZES
from variform.ir.traits import IsolatedFromAbove


class Printer(AttributePrinter):
    """Names each value and block when it is first mentioned.

    `print_custom` writes what follows an op's name. Without it, every op has the generic form.
    """

    def __init__(
        self,
        print_custom: Callable[[Operation, "Printer"], str | None] | None,
        locations: bool,
        aliases: bool,
    ) -> None:
        super().__init__(aliases)
        self._print_custom = print_custom
        self.locations = locations
        self.indent = ""
        self._default_dialect = "builtin"
        self._names: dict[Value, str] = {}
        self._labels: dict[Block, str] = {}
        self._result_count = self._argument_count = 0

    def value(self, value: Value) -> str:
        return self._names.get(value) or self._name(value)

    def values(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.value, values))

    def types_of(self, values: Iterable[Value]) -> str:
        return ", ".join([self.type(value.type) for value in values])

    def typed(self, values: Sequence[Value]) -> str:
        """`%a, %b : i32, f32`, or nothing."""
        return f"{self.values(values)} : {self.types_of(values)}" if values else ""

    def argument(self, argument: BlockArgument, attributes: DictionaryAttr | None = None) -> str:
        text = f"{self.value(argument)}: {self.type(argument.type)}"
        if attributes is not None and attributes.entries:
            text += f" {self.attribute(attributes)}"
        return f"{text} {self.attribute(argument.location)}" if self.locations else text

    def arguments(self, arguments: Iterable[BlockArgument]) -> str:
        return f"({', '.join(map(self.argument, arguments))})"

    def successor(self, block: Block) -> str:
        return self._labels.get(block, "^unknown")

    def attr_dict(self, op: Operation, elided: Collection[str] = (), keyword: bool = False) -> str:
        """The attributes that aren't `elided`, with a leading space; or nothing."""
        shown = {k: v for k, v in op.attributes.items() if k not in elided and k != SEGMENT_SIZES}
        return f"{' attributes' * keyword} {self.dictionary(shown)}" if shown else ""

    def region(self, region: Region, header: bool = True, whole: bool = False) -> str:
        """Without `header`, the entry block's arguments are for the op's syntax to write.

        Only a `whole` region shows an implicit terminator, and the label of an empty block.
        """
        outer, outer_dialect = self.indent, self._default_dialect
        self._default_dialect = region.owner.default_dialect if region.owner else ""
        self.indent = indent = outer + "  "
        self._labels.update((block, f"^bb{i}") for i, block in enumerate(region.blocks))
        lines = ["{"]
        for position, block in enumerate(region.blocks):
            is_blank = block.first is None and (whole or len(region.blocks) > 1)
            if position or (header and (block.arguments or is_blank)):
                arguments = self.arguments(block.arguments) if block.arguments else ""
                lines.append(f"{outer}{self._labels[block]}{arguments}:")
            for op in block:
                if op.next is not None or whole or not self._is_implicit(op):
                    lines.append(indent + self.operation(op))
        if whole and region.owner and (end := region.owner.implied_terminator):
            lines.append(indent + self.operation(end()))
        self.indent, self._default_dialect = outer, outer_dialect
        lines.append(outer + "}")
        return "\n".join(lines)

    def operation(self, op: Operation) -> str:
        text = ""
        if op.results:
            text = self.value(op.results[0])
            text = f"{text} = " if len(op.results) == 1 else f"{text[:-2]}:{len(op.results)} = "
        counts = self._result_count, self._argument_count
        custom = self._custom(op)
        text += self._generic(op) if custom is None else custom
        if op.regions and not op.operands and isinstance(op, IsolatedFromAbove):
            self._result_count, self._argument_count = counts
        return f"{text} {self.attribute(op.location)}" if self.locations else text

    def _custom(self, op: Operation) -> str | None:
        if self._print_custom is None or (text := self._print_custom(op, self)) is None:
            return None
        dialect, _, short = op.name.partition(".")
        return (short if dialect == self._default_dialect and "." not in short else op.name) + text

    def _generic(self, op: Operation) -> str:
        text = f"{self.string(op.name)}({self.values(op.operands)})"
        if op.successors:
            text += f"[{', '.join(map(self.successor, op.successors))}]"
        declared = op.declaration.attribute_keys.difference(op.discardable_keys)
        implied, regions = op.implied_parts()
        properties = {k: v for k, v in op.attributes.items() if k in declared} | implied
        if properties:
            text += f" <{self.dictionary(properties)}>"
        elif PROPERTIES in op.attributes:
            text += f" <{self.attribute(op.attributes[PROPERTIES])}>"
        if regions := [*op.regions, *regions]:
            text += f" ({', '.join([self.region(region, whole=True) for region in regions])})"
        others = {k: v for k, v in op.attributes.items() if k not in declared and k != PROPERTIES}
        if others:
            text += f" {self.dictionary(others)}"
        types = self.function_type([v.type for v in op.operands], [r.type for r in op.results])
        return f"{text} : {types}"

    def _is_implicit(self, terminator: Operation) -> bool:
        parent = terminator.parent
        if parent is None or terminator.__class__ is not parent.implicit_terminator:
            return False
        is_plain = not (terminator.operands or terminator.attributes or self.locations)
        return is_plain and parent.hides_terminator

    def _name(self, value: Value) -> str:
        owner = value.producer
        if owner is None:
            self._names[value] = f"%arg{self._argument_count}"
            self._argument_count += 1
            return self._names[value]
        name = f"%{self._result_count}"
        self._result_count += 1
        if len(owner.results) == 1:
            self._names[value] = name
            return name
        self._names.update((result, f"{name}#{result.index}") for result in owner.results)
        return self._names[value]
