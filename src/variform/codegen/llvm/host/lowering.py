"""The walk over a host program's blocks, and the lifetimes of its buffers.

A block of ops holds one use of each buffer that it allocates or is handed, and gives that up after
the last op that needs it. What it yields comes with a use for the receiver.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from variform.codegen.llvm.host.values import Scalar, Value, blocks_of
from variform.codegen.llvm.host.writer import HostWriter
from variform.host_ops import ARITHMETIC, HOST_OPS
from variform.runtime.interpreter import Block

Op = Sequence[Any]
# Like the interpreter's, with values in place of registers.
Rule = Callable[..., Sequence[Value] | None]

_SAME = "same"


class Global(NamedTuple):
    """The first of its words, and what was stored."""

    position: int
    value: Value


@dataclass
class Environment:
    """What the functions of one variant share. `exports` is empty until a variant is chosen."""

    architecture: str
    variants: Sequence[str]
    exports: Mapping[str, Any] = field(default_factory=dict)
    globals: dict[str, Global] = field(default_factory=dict)
    global_words: int = 0
    segments: int = 0
    draws_entropy: bool = False


class Lowering:
    def __init__(self, rules: Mapping[str, Rule], writer: HostWriter, shared: Environment) -> None:
        self.writer = writer
        self.environment = shared
        self.owners: dict[str, str] = {}  # The first input that has each symbol.
        self._rules = rules
        self._names: dict[int, Value] = {}
        self._held: dict[str, int] = {}  # The position of the last op that needs each block.

    def hold(self, value: Value) -> Value:
        """Makes the current block answer for a use that has been counted."""
        self._held.update(dict.fromkeys(blocks_of(value), 0))
        return value

    def retain(self, value: Value) -> None:
        for block in blocks_of(value):
            self.writer.count_use(block, 1)

    def lower(
        self, block: Block, arguments: Sequence[Value], owns_arguments: bool = True
    ) -> list[Value]:
        outer, self._held = self._held, {}
        ops = list(_flattened(block[1]))
        last = {number: at for at, op in enumerate(ops) for number in _uses(op)}
        last |= dict.fromkeys(block[2], len(ops))
        self._names.update(zip(block[0], arguments, strict=True))
        for argument in arguments if owns_arguments else ():
            self.hold(argument)
        self._release_unneeded(block[0], last, -1)
        for position, op in enumerate(ops):
            self._lower_op(*op)
            if op[0] not in ARITHMETIC or op[0] == "arith.select":
                self._release_unneeded([*op[1], *_operands(op)], last, position)
        results = [self._names[number] for number in block[2]]
        for result in results:
            if not any(self._held.pop(each, None) is not None for each in blocks_of(result)):
                self.retain(result)
        self._release_unneeded((), last, len(ops))
        self._held = outer
        return results

    def lower_isolated(self, block: Block, arguments: Sequence[Value]) -> list[Value]:
        """For a block that numbers its values by itself."""
        outer, self._names = self._names, {}
        results = self.lower(block, arguments, owns_arguments=False)
        self._names = outer
        return results

    def _lower_op(
        self, name: str, results: list[int], operands: list[Any], attributes: Any, blocks: Any
    ) -> None:
        names = self._names
        values = [
            [names[each] for each in operand] if isinstance(operand, list) else names[operand]
            for operand in operands
        ]
        given: Any = values
        if name != _SAME:
            given = self._rules[name](self, *values, *blocks, **attributes)
        names.update(zip(results, given or (), strict=True))

    def _release_unneeded(self, touched: Sequence[int], last: Mapping[int, int], now: int) -> None:
        for number in touched:
            if not isinstance(value := self._names[number], Scalar):
                for block in filter(self._held.__contains__, blocks_of(value)):
                    self._held[block] = max(self._held[block], last.get(number, now))
        for block in [block for block, until in self._held.items() if until <= now]:
            del self._held[block]
            self.writer.count_use(block, -1)


def _flattened(ops: Sequence[Op]) -> Iterator[Op]:
    """Without `hal.device.memoize`: compiled, its body takes less time than a lookup would."""
    for op in ops:
        if op[0] == "hal.device.memoize":
            _, inner, given = op[4][0]
            yield from _flattened(inner)
            yield _SAME, op[1], given, {}, []
        else:
            assert op[0] in HOST_OPS
            yield op


def _operands(op: Op) -> Iterator[int]:
    for operand in op[2]:
        yield from operand if isinstance(operand, list) else (operand,)


def _uses(op: Op) -> Iterator[int]:
    yield from _operands(op)
    for _, ops, results in op[4]:
        yield from results
        for inner in ops:
            yield from _uses(inner)
