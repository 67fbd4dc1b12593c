"""Runs host programs, which are data.

Linking turns a function into a list of steps over a list of registers. What is known by then,
such as weights and the chosen variant's launch sizes, is worked out once, and equal steps merge.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from variform.errors import InputError, LoadError
from variform.runtime import scalars

Register = int
Registers = list[Any]
Step = Callable[[Registers], None]
# The arguments' numbers, then the ops, of which the last is the terminator.
Block = tuple[Sequence[int], Sequence[Sequence[Any]]]

# Holds the list that collects a profile, or None.
PROFILE: Register = 0


class Op(NamedTuple):
    name: str
    results: Sequence[int]
    operands: Sequence[int]
    attributes: Mapping[str, Any]
    blocks: Sequence[Block]


# Takes the linker, the op and its operands' registers. Gives its results' registers.
Rule = Callable[..., Sequence[Register]]


class Body(NamedTuple):
    """A linked block."""

    arguments: Sequence[Register]
    steps: Sequence[Step]
    results: Callable[[Registers], Sequence[Any]]

    def run(self, registers: Registers, arguments: Sequence[Any] = ()) -> Sequence[Any]:
        for register, value in zip(self.arguments, arguments):  # noqa: B905 (strict is slower)
            registers[register] = value
        for step in self.steps:
            step(registers)
        return self.results(registers)


def getter(keys: Sequence[Any]) -> Callable[[Any], tuple[Any, ...]]:
    """An `itemgetter` that always gives a tuple."""
    if len(keys) > 1:
        return itemgetter(*keys)
    if keys:
        (only,) = keys
        return lambda values: (values[only],)
    return lambda values: ()


class Linker:
    """`registers` holds what is known now; a call starts from a copy of it."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        self.registers: Registers = [None]
        self.known: set[Register] = set()
        self.steps: list[Step] = []
        self.names: dict[int, Register] = {}
        self._rules = rules
        self._integers: dict[int, Register] = {}
        self.computed: dict[tuple[Any, ...], Any] = {}  # What the current block already has.

    def new_register(self) -> Register:
        self.registers.append(None)
        return len(self.registers) - 1

    def constant(self, value: Any) -> Register:
        if isinstance(value, int) and value in self._integers:
            return self._integers[value]
        register = self.new_register()
        self.registers[register] = value
        self.known.add(register)
        if isinstance(value, int):
            value = self.registers[register] = int(value)
            self._integers[value] = register
        return register

    def value(self, register: Register) -> Any:
        """The value of an operand that has to be known at load."""
        if register not in self.known:
            raise LoadError("the host program needs a value at load that only a call can give")
        return self.registers[register]

    def compute(self, function: scalars.Function, *operands: Register) -> Register:
        """The result of a pure function: worked out now if possible, and otherwise only once."""
        if self.known.issuperset(operands):
            return self.constant(function(*[self.registers[at] for at in operands]))
        key = (function, *operands)
        register: Register | None = self.computed.get(key)
        if register is None:
            register = self.computed[key] = self.call(function, *operands)
        return register

    def call(self, function: scalars.Function, *operands: Register) -> Register:
        result = self.new_register()
        self.steps.append(_step(function, operands, result))
        return result

    def call_for_many(self, count: int, run: Callable[[Registers], Sequence[Any]]) -> range:
        """Adds a step that sees all registers and gives `count` results."""
        start = len(self.registers)
        stop = start + count
        self.registers += [None] * count

        def step(registers: Registers) -> None:
            registers[start:stop] = run(registers)

        self.steps.append(step)
        return range(start, stop)

    def inline(self, block: Block, arguments: Sequence[Register]) -> list[Register]:
        """Adds a block's steps, and gives the registers of its terminator's operands."""
        names = self.names
        names.update(zip(block[0], arguments, strict=True))
        *ops, terminator = map(Op._make, block[1])
        for op in ops:
            rule = self._rules.get(op.name)
            if rule is None:
                raise LoadError(f"the host program uses '{op.name}', which this runtime lacks")
            results = rule(self, op, *[names[operand] for operand in op.operands])
            names.update(zip(op.results, results, strict=True))
        return [names[operand] for operand in terminator.operands]

    def inline_isolated(self, block: Block, arguments: Sequence[Register]) -> list[Register]:
        """Inlines a block that numbers its values by itself."""
        outer, self.names = self.names, {}
        results = self.inline(block, arguments)
        self.names = outer
        return results

    def link(self, block: Block) -> Body:
        arguments = [self.new_register() for _ in block[0]]
        outer = self.steps, self.computed
        self.steps, self.computed = [], {}
        body = Body(arguments, self.steps, getter(self.inline(block, arguments)))
        self.steps, self.computed = outer
        return body


def _step(function: scalars.Function, operands: Sequence[Register], result: Register) -> Step:
    # One and two operands are nearly every step, and are twice as quick spelled out.
    if len(operands) == 1:
        (only,) = operands

        def step(registers: Registers) -> None:
            registers[result] = function(registers[only])
    elif len(operands) == 2:
        lhs, rhs = operands

        def step(registers: Registers) -> None:
            registers[result] = function(registers[lhs], registers[rhs])
    else:
        values = getter(operands)

        def step(registers: Registers) -> None:
            registers[result] = function(*values(registers))

    return step


def _constant(linker: Linker, op: Op) -> Sequence[Register]:
    """A float is stored as its bytes, in hexadecimal."""
    value = op.attributes["value"]
    if isinstance(value, str) and "type" in op.attributes:
        value = scalars.reader(op.attributes["type"])(bytes.fromhex(value))
    return [linker.constant(value)]


def _arithmetic(linker: Linker, op: Op, *operands: Register) -> Sequence[Register]:
    types = op.attributes.get("types", ("index", "index"))
    return [linker.compute(scalars.function(op.name, *types), *operands)]


def _assert(linker: Linker, op: Op, condition: Register) -> Sequence[Register]:
    message = op.attributes["message"]

    def step(registers: Registers) -> None:
        if not registers[condition]:
            raise InputError(message)

    linker.steps.append(step)
    return ()


def _if(linker: Linker, op: Op, condition: Register) -> Sequence[Register]:
    then, *rest = map(linker.link, op.blocks)
    otherwise = rest[0] if rest else Body((), (), getter(()))
    return linker.call_for_many(
        len(op.results),
        lambda registers: (then if registers[condition] else otherwise).run(registers),
    )


def _index_switch(linker: Linker, op: Op, selector: Register) -> Sequence[Register]:
    default, *bodies = map(linker.link, op.blocks)
    cases = dict(zip(op.attributes["cases"], bodies, strict=True))
    return linker.call_for_many(
        len(op.results), lambda registers: cases.get(registers[selector], default).run(registers)
    )


def _for(linker: Linker, op: Op, *operands: Register) -> Sequence[Register]:
    body = linker.link(op.blocks[0])
    bounds, inits = getter(operands[:3]), getter(operands[3:])

    def run(registers: Registers) -> Sequence[Any]:
        carried: Sequence[Any] = inits(registers)
        for index in range(*bounds(registers)):
            carried = body.run(registers, (index, *carried))
        return carried

    return linker.call_for_many(len(op.results), run)


def _while(linker: Linker, op: Op, *operands: Register) -> Sequence[Register]:
    before, after = map(linker.link, op.blocks)
    inits = getter(operands)

    def run(registers: Registers) -> Sequence[Any]:
        goes_on, *values = before.run(registers, inits(registers))
        while goes_on:
            goes_on, *values = before.run(registers, after.run(registers, values))
        return values

    return linker.call_for_many(len(op.results), run)


CORE_RULES: dict[str, Rule] = {
    "constant": _constant,
    **dict.fromkeys(scalars.OPERATIONS, _arithmetic),
    "cf.assert": _assert,
    "scf.if": _if,
    "scf.index_switch": _index_switch,
    "scf.for": _for,
    "scf.while": _while,
}
