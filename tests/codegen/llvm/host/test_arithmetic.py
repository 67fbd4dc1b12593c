"""Compiled arithmetic gives what the interpreter's does, for every op and type."""

import itertools
import random
from functools import cache

import numpy as np
import pytest

import variform
from tests.support import web
from tests.support.host_programs import BothWays, Function, module_of, outcome, word_in
from variform.host_ops import ARITHMETIC, FLOATS, INTEGERS, OVERFLOW, PREDICATES
from variform.runtime import scalars

LEAST, MOST = -(2**63), 2**63 - 1
NUMBERS = [LEAST, -(2**31), -128, -7, -1, 0, 1, 2, 7, 65, 127, 2**20 + 1, 2**40, MOST]
REALS = [-np.inf, -1e30, -2.5, -1.5, -0.0, 6e-8, 0.1, 1.5, 7.0, 300.7, 1e19, np.inf, np.nan]
WIDTHS = {type: 64 if type == "index" else int(type.lstrip("bfi")) for type in INTEGERS + FLOATS}
KINDS = {"float": FLOATS, "scalar": ("i16", "i32", "f16", "f32", "f64")}


def signatures(name):
    """The pairs of an operand's type and a result's that an op allows."""
    row = ARITHMETIC[name]
    sources = KINDS.get(row.operands[-1].type, INTEGERS)
    if name in PREDICATES:
        return [(source, "i1") for source in sources]
    if len(row.operands) > 1 or name.startswith("math") or name == "arith.negf":
        return [(source, source) for source in sources]
    pairs = itertools.product(sources, KINDS.get(row.results[0].type, INTEGERS))
    if name == "arith.bitcast":
        return [(a, b) for a, b in pairs if WIDTHS[a] == WIDTHS[b] and a != b]
    if "index_cast" in name:
        return [pair for pair in pairs if pair.count("index") == 1]
    sign = 1 if "ext" in name else -1 if "trunc" in name else 0
    pairs = [pair for pair in pairs if "index" not in pair]
    return [(a, b) for a, b in pairs if not sign or sign * (WIDTHS[b] - WIDTHS[a]) > 0]


def as_word(f, value, type):
    if type in FLOATS:
        is_nan = f.arith("cmpf", value, value, type=type, to="i1", predicate="uno")
        bits = f.arith("bitcast", value, type=type, to=(type := f"i{WIDTHS[type]}"))
        value = f.arith("select", is_nan, f.constant(-1, type), bits, type=type)
    name = "index_cast" if type == "index" else "extsi"
    return value if type == "i64" else f.arith(name, value, type=type, to="i64")


def entry_point(name, source, target, predicate):
    arity = len(ARITHMETIC[name].operands)
    f = Function(*[(scalars.dtype_of(source).name, ())] * arity)
    operands = [f.load(view, source) for view in f.inputs]
    extra = {"predicate": predicate} if predicate else {}
    return f.finish_with_word(
        as_word(f, f.arith(name, *operands, type=source, to=target, **extra), target)
    )


@np.errstate(all="ignore")
def samples(type):
    dtype = scalars.dtype_of(type)
    values = REALS if type in FLOATS else [0, 1] if type == "i1" else NUMBERS
    return list(
        {each.tobytes(): np.array(each) for each in np.array(values).astype(dtype)}.values()
    )


NAMES = sorted(ARITHMETIC.keys() - {"arith.select"})
# Where words have 32 bits, these need functions of our own.
ON_THE_WEB = "arith.muli", "arith.shli", "arith.truncf", "arith.extf"


@pytest.mark.parametrize(
    ("name", "targets"),
    [
        *((name, "host") for name in NAMES),
        *(
            pytest.param(n, "host,web", marks=[pytest.mark.slow] * (n not in ON_THE_WEB))
            for n in NAMES
        ),
    ],
)
def test_each_op_agrees_with_the_interpreter(name, targets):
    cases = {
        f"{source} {target} {predicate}": (source, target, predicate)
        for source, target in signatures(name)
        for predicate in PREDICATES.get(name, [""])
    }
    module = module_of({key: entry_point(name, *case) for key, case in cases.items()}, targets)
    both = BothWays(module)
    for key, (source, *_) in cases.items():
        compiled = web.load(module, entry=key) if "web" in targets else both.compiled[key]
        models = compiled, both.interpreted[key]
        for values in itertools.product(samples(source), repeat=len(models[1].inputs)):
            actual, expected = (outcome(model, *values) for model in models)
            if isinstance(expected[0], type):
                assert actual == expected, (key, values)
            elif isinstance(actual[0], type):
                assert (source, name) == ("index", "arith.muli") and OVERFLOW in actual[1]
                assert not LEAST <= int(values[0]) * int(values[1]) <= MOST
            else:
                assert word_in(actual) == word_in(expected), (key, values)


EXACT = ["addi", "subi", "minsi", "maxsi", "floordivsi", "ceildivsi", "divsi", "remsi", "select"]


def random_formula(seed):
    f, draw = Function(("int64", (3,))), random.Random(seed)
    values = [f.load(f.inputs[0], "index", offset) for offset in (0, 8, 16)]
    values += [f.constant(draw.choice(NUMBERS)) for _ in range(2)]
    for name in draw.choices(EXACT, k=10):
        a, b = draw.choice(values[-3:]), draw.choice(values)
        condition = [f.compare("slt", *draw.sample(values, 2))] if name == "select" else []
        values.append(f.arith(name, *condition, a, b))
    return f.finish_with_word(f.arith("index_cast", values[-1], to="i64"))


def test_sums_and_quotients_of_elements_are_exact_beyond_64_bits():
    both = BothWays(module_of({str(seed): random_formula(seed) for seed in range(30)}))
    draw = random.Random(0)
    for seed, _ in itertools.product(range(30), range(40)):
        both(np.array(draw.choices(NUMBERS, k=3)), entry=str(seed))


def test_they_are_as_exact_on_the_web():
    functions = {str(seed): random_formula(seed) for seed in range(12)}
    for name in "shrsi", "shrui":
        f = Function(("int64", (3,)))
        a, b, c = (f.load(f.inputs[0], "index", offset) for offset in (0, 8, 16))
        shifted = f.arith(name, f.arith("addi", a, b), c)
        functions[name] = f.finish_with_word(f.arith("index_cast", shifted, to="i64"))
    module, draw = module_of(functions, "host,web"), random.Random(0)
    for name in functions:
        models = web.load(module, entry=name), variform.load(module)[name]
        for numbers in (np.array(draw.choices(NUMBERS, k=3)) for _ in range(40)):
            actual, expected = (outcome(model, numbers) for model in models)
            assert list(map(repr, actual)) == list(map(repr, expected)), (name, numbers)


@cache
def sizing():
    """Each allocates as many bytes as a formula of its input's two sizes gives."""
    functions = {}
    for name in "addi", "muli":
        f = Function(("uint8", (0, "n")))
        n = f.op("hal.buffer_view.dim", f.inputs[0], axis=1)
        buffer = f.op("hal.allocator.allocate", size := f.arith(name, n, n), mappable=True)
        functions[name] = f.finish((f.op("hal.buffer_view.create", buffer, [size]), "uint8", 1))
    return variform.load(module_of(functions))


@pytest.mark.parametrize(("name", "n"), [("addi", 2**62), ("muli", 2**32), ("muli", 2**32 + 1)])
def test_a_size_that_overflows_is_an_error(name, n):
    assert sizing()[name](np.empty((0, 2), np.uint8)).shape == (4,)
    with pytest.raises(variform.InputError, match=OVERFLOW):
        sizing()[name](np.empty((0, n), np.uint8))


def test_a_size_that_memory_lacks_is_an_error():
    with pytest.raises(variform.DeviceError, match="a buffer of 1,125,899,906,842,624 bytes"):
        sizing()["muli"](np.empty((0, 2**25), np.uint8))
