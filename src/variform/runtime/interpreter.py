"""Runs host programs, whose ops are those of `host_ops`.

At load, a function is translated into a list of steps over a list of registers. What is known by
then, such as weights and the chosen variant's launch sizes, is worked out once, and equal steps
merge.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from variform.errors import InputError, LoadError
from variform.host_ops import ARITHMETIC, BAD_STEP, FLOATS, HOST_OPS, Function
from variform.runtime import scalars
from variform.runtime.stopping import stop_check

Register = int
Registers = list[Any]
Results = Sequence[Register]
Step = Callable[[Registers], None]
# The numbers of its arguments, its ops, and the numbers of its results.
Block = tuple[Sequence[int], Sequence[Sequence[Any]], Sequence[int]]
# Translates one op. After the translator, it takes the fields in the op's row of the table: the
# operands as registers, the blocks, and by keyword the attributes. It gives any results' registers.
Rule = Callable[..., Results | None]

# Holds the list that collects a profile, or None.
PROFILE: Register = 0


class Body(NamedTuple):
    """A translated block."""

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


class Translator:
    """`registers` holds what is known now; a call starts from a copy of it."""

    def __init__(self, rules: Mapping[str, Rule], answers: Mapping[tuple[str, str], int]) -> None:
        self.answers = answers  # To the device's queries.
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

    def compute(self, function: Function, *operands: Register) -> Register:
        """The result of a pure function: worked out now if possible, and otherwise only once."""
        if self.known.issuperset(operands):
            return self.constant(function(*[self.registers[at] for at in operands]))
        key = (function, *operands)
        register: Register | None = self.computed.get(key)
        if register is None:
            register = self.computed[key] = self.call(function, *operands)
        return register

    def call(self, function: Function, *operands: Register) -> Register:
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
        """Adds a block's steps, and gives the registers of its results."""
        names = self.names
        names.update(zip(block[0], arguments, strict=True))
        for name, results, operands, attributes, blocks in block[1]:
            if name not in self._rules:
                raise LoadError(f"the host program uses '{name}', which this runtime lacks")
            registers = [
                [names[each] for each in operand] if field.is_many else names[operand]
                for field, operand in zip(HOST_OPS[name].operands, operands, strict=True)
            ]
            given = self._rules[name](self, *registers, *blocks, **attributes)
            names.update(zip(results, given or (), strict=True))
        return [names[result] for result in block[2]]

    def inline_isolated(self, block: Block, arguments: Sequence[Register]) -> list[Register]:
        """Inlines a block that numbers its values by itself."""
        outer, self.names = self.names, {}
        results = self.inline(block, arguments)
        self.names = outer
        return results

    def translate(self, block: Block) -> Body:
        arguments = [self.new_register() for _ in block[0]]
        outer = self.steps, self.computed
        self.steps, self.computed = [], {}
        body = Body(arguments, self.steps, getter(self.inline(block, arguments)))
        self.steps, self.computed = outer
        return body


def _step(function: Function, operands: Sequence[Register], result: Register) -> Step:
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


def _constant(at: Translator, *, type: str, value: Any) -> Results:
    return [at.constant(scalars.reader(type)(bytes.fromhex(value)) if type in FLOATS else value)]


def _arithmetic(
    name: str, at: Translator, *operands: Register, types: Sequence[str], predicate: str = ""
) -> Results:
    return [at.compute(scalars.function(name, *types, predicate), *operands)]


def _query(at: Translator, *, category: str, key: str, default: int) -> Results:
    answer = at.answers.get((category, key))
    return at.constant(answer is not None), at.constant(int(default if answer is None else answer))


def _assert(at: Translator, condition: Register, *, message: str) -> None:
    def step(registers: Registers) -> None:
        if not registers[condition]:
            raise InputError(message)

    at.steps.append(step)


def _if(at: Translator, condition: Register, then_block: Block, *else_block: Block) -> Results:
    then = at.translate(then_block)
    otherwise = at.translate(else_block[0] if else_block else ((), (), ()))
    return at.call_for_many(
        len(then_block[2]),
        lambda registers: (then if registers[condition] else otherwise).run(registers),
    )


def _index_switch(
    at: Translator, selector: Register, default_block: Block, *case_blocks: Block, cases: list[int]
) -> Results:
    default = at.translate(default_block)
    bodies = dict(zip(cases, map(at.translate, case_blocks), strict=True))
    return at.call_for_many(
        len(default_block[2]),
        lambda registers: bodies.get(registers[selector], default).run(registers),
    )


def _for(
    at: Translator,
    lower_bound: Register,
    upper_bound: Register,
    step: Register,
    inits: Results,
    body: Block,
) -> Results:
    trip, first = at.translate(body), getter(inits)
    bounds = getter([lower_bound, upper_bound, step])

    def run(registers: Registers) -> Sequence[Any]:
        carried: Sequence[Any] = first(registers)
        check = stop_check.get()
        if registers[step] <= 0:
            raise InputError(BAD_STEP)
        for index in range(*bounds(registers)):
            if check:
                check()
            carried = trip.run(registers, (index, *carried))
        return carried

    return at.call_for_many(len(inits), run)


def _while(at: Translator, inits: Results, before: Block, after: Block) -> Results:
    test, trip, first = at.translate(before), at.translate(after), getter(inits)

    def run(registers: Registers) -> Sequence[Any]:
        goes_on, *values = test.run(registers, first(registers))
        check = stop_check.get()
        while goes_on:
            if check:
                check()
            goes_on, *values = test.run(registers, trip.run(registers, values))
        return values

    return at.call_for_many(len(before[2]) - 1, run)


# The ops that need no more of a device than its answers.
CORE_RULES: dict[str, Rule] = {
    **{name: partial(_arithmetic, name) for name in ARITHMETIC},
    "arith.constant": _constant,
    "cf.assert": _assert,
    "scf.if": _if,
    "scf.index_switch": _index_switch,
    "scf.for": _for,
    "scf.while": _while,
    "hal.device.query": _query,
}
