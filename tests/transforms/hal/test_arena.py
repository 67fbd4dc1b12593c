import itertools
import random

import pytest

from variform.ir.core import Block
from variform.ir.expressions import Expr
from variform.ir.types import INDEX
from variform.transforms.hal.arena import ALIGNMENT, Lifetime, assign_slots, pack_static


def random_lifetimes(seed, sizes):
    chance = random.Random(seed)
    starts = [chance.randrange(30) for _ in range(60)]
    return [
        Lifetime(chance.choice(sizes), at, at + chance.choice([0, 1, 1, 2, 9])) for at in starts
    ]


@pytest.mark.parametrize("seed", range(10))
def test_static_buffers_that_meet_in_time_are_apart_and_little_is_wasted(seed):
    lifetimes = random_lifetimes(seed, [0, 1, 1000, 4096, 50_000])
    offsets, total = pack_static(lifetimes)
    assert all(at % ALIGNMENT == 0 and at + item.size <= total for item, at in offsets.items())
    for a, b in itertools.combinations(lifetimes, 2):
        if a.overlaps(b):
            assert offsets[a] + a.size <= offsets[b] or offsets[b] + b.size <= offsets[a]
    peak = max(sum(i.size for i in lifetimes if i.first <= time <= i.last) for time in range(40))
    assert total <= 1.5 * peak


@pytest.mark.parametrize("seed", range(10))
def test_dynamic_buffers_share_a_slot_only_at_different_times(seed):
    n, m = map(Expr.of, Block([INDEX, INDEX]).arguments)
    lifetimes = random_lifetimes(seed, [n * 4, n * 16, n * m, n * n + 8])
    slots = assign_slots(lifetimes)
    assert sum(map(len, slots)) == len(lifetimes) > 2 * len(slots)
    assert not any(a.overlaps(b) for slot in slots for a, b in itertools.combinations(slot, 2))
