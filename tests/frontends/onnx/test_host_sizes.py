"""What `HostSizes` proves must hold for every call that passes its checks."""

import itertools
import random

import pytest

from variform.builder.host import HostSizes
from variform.errors import CompileError
from variform.ir.builder import Builder
from variform.ir.core import Block
from variform.ir.expressions import Expr, substitute
from variform.ir.types import INDEX

POINTS = list(itertools.product(range(-3, 9), range(9)))


@pytest.mark.parametrize("seed", range(150))
def test_proofs_are_sound(seed):
    rng, block = random.Random(seed), Block([INDEX, INDEX])
    host = HostSizes(Builder(block))
    signed, natural = map(Expr.of, block.arguments)
    host.assume(natural, low=0)
    # Each size, with its true value at each point.
    sizes = [(signed, [p[0] for p in POINTS]), (natural, [p[1] for p in POINTS])]
    sizes += [(number, [number] * len(POINTS)) for number in (-1, 0, 1, 4)]
    passing = range(len(POINTS))
    for _ in range(8):
        (a, a_values), (b, b_values) = rng.choices(sizes, range(len(sizes) + 4, 4, -1), k=2)
        pairs, divisor = list(zip(a_values, b_values, strict=True)), rng.choice((2, 3))
        sizes.append(
            rng.choice(
                [
                    (a + b, [x + y for x, y in pairs]),
                    (a - b, [x - y for x, y in pairs]),
                    (a * b, [x * y for x, y in pairs]),
                    (a // divisor, [x // divisor for x, _ in pairs]),
                    (a % divisor, [x % divisor for x, _ in pairs]),
                    (host.quotient(a, divisor), [int(x / divisor) for x, _ in pairs]),
                    (host.minimum(a, b), list(map(min, pairs))),
                    (host.maximum(a, b), list(map(max, pairs))),
                ]
            )
        )
        if rng.random() < 0.4:
            (a, a_values), (b, b_values) = sizes[-1], rng.choice(sizes)
            check, holds = rng.choice(
                [(host.require_equal, int.__eq__), (host.require_at_least, int.__ge__)]
            )
            passing = [at for at in passing if holds(a_values[at], b_values[at])]
            try:
                check(a, b, "")
            except CompileError:
                assert not passing
                return
    for size, values in sizes:
        low, high, simple = host.lowest(size), host.highest(size), host.simplified(size)
        for at in passing:
            assert low <= values[at] <= high
            assert (
                substitute(simple, dict(zip(block.arguments, POINTS[at], strict=True)).get)
                == values[at]
            )
