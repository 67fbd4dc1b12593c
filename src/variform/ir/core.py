"""Values, ops, blocks and regions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NoReturn, Self, TypeVar

from variform.ir.declaration import Declaration, DeclaringType
from variform.ir.diagnostics import IRError
from variform.ir.expressions import Size
from variform.ir.interning import Attribute, Type
from variform.ir.locations import UNKNOWN, Location

_Op = TypeVar("_Op", bound="Operation")
_serials = itertools.count()


class Value:
    """An SSA value. `users` counts, for each op that uses it, the operands that do.

    `memo` is the value as an expression, once `dialects.sizes` has read it. Changing an op's
    operands drops the memos of its results, and of what is computed from those.
    """

    __slots__ = ("index", "memo", "producer", "serial", "type", "users")

    def __init__(self, type: Type, index: int) -> None:
        # The op whose result this is; None for a block argument.
        self.producer: Operation | None = None
        self.type = type
        self.index = index
        self.users: dict[Operation, int] = {}
        self.memo: Size | None = None
        self.serial = next(_serials)

    @property
    def sort_key(self) -> tuple[Any, ...]:
        """Orders values by age, so that expressions over them come out the same on every run."""
        return (1, self.serial)

    @property
    def block(self) -> Block | None:
        raise NotImplementedError

    def replace_uses(self, new: Value, where: Callable[[Operation], bool] | None = None) -> None:
        if new is self:
            return
        for user in [user for user in self.users if where is None or where(user)]:
            new.users[user] = new.users.get(user, 0) + self.users.pop(user)
            user.operands = tuple([new if old is self else old for old in user.operands])
            if user.results and user.results[0].memo is not None:
                user.drop_memos()


class OpResult(Value):
    __slots__ = ("owner",)
    producer: Operation

    def __init__(self, type: Type, owner: Operation, index: int) -> None:
        self.type = type
        self.index = index
        self.users = {}
        self.memo = None
        self.serial = next(_serials)
        self.owner = self.producer = owner

    @property
    def block(self) -> Block | None:
        return self.owner.block


class BlockArgument(Value):
    __slots__ = ("location", "owner")

    def __init__(self, type: Type, owner: Block, index: int) -> None:
        super().__init__(type, index)
        self.owner = owner
        self.location: Location = UNKNOWN

    @property
    def block(self) -> Block:
        return self.owner


class Operation(metaclass=DeclaringType):
    """An op. A subclass declares its fields (see `fields`), and its traits as base classes."""

    __slots__ = (
        "_order",
        "attributes",
        "block",
        "location",
        "next",
        "operands",
        "previous",
        "regions",
        "results",
        "successors",
    )

    name: ClassVar[str] = ""
    declaration: ClassVar[Declaration]
    # The custom form (see `ir.syntax`), the terminator that it leaves out when that is empty,
    # and the dialect whose name it drops from the ops directly inside.
    syntax: ClassVar[str | None] = None
    implicit_terminator: ClassVar[type[Operation] | None] = None
    default_dialect: ClassVar[str] = ""
    # False if the implicit terminator may be left out of the text, but is always printed.
    hides_terminator: ClassVar[bool] = True
    # For the generic form: a terminator that isn't stored, and attributes that aren't properties.
    implied_terminator: ClassVar[type[Operation] | None] = None
    discardable_keys: ClassVar[tuple[str, ...]] = ()

    operands: tuple[Value, ...]
    results: tuple[OpResult, ...]
    attributes: dict[str, Attribute]
    regions: tuple[Region, ...]
    successors: tuple[Block, ...]
    location: Location
    block: Block | None
    previous: Operation | None
    next: Operation | None
    _order: int

    def __init__(
        self, *args: Any, type: Type | Sequence[Type] | None = None, **kwargs: Any
    ) -> None:
        """Takes the declared operands, attributes and regions, in order or by name.

        `type` gives the result types, where `infer_types` doesn't.
        """
        operands, attributes, given, successors = self.declaration.bind(args, kwargs)
        regions = given and [Region() if region is None else region for region in given]
        self._assemble(operands, attributes, regions, successors, UNKNOWN)
        if type is None:
            type = self.infer_types()
        self.define_results((type,) if isinstance(type, Type) else type)

    @classmethod
    def named(cls, name: str, **settings: Any) -> type[Self]:
        """A kind of op that differs from this one only in its name and some class variables."""
        return type(name, (cls,), {"name": name, **settings})

    @classmethod
    def create(
        cls,
        operands: Iterable[Value] = (),
        result_types: Iterable[Type] = (),
        attributes: Mapping[str, Attribute] | None = None,
        regions: Iterable[Region] = (),
        successors: Iterable[Block] = (),
        location: Location = UNKNOWN,
    ) -> Self:
        """Builds an op from its raw parts, whatever its declaration says."""
        op = object.__new__(cls)
        op._assemble(operands, {**attributes} if attributes else {}, regions, successors, location)
        op.define_results(result_types)
        return op

    def _assemble(
        self,
        operands: Iterable[Value],
        attributes: dict[str, Attribute],
        regions: Iterable[Region],
        successors: Iterable[Block],
        location: Location,
    ) -> None:
        self.block = self.previous = self.next = None
        self.operands = operands = tuple(operands)
        for operand in operands:
            users = operand.users
            users[self] = users[self] + 1 if self in users else 1
        self.attributes = attributes
        self.regions = self.successors = ()
        if regions:
            self.regions = tuple(regions)
            for region in self.regions:
                region.owner = self
        if successors:
            self.set_successors(successors)
        self.location = location

    def define_results(self, types: Iterable[Type]) -> None:
        # Most ops have one result, for which this loop is faster than a comprehension.
        results: tuple[OpResult, ...] = ()
        for type in types:
            results += (OpResult(type, self, len(results)),)
        self.results = results

    # What a subclass may define. `rewriter` also looks for a method `canonicalize`, and `syntax`
    # for `print_syntax` and `parse_syntax`.

    def infer_types(self) -> Sequence[Type]:
        """The result types that follow from the operands and attributes."""
        return self.declaration.default_result_types(self)

    def check(self) -> None:
        """Verifies what the declaration can't. Every base class's `check` runs too."""

    def fold(self, constants: Sequence[Attribute | None]) -> Sequence[Value | Attribute] | None:
        """What the results equal, given the operands that are constant. Changes no IR."""
        return None

    def materialize(self, constant: Attribute, type: Type) -> Operation:
        """A constant op for an attribute that `fold` gave."""
        raise NotImplementedError(self.name)

    def implied_parts(self) -> tuple[dict[str, Attribute], list[Region]]:
        """Attributes and regions that aren't stored, and that MLIR's generic form has."""
        return {}, []

    def drop_implied_parts(self) -> None:
        """Called on an op that has just been read, and is not yet verified."""

    def fail(self, message: str) -> NoReturn:
        raise IRError(self.location, f"'{self.name}' op {message}")

    # Structure.

    @property
    def parent(self) -> Operation | None:
        region = self.block.region if self.block else None
        return region.owner if region else None

    @property
    def is_unused(self) -> bool:
        for result in self.results:  # noqa: SIM110 (twice as fast as `any`)
            if result.users:
                return False
        return True

    def ancestors(self) -> Iterator[Operation]:
        """This op, then each op around it."""
        op: Operation | None = self
        while op is not None:
            yield op
            op = op.parent

    def enclosing(self, kind: type[_Op]) -> _Op | None:
        """The nearest of `ancestors` that is of a kind."""
        op: Operation | None = self
        while op is not None and not isinstance(op, kind):
            op = op.parent
        return op

    def contains(self, other: Operation) -> bool:
        op: Operation | None = other
        while op is not None and op is not self:
            op = op.parent
        return op is self

    def defines(self, value: Value) -> bool:
        """Whether a value is defined inside this op's regions."""
        parent = value.block.parent if value.block else None
        return parent is not None and self.contains(parent)

    def captured_values(self) -> list[Value]:
        """The values that this op's regions use and don't define."""
        inside = self.walk()[1:]
        blocks = {op.block for op in inside}
        used = {value: None for op in inside for value in op.operands}
        return [value for value in used if value.block not in blocks]

    def is_before(self, other: Operation) -> bool:
        """Whether this op comes before another in their block."""
        assert self.block is not None and self.block is other.block
        if not self.block._is_numbered:
            for order, op in enumerate(self.block):
                op._order = order
            self.block._is_numbered = True
        return self._order < other._order

    def walk(self) -> list[Operation]:
        """This op and all inside it, each before its contents. Safe to edit while iterating."""
        found: list[Operation] = []
        _collect(self, found)
        return found

    def find_all(self, kind: type[_Op]) -> list[_Op]:
        return [op for op in self.walk() if isinstance(op, kind)]

    # Edits.

    def set_operands(self, operands: Iterable[Value]) -> None:
        operands = tuple(operands)
        for operand in self.operands:
            operand.users.pop(self, None)
        self.operands = operands
        for operand in operands:
            operand.users[self] = operand.users.get(self, 0) + 1
        self.drop_memos()

    def drop_memos(self) -> None:
        pending = [self]
        while pending:
            for result in pending.pop().results:
                if result.memo is not None:
                    result.memo = None
                    pending += result.users

    def set_operand(self, index: int, value: Value) -> None:
        self.set_operands((*self.operands[:index], value, *self.operands[index + 1 :]))

    def set_successors(self, successors: Iterable[Block]) -> None:
        for successor in self.successors:
            successor.predecessors.pop(self, None)
        self.successors = tuple(successors)
        for successor in self.successors:
            successor.predecessors[self] = None

    def erase_results(self, indices: Collection[int]) -> None:
        """Removes results that nothing uses."""
        assert not any(self.results[index].users for index in indices)
        self.results = tuple(result for result in self.results if result.index not in indices)
        for index, result in enumerate(self.results):
            result.index = index

    def drop_references(self) -> None:
        """Stops using this op's operands and successors."""
        for operand in self.operands:
            operand.users.pop(self, None)
        self.operands = ()
        if self.successors:
            self.set_successors(())

    def detach(self) -> None:
        block = self.block
        if block is None:
            return
        if self.previous is None:
            block.first = self.next
        else:
            self.previous.next = self.next
        if self.next is None:
            block.last = self.previous
        else:
            self.next.previous = self.previous
        self.block = self.previous = self.next = None

    def erase(self) -> None:
        """Removes an op whose results nothing outside it uses."""
        for op in self.walk() if self.regions else (self,):
            op.drop_references()
        assert self.is_unused, f"{self.name} is still used"
        self.detach()

    def replace_with(self, *values: Value) -> None:
        """Gives the users of each result one of `values` in its place, and erases this op."""
        for result, value in zip(self.results, values, strict=True):
            result.replace_uses(value)
        self.erase()

    def move_before(self, other: Operation) -> None:
        assert other.block is not None
        self.detach()
        other.block.insert(self, before=other)

    def clone(self, mapping: dict[Value, Value] | None = None) -> Self:
        """A deep copy. Operands go through `mapping`, which learns the new values."""
        mapping = {} if mapping is None else mapping
        operands = tuple(map(mapping.get, self.operands, self.operands))
        regions = self.regions and [region.clone(mapping) for region in self.regions]
        copy = object.__new__(type(self))
        copy._assemble(operands, self.attributes.copy(), regions, self.successors, self.location)
        results: tuple[OpResult, ...] = ()
        for result in self.results:
            mapping[result] = new = OpResult(result.type, copy, result.index)
            results += (new,)
        copy.results = results
        return copy


def _collect(op: Operation, found: list[Operation]) -> None:
    # The compiler's hottest loop. The parser limits how deep regions nest, so recursion is safe.
    found.append(op)
    for region in op.regions:
        for block in region.blocks:
            inner = block.first
            while inner is not None:
                if inner.regions:
                    _collect(inner, found)
                else:
                    found.append(inner)
                inner = inner.next


class Block:
    """Arguments, and a linked list of ops. `predecessors` holds the ops that branch to it."""

    __slots__ = ("_is_numbered", "arguments", "first", "last", "predecessors", "region")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments = [BlockArgument(type, self, i) for i, type in enumerate(argument_types)]
        self.first: Operation | None = None
        self.last: Operation | None = None
        self.region: Region | None = None
        self.predecessors: dict[Operation, None] = {}
        self._is_numbered = True

    def __iter__(self) -> Iterator[Operation]:
        """The ops in order. The current one may be erased or moved."""
        op = self.first
        while op is not None:
            following = op.next
            yield op
            op = following

    def __reversed__(self) -> Iterator[Operation]:
        op = self.last
        while op is not None:
            preceding = op.previous
            yield op
            op = preceding

    @property
    def parent(self) -> Operation | None:
        return self.region.owner if self.region else None

    @property
    def terminator(self) -> Operation:
        assert self.last is not None
        return self.last

    def without_terminator(self) -> list[Operation]:
        ops, op = [], self.first
        while op is not None and (following := op.next) is not None:
            ops.append(op)
            op = following
        return ops

    def insert(self, op: _Op, before: Operation | None = None) -> _Op:
        """Adds a detached op before another, or at the end."""
        assert op.block is None
        previous = self.last if before is None else before.previous
        op.block, op.previous, op.next = self, previous, before
        if previous is None:
            self.first = op
        else:
            previous.next = op
        if before is None:
            self.last = op
            op._order = 0 if previous is None else previous._order + 1
        else:
            before.previous = op
            op._order, self._is_numbered = 0, False
        return op

    def extend(self, ops: Iterable[Operation]) -> None:
        """Moves ops, from wherever they are, to the end of this block."""
        for op in ops:
            op.detach()
            self.insert(op)

    def take_ops(self, first: Operation) -> None:
        """Moves an op, and all that follow it, to the end of this block."""
        op: Operation | None = first
        while op is not None:
            following = op.next
            op.detach()
            self.insert(op)
            op = following

    def add_argument(self, type: Type, index: int | None = None) -> BlockArgument:
        argument = BlockArgument(type, self, len(self.arguments))
        self.arguments.insert(argument.index if index is None else index, argument)
        if index is not None:
            self._renumber_arguments()
        return argument

    def erase_argument(self, index: int) -> None:
        assert not self.arguments[index].users
        del self.arguments[index]
        self._renumber_arguments()

    def _renumber_arguments(self) -> None:
        for index, argument in enumerate(self.arguments):
            argument.index = index


class Region:
    __slots__ = ("blocks", "owner")

    def __init__(self, *blocks: Block) -> None:
        self.blocks: list[Block] = []
        self.owner: Operation | None = None
        for block in blocks:
            self.add_block(block)

    def add_block(self, block: Block) -> Block:
        """Adds a block, taking it from the region that has it."""
        if block.region is not None:
            block.region.blocks.remove(block)
        block.region = self
        self.blocks.append(block)
        return block

    def insert_blocks(self, blocks: Sequence[Block], after: Block) -> None:
        """Adds blocks that no region lists."""
        for block in blocks:
            block.region = self
        position = self.blocks.index(after) + 1
        self.blocks[position:position] = blocks

    def clone(self, mapping: dict[Value, Value]) -> Region:
        copies = {block: Block(a.type for a in block.arguments) for block in self.blocks}
        for block, copy in copies.items():
            for argument, copied in zip(block.arguments, copy.arguments, strict=True):
                mapping[argument], copied.location = copied, argument.location
        for block, copy in copies.items():
            for op in block:
                cloned = copy.insert(op.clone(mapping))
                if op.successors:
                    cloned.set_successors([copies[successor] for successor in op.successors])
        if len(copies) > 1:
            # A block may use a value from one that is listed later.
            for op in (nested for copy in copies.values() for top in copy for nested in top.walk()):
                op.set_operands(mapping.get(operand, operand) for operand in op.operands)
        return Region(*copies.values())
