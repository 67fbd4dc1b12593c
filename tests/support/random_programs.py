"""Random integer programs with calls, branches and loops, and an evaluator for them.

The evaluator works on Python's integers, and shares nothing with the folders that it checks.
"""

import itertools
import operator
import random

from variform.ir.types import bit_width

_BINARY = ["addi", "subi", "muli", "andi", "ori", "xori", "minsi", "maxsi", "minui", "maxui"]
_DIVIDING = ["divsi", "divui", "remsi", "remui", "floordivsi", "ceildivsi", "ceildivui"]
_SHIFTS = ["shli", "shrsi", "shrui"]
_PREDICATES = ["eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge"]


def random_program(seed):
    """A module whose `@main` takes two `i32`s and gives two."""
    draw = random.Random(seed)
    count = draw.randint(2, 5)
    return "\n".join(_Function(draw, n, count).text() for n in range(count))


class _Function:
    """Calls only the functions after it, so the program ends."""

    def __init__(self, draw, number, count):
        self.draw, self.number = draw, number
        self.callees = range(number + 1, count)
        self.lines, self.names = [], (f"v{n}" for n in itertools.count())

    def text(self):
        values = self.statements(["%a", "%b"], depth=0, may_branch=True)
        self.leave(values, "return", 2)
        name = f"private @f{self.number}" if self.number else "@main"
        body = "\n".join(self.lines)
        return f"func.func {name}(%a: i32, %b: i32) -> (i32, i32) {{\n{body}\n}}"

    def emit(self, text):
        name = f"%{next(self.names)}"
        self.lines.append(f"{name} = {text}")
        return name

    def constant(self, *choices):
        return self.emit(f"arith.constant {self.draw.choice(choices)} : i32")

    def pick(self, values):
        if self.draw.random() < 0.25:
            return self.constant(0, 1, -1, 2, 7, -(2**31), 2**31 - 1)
        return self.draw.choice(values[-5:])

    def condition(self, values):
        lhs, rhs = self.pick(values), self.pick(values)
        return self.emit(f"arith.cmpi {self.draw.choice(_PREDICATES)}, {lhs}, {rhs} : i32")

    def small(self, values):
        return self.emit(f"arith.andi {self.pick(values)}, {self.constant(0, 1, 3)} : i32")

    def leave(self, values, terminator, count):
        given = ", ".join([self.pick(values) for _ in range(count)])
        self.lines.append(f"{terminator} {given} : {', '.join(['i32'] * count)}")

    def statements(self, values, depth, may_branch=False):
        kinds = [self.arithmetic] * 5 + [self.call] * 2 * bool(self.callees)
        if depth < 2:
            kinds += [self.choice, self.switch, self.counted_loop, self.while_loop, self.region]
            kinds += [self.diamond, self.block_loop, self.block_switch] * may_branch
        values = list(values)
        for _ in range(self.draw.randint(1, 6 if depth == 0 else 2)):
            values += self.draw.choice(kinds)(values, depth + 1)
        return values

    def arithmetic(self, values, depth):
        lhs, rhs = self.pick(values), self.pick(values)
        name = self.draw.choice(_BINARY * 2 + _DIVIDING + _SHIFTS + ["select", "extsi", "extui"])
        if name == "select":
            return [self.emit(f"arith.select {self.condition(values)}, {lhs}, {rhs} : i32")]
        if name.startswith("ext"):
            narrow = self.emit(f"arith.trunci {lhs} : i32 to i8")
            return [self.emit(f"arith.{name} {narrow} : i8 to i32")]
        if name not in _BINARY:
            rhs = self.constant(0, 1, 31) if name in _SHIFTS else self.constant(1, 3, -5)
        return [self.emit(f"arith.{name} {lhs}, {rhs} : i32")]

    def opening(self, text):
        """Starts an op that has two results."""
        name = f"%{next(self.names)}"
        self.lines.append(f"{name}:2 = {text}")
        return [f"{name}#0", f"{name}#1"]

    def body(self, values, depth, closing="}", may_branch=False):
        self.leave(self.statements(values, depth, may_branch), "scf.yield", 2)
        self.lines.append(closing)

    def call(self, values, depth):
        callee, lhs, rhs = self.draw.choice(self.callees), self.pick(values), self.pick(values)
        return self.opening(f"func.call @f{callee}({lhs}, {rhs}) : (i32, i32) -> (i32, i32)")

    def choice(self, values, depth):
        results = self.opening(f"scf.if {self.condition(values)} -> (i32, i32) {{")
        self.body(values, depth, "} else {")
        self.body(values, depth)
        return results

    def switch(self, values, depth):
        selector = self.emit(f"arith.index_cast {self.small(values)} : i32 to index")
        results = self.opening(f"scf.index_switch {selector} -> i32, i32 case 0 {{")
        for closing in ("} case 3 {", "} default {", "}"):
            self.body(values, depth, closing)
        return results

    def region(self, values, depth):
        results = self.opening("scf.execute_region -> (i32, i32) {")
        self.body(values, depth, may_branch=True)
        return results

    def fresh(self, count, sigil="%"):
        return [f"{sigil}{next(self.names)}" for _ in range(count)]

    def counted_loop(self, values, depth):
        i, x, y = self.fresh(3)
        bounds = f"{self.constant(0, 1)} to {self.small(values)} step {self.constant(1, 2)}"
        carried = f"iter_args({x} = {self.pick(values)}, {y} = {self.pick(values)})"
        results = self.opening(f"scf.for {i} = {bounds} {carried} -> (i32, i32) : i32 {{")
        self.body([*values, i, x, y], depth)
        return results

    def count_down(self, counter):
        goes_on = self.emit(f"arith.cmpi sgt, {counter}, {self.constant(0)} : i32")
        return goes_on, self.emit(f"arith.subi {counter}, {self.constant(1)} : i32")

    def while_loop(self, values, depth):
        n, x, left, y = self.fresh(4)
        inits = f"({n} = {self.small(values)}, {x} = {self.pick(values)})"
        results = self.opening(f"scf.while {inits} : (i32, i32) -> (i32, i32) {{")
        goes_on, fewer = self.count_down(n)
        self.lines.append(f"scf.condition({goes_on}) {fewer}, {x} : i32, i32")
        self.lines.append(f"}} do {{ ^bb0({left}: i32, {y}: i32):")
        updated = self.pick(self.statements([*values, y], depth))
        self.lines.append(f"scf.yield {left}, {updated} : i32, i32 }}")
        return results

    def arms(self, values, depth, labels, join):
        for label in labels:
            self.lines.append(f"{label}:")
            self.lines.append(
                f"cf.br {join}({self.pick(self.statements(values, depth, True))} : i32)"
            )
        (merged,) = self.fresh(1)
        self.lines.append(f"{join}({merged}: i32):")
        return [merged]

    def diamond(self, values, depth):
        yes, no, join = self.fresh(3, "^")
        self.lines.append(f"cf.cond_br {self.condition(values)}, {yes}, {no}")
        return self.arms(values, depth, [yes, no], join)

    def block_switch(self, values, depth):
        first, other, join = self.fresh(3, "^")
        cases = f"[default: {other}, 1: {first}, 3: {join}({self.pick(values)} : i32)]"
        self.lines.append(f"cf.switch {self.small(values)} : i32, {cases}")
        return self.arms(values, depth, [first, other], join)

    def block_loop(self, values, depth):
        (head, after), (n, x) = self.fresh(2, "^"), self.fresh(2)
        self.lines.append(f"cf.br {head}({self.small(values)}, {self.pick(values)} : i32, i32)")
        self.lines.append(f"{head}({n}: i32, {x}: i32):")
        updated = self.pick(self.statements([*values, x], depth, True))
        goes_on, fewer = self.count_down(n)
        self.lines.append(f"cf.cond_br {goes_on}, {head}({fewer}, {updated} : i32, i32), {after}")
        self.lines.append(f"{after}:")
        return [x, updated]


def _truncating(lhs, rhs):
    return abs(lhs) // abs(rhs) * (1 if (lhs < 0) == (rhs < 0) else -1)


_MEANINGS = {
    "addi": operator.add,
    "subi": operator.sub,
    "muli": operator.mul,
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "shli": operator.lshift,
    "floordivsi": operator.floordiv,
    "select": lambda condition, yes, no: yes if condition else no,
    **dict.fromkeys(("minsi", "minui"), min),
    **dict.fromkeys(("maxsi", "maxui"), max),
    **dict.fromkeys(("divsi", "divui"), _truncating),
    **dict.fromkeys(("remsi", "remui"), lambda lhs, rhs: lhs - _truncating(lhs, rhs) * rhs),
    **dict.fromkeys(("ceildivsi", "ceildivui"), lambda lhs, rhs: -(-lhs // rhs)),
    **dict.fromkeys(("shrsi", "shrui"), operator.rshift),
    **dict.fromkeys(("trunci", "extsi", "extui", "index_cast", "index_castui"), int),
}


def evaluate(module, *arguments):
    """The results of `@main`."""
    functions = module.symbols()

    def run(region, given, values):
        block = region.blocks[0]
        while True:
            values.update(zip(block.arguments, given, strict=True))
            for op in block.without_terminator():
                results = execute(op, [values[v] for v in op.operands], values)
                for result, value in zip(op.results, results, strict=True):
                    half = 2 ** (bit_width(result.type) - 1)
                    values[result] = (value + half) % (2 * half) - half
            end = block.terminator
            if not end.successors:
                return [values[value] for value in end.operands]
            taken = 0
            if end.name == "cf.cond_br":
                taken = 0 if values[end.condition] else 1
            elif end.name == "cf.switch" and values[end.flag] in end.cases:
                taken = 1 + end.cases.index(values[end.flag])
            block, given = end.successors[taken], [values[v] for v in end.passed_to(taken)]

    def execute(op, operands, values):
        name = op.name.partition(".")[2]
        if name == "constant":
            return [op.value.value]
        if name == "call":
            return run(functions[op.callee].body, operands, {})
        if name == "execute_region":
            return run(op.body, [], values)
        if name == "if":
            region = op.regions[0 if operands[0] else 1]
            return run(region, [], values) if region.blocks else []
        if name == "index_switch":
            return run(
                dict(zip(op.cases, op.regions[1:], strict=True)).get(operands[0], op.regions[0]),
                [],
                values,
            )
        if name == "for":
            carried = operands[3:]
            for position in range(*operands[:3]):
                carried = run(op.regions[0], [position, *carried], values)
            return carried
        if name == "while":
            while (tested := run(op.regions[0], operands, values))[0]:
                operands = run(op.regions[1], tested[1:], values)
            return tested[1:]
        if name.endswith("ui") or (name == "cmpi" and op.predicate[0] == "u"):
            operands = [values[v] % 2 ** bit_width(v.type) for v in op.operands]
        return [
            (getattr(operator, op.predicate[-2:]) if name == "cmpi" else _MEANINGS[name])(*operands)
        ]

    return run(functions["main"].body, arguments, {})
