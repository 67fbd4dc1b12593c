"""Reading ops from MLIR text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from variform.ir.attribute_parser import AttributeParser, Resources
from variform.ir.attributes import DictionaryAttr
from variform.ir.builtin import PROPERTIES, ModuleOp
from variform.ir.context import Context
from variform.ir.core import Block, BlockArgument, Operation, Region, Value
from variform.ir.diagnostics import IRError
from variform.ir.interning import Attribute, Type
from variform.ir.locations import Location
from variform.ir.traits import IsolatedFromAbove, Terminator
from variform.ir.types import OpaqueType

_Op = TypeVar("_Op", bound=Operation)
OpClass = type[Operation]
_UNKNOWN_TYPE = OpaqueType("<unknown>")


class Argument(NamedTuple):
    """A block argument that an op's syntax declares ahead of its region."""

    name: str
    type: Type
    position: int
    location: Location | str | None = None
    attributes: DictionaryAttr = DictionaryAttr()


class _ForwardReference(Value):
    """Stands for a value that the text defines later. `index` is where it was first used."""

    __slots__ = ()

    @property
    def block(self) -> None:
        return None


@dataclass
class _RegionScope:
    names: list[str] = field(default_factory=list)
    blocks: dict[str, Block] = field(default_factory=dict)
    undefined_blocks: dict[str, int] = field(default_factory=dict)


class Parser(AttributeParser):
    """`parse_custom` reads what follows an op's name, or gives None if it has no custom form."""

    def __init__(
        self,
        text: str,
        context: Context,
        parse_custom: Callable[[OpClass, "Parser"], Operation | None],
        filename: str,
        first_line: int,
        resources: Resources | None,
    ) -> None:
        super().__init__(text, context, filename, first_line, resources)
        self._parse_custom = parse_custom
        self._values: dict[str, Value] = {}
        self._forward: dict[str, _ForwardReference] = {}
        self._scope = _RegionScope()
        self._open_ops: list[OpClass] = [ModuleOp]
        self._in_custom_form = False
        self._late_locations: list[tuple[Operation | BlockArgument, str, int]] = []

    def module(self) -> ModuleOp:
        block = Block()
        while self.token:
            if self.token == "{-#":
                self.metadata()
            elif self.token[0] in "#!":
                self.define_alias()
            else:
                block.insert(self._operation())
        self._close_scope()
        self._refuse_forward_references()
        for holder, alias, position in self._late_locations:
            location = self.use_alias(alias, position)
            if not isinstance(location, Location):
                self.fail("expected location attribute", position)
            holder.location = location
        if isinstance(only := block.first, ModuleOp) and only is block.last:
            only.detach()
            return only
        return ModuleOp.create(regions=[Region(block)], location=self.location(0))

    # What an op's syntax is made of.

    @property
    def at_operand(self) -> bool:
        return self.token[:1] == "%"

    def operand(self) -> Value:
        value = self._values.get(self.token)
        if value is None:
            if len(self.token) < 2 or not self.at_operand:
                self.expected("SSA operand")
            name = self.token.removesuffix("#0")
            value = self._values.get(name) or self._forward.get(name)
            if value is None:
                if name.partition("#")[0] in self._values:
                    self.fail("reference to invalid result number")
                value = self._forward[name] = _ForwardReference(_UNKNOWN_TYPE, self.start)
        self.advance()
        return value

    def operands(self) -> list[Value]:
        """Any number, with commas between."""
        values = [self.operand()] if self.at_operand else []
        while values and self.token == "," and self.peek().startswith("%"):
            self.advance()
            values.append(self.operand())
        return values

    def operand_or_integer(self) -> Value | int:
        return self.operand() if self.at_operand else self.int64()

    def typed(self) -> list[Value]:
        """`%a, %b : i32, f32`, or nothing."""
        values = self.operands()
        if values:
            self.expect(":")
            self.annotate(values, self.types())
        return values

    def annotate(self, values: Sequence[Value], types: Sequence[Type]) -> None:
        """Checks the types that the text has just given to some operands."""
        if len(values) != len(types):
            self._fail_behind(f"{len(values)} operands present, but expected {len(types)}")
        for value, type in zip(values, types, strict=True):
            if value.type is _UNKNOWN_TYPE:
                value.type = type
            elif value.type is not type:
                known = (*self._values.items(), *self._forward.items())
                name = next((name for name, other in known if other is value), "")
                self._fail_behind(
                    f"use of value '{name}' expects different type than prior uses: "
                    f"'{type}' vs '{value.type}'",
                    name,
                )

    def attr_dict(self, keyword: bool = False) -> dict[str, Attribute]:
        present = self.accept("attributes") if keyword else self.token == "{"
        return self.dictionary() if present else {}

    def with_attr_dict(self, op: _Op, keyword: bool = False) -> _Op:
        """Adds a trailing dictionary to an op that a hook has built."""
        op.attributes = self.attr_dict(keyword) | op.attributes
        return op

    def successor(self) -> Block:
        if len(self.token) < 2 or self.token[0] != "^":
            self.expected("block name")
        scope = self._scope
        if self.token not in scope.blocks:
            scope.blocks[self.token] = Block()
            scope.undefined_blocks[self.token] = self.start
        return scope.blocks[self.advance()]

    def new_name(self) -> str:
        """The name of a value that is being defined."""
        if len(self.token) < 2 or self.token[0] != "%" or "#" in self.token:
            self.expected("valid ssa identifier")
        return self.advance()

    def argument(self, with_attributes: bool = False) -> Argument:
        position, name = self.start, self.new_name()
        self.expect(":")
        type = self.type()
        attributes = DictionaryAttr.of(self.attr_dict() if with_attributes else {})
        return Argument(name, type, position, self.trailing_location(), attributes)

    def arguments(self) -> list[Argument]:
        return self.listed("(", self.argument, ")")

    def trailing_location(self) -> Location | str | None:
        """An optional `loc(...)`. An alias that the text defines later is given by name."""
        if not self.accept("loc"):
            return None
        alias = self.peek()
        if alias.startswith("#") and alias not in self.aliases:
            self.expect("(")
            self.advance()
            self.expect(")")
            return alias
        return self.parenthesized_location()

    def region(self, arguments: Sequence[Argument] = ()) -> Region:
        """`{...}`. In a custom form, an implicit terminator is added where it is left out."""
        self.descend()
        position = self.start
        self.expect("{")
        owner, is_custom = self._open_ops[-1], self._in_custom_form
        outer_scope, self._scope = self._scope, _RegionScope()
        outer_names = self._values, self._forward
        is_isolated = is_custom and issubclass(owner, IsolatedFromAbove)
        if is_isolated:
            self._values, self._forward = {}, {}
        region = Region()
        if arguments and self.token.startswith("^"):
            self.fail("invalid block name in region with named arguments")
        if arguments or self.token[:1] not in ("^", "}"):
            self._block(region.add_block(Block()), arguments)
        while self.token != "}":
            self._labelled_block(region)
        self.advance()
        self._close_scope()
        if is_isolated:
            self._refuse_forward_references()
            self._values, self._forward = outer_names
        self._scope, self._in_custom_form = outer_scope, is_custom
        self.depth -= 1
        if is_custom and owner.implicit_terminator is not None:
            block = region.blocks[-1] if region.blocks else region.add_block(Block())
            if not isinstance(block.last, Terminator):
                block.insert(owner.implicit_terminator()).location = self.location(position)
        return region

    # Blocks and ops.

    def _labelled_block(self, region: Region) -> None:
        position, label = self.start, self.token
        block = self.successor()
        if self._scope.undefined_blocks.pop(label, None) is None:
            self.fail(f"redefinition of block '{label}'", position)
        arguments = self.arguments() if self.token == "(" else []
        self.expect(":")
        self._block(region.add_block(block), arguments)

    def _block(self, block: Block, arguments: Sequence[Argument]) -> None:
        for name, type, position, location, _ in arguments:
            argument = block.add_argument(type)
            argument.location = self.location(position)
            self._locate(argument, location, position)
            self._define(name, argument, position)
        while self.token != "}" and self.token[:1] != "^":
            block.insert(self._operation())

    def _operation(self) -> Operation:
        position = self.start
        names: list[tuple[str, int]] = []
        if self.token[:1] == "%":
            names.append(self._result_group())
            while self.token == ",":
                self.advance()
                names.append(self._result_group())
            self.expect("=")
        location = self.location()
        is_custom = self._in_custom_form = self.token[:1] != '"'
        op_class = self._custom_class() if is_custom else self._generic_class()
        self._open_ops.append(op_class)
        try:
            op = self._parse_custom(op_class, self) if is_custom else self._generic(op_class)
            if op is None:
                raise IRError(location, f"'{op_class.name}' has no custom assembly form")
        except IRError as error:
            raise error.at(location) from None
        self._open_ops.pop()
        op.location = location
        op.drop_implied_parts()
        for key, default in op.declaration.defaults:
            if op.attributes.get(key) is default:
                del op.attributes[key]
        if self.token == "loc":
            self._locate(op, self.trailing_location(), position)
        if len(names) == len(op.results) == 1 == names[0][1]:
            self._define(names[0][0], op.results[0], position)
        elif names:
            self._define_results(op, names, position)
        return op

    def _result_group(self) -> tuple[str, int]:
        name = self.new_name()
        if self.token != ":":
            return name, 1
        self.advance()
        if (count := self.integer()) < 1:
            self._fail_behind("expected named operation to have at least 1 result")
        return name, count

    def _define_results(self, op: Operation, names: list[tuple[str, int]], position: int) -> None:
        given = sum(count for _, count in names)
        if given != len(op.results):
            if not op.results:
                self.fail("cannot name an operation with no results", position)
            defined = f"operation defines {len(op.results)} results"
            self.fail(f"{defined} but was provided {given} to bind", position)
        results = iter(op.results)
        for name, count in names:
            self._define(name, next(results), position)
            for number in range(1, count):
                self._define(f"{name}#{number}", next(results), position)

    def _custom_class(self) -> OpClass:
        name = self.token
        found = self.context.op(name)
        if found is None:
            if not self.at_keyword:
                self.expected("operation name in quotes")
            spellings = (f"{outer.default_dialect}.{name}" for outer in reversed(self._open_ops))
            found = next(filter(None, map(self.context.op, spellings)), None)
            if found is None:
                self.fail(f"custom op '{name}' is unknown")
        self.advance()
        return found

    def _generic_class(self) -> OpClass:
        position, name = self.start, self.string()
        if found := self.context.op(name):
            return found
        dialect = name.partition(".")[0]
        if not name:
            self.fail("empty operation name is invalid", position)
        if self.context.dialect(dialect):
            self.fail(f"unregistered operation '{name}' found in dialect ('{dialect}')", position)
        if not self.context.allow_unregistered:
            advice = "use --allow-unregistered-dialect if this is intended"
            self.fail(f"operation '{name}' is of an unregistered dialect: {advice}", position)
        return self.context.unregistered_op(name)

    def _generic(self, op_class: OpClass) -> Operation:
        operands = self.listed("(", self.operand, ")")
        successors = self.listed("[", self.successor, "]") if self.token == "[" else []
        attributes: dict[str, Attribute] = {}
        if self.accept("<"):
            if self.context.op(op_class.name):
                attributes = self.dictionary()
            else:
                attributes[PROPERTIES] = self.attribute()
            self.expect(">")
        regions = self.listed("(", self.region, ")") if self.token == "(" else []
        attributes |= self.attr_dict()
        self.expect(":")
        type = self.function_type()
        self.annotate(operands, type.inputs)
        return op_class.create(operands, type.results, attributes, regions, successors)

    # Names.

    def _locate(
        self, holder: Operation | BlockArgument, location: Location | str | None, position: int
    ) -> None:
        if isinstance(location, str):
            self._late_locations.append((holder, location, position))
        elif location is not None:
            holder.location = location

    def _define(self, name: str, value: Value, position: int) -> None:
        if name in self._values:
            self.fail(f"redefinition of SSA value '{name}'", position)
        self._values[name] = value
        self._scope.names.append(name)
        if self._forward and (reference := self._forward.pop(name, None)):
            if reference.type not in (_UNKNOWN_TYPE, value.type):
                defined = f"definition of SSA value '{name}' has type '{value.type}'"
                self.fail(f"{defined}, but it was used as '{reference.type}'", position)
            reference.replace_uses(value)

    def _close_scope(self) -> None:
        for position in self._scope.undefined_blocks.values():
            self.fail("reference to an undefined block", position)
        for name in self._scope.names:
            del self._values[name]

    def _refuse_forward_references(self) -> None:
        for reference in self._forward.values():
            self.fail("use of undeclared SSA value name", reference.index)

    def _fail_behind(self, message: str, culprit: str = "") -> None:
        """Fails at the last place where `culprit` was written, or else at the last token."""
        position = self.text.rfind(culprit, 0, self.start) if culprit else -1
        if position < 0:
            self.fail_after_last_token(message)
        self.fail(message, position)
