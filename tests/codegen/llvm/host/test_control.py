"""Branches, loops and the lifetimes of buffers, compiled and interpreted."""

import random

import numpy as np
import pytest

import variform
from tests.support.host_programs import BothWays, Function, module_of, word_in
from variform.codegen.llvm.host.values import UnsupportedError
from variform.host_ops import BAD_STEP, OUTSIDE

HALF = 4


class Tangle:
    """A random program that passes tensors through nested branches and loops. Each new tensor is a
    half of an old one and a fill, so a buffer that is reused too early changes the results."""

    def __init__(self, seed):
        self.random, self.f = random.Random(seed), Function(("uint8", (8,)), ("int64", (4,)))
        f = self.f
        self.numbers = [f.load(f.inputs[1], "index", 8 * at) for at in range(4)]
        views = self.steps([f.inputs[0]], depth=3)
        f.finish(*((view, "uint8", 1) for view in self.some(views, 4)))

    def some(self, views, amount):
        return self.random.choices(views, range(1, len(views) + 1), k=amount)

    def flag(self):
        return self.f.compare("slt", *self.random.sample(self.numbers, 2))

    def steps(self, views, depth):
        views = list(views)
        kinds = [self.derive] * 3 + [self.select]
        kinds += [self.branch, self.switch, self.count, self.repeat] if depth else []
        for kind in self.random.choices(kinds, k=self.random.randint(1, 4)):
            views += kind(views, depth - 1)
        return views

    def body(self, views, depth, amount):
        with self.f.block() as block:
            block[2] += self.some(self.steps(views, depth), amount)
        return block

    def derive(self, views, depth):
        f, (old,) = self.f, self.some(views, 1)
        zero, half, whole = map(f.constant, (0, HALF, 2 * HALF))
        commands = f.op("hal.command_buffer.create", slots=0)
        source = f.op("hal.buffer_view.buffer", old)
        target = f.op("hal.allocator.allocate", whole, mappable=True)
        fill = {"pattern": self.random.randrange(128), "pattern_bytes": 1, "origin": ""}
        f.do("hal.command_buffer.fill_buffer", commands, target, zero, whole, **fill)
        f.do("hal.command_buffer.execution_barrier", commands)
        start = f.constant(self.random.randrange(HALF + 1))
        f.do(
            "hal.command_buffer.copy_buffer", commands, source, start, target, zero, half, origin=""
        )
        f.do("hal.command_buffer.finalize", commands)
        f.op("hal.allocator.allocate", whole, mappable=True)
        f.do("hal.device.queue.execute", commands, [])
        return [f.op("hal.buffer_view.create", target, [whole])]

    def select(self, views, depth):
        return [self.f.arith("select", self.flag(), *self.some(views, 2), type="view")]

    def branch(self, views, depth):
        flag = self.flag()
        return self.f.many(2, "scf.if", flag, blocks=[self.body(views, depth, 2) for _ in range(2)])

    def switch(self, views, depth):
        blocks = [self.body(views, depth, 1) for _ in range(3)]
        selector = self.random.choice(self.numbers)
        return self.f.many(1, "scf.index_switch", selector, cases=[2, 0], blocks=blocks)

    def count(self, views, depth):
        f = self.f
        with f.block(3) as body:
            body[2] += self.some(self.steps([*views, *body[0][1:]], depth), 2)
        bounds = f.constant(0), self.random.choice(self.numbers), f.constant(1)
        return f.many(2, "scf.for", *bounds, self.some(views, 2), blocks=[body])

    def repeat(self, views, depth):
        f = self.f
        with f.block(3) as before:
            trips, *carried = before[0]
            goes_on = f.compare("slt", trips, self.random.choice(self.numbers))
            before[2] += [goes_on, trips, *self.some(self.steps(carried, 0), 2)]
        with f.block(3) as after:
            trips, *carried = after[0]
            following = f.arith("addi", trips, f.constant(1))
            after[2] += [following, *self.some(self.steps([*views, *carried], depth), 2)]
        inits = [f.constant(0), *self.some(views, 2)]
        return f.many(3, "scf.while", inits, blocks=[before, after])[1:]


def test_random_programs_keep_each_buffer_for_as_long_as_it_is_needed():
    both = BothWays(module_of({str(seed): Tangle(seed).f for seed in range(40)}))
    draw, x = np.random.default_rng(0), np.arange(200, 208, dtype=np.uint8)
    for seed in range(40):
        for numbers in draw.integers(0, 4, (8, 4)):
            both(x, numbers, entry=str(seed))


def summing():
    f = Function(("int64", (3,)))
    bounds = [f.load(f.inputs[0], "index", offset) for offset in (0, 8, 16)]
    with f.block(2) as body:
        body[2].append(
            f.arith("addi", f.arith("index_cast", body[0][0], to="i64"), body[0][1], type="i64")
        )
    return f.finish_with_word(f.op("scf.for", *bounds, [f.constant(0, "i64")], blocks=[body]))


def test_a_count_stops_before_its_bound_and_never_wraps():
    both, most = BothWays(module_of({"main": summing()})), 2**63 - 1
    assert word_in(both([1, 10, 4])) == 15
    assert word_in(both([5, -5, 1])) == 0
    assert word_in(both([most - 1, most, 7])) == most - 1
    for step in 0, -1:
        assert BAD_STEP in both([0, 1, step])[1]


@pytest.mark.parametrize("offset", [-1, 5, 2**63 - 1])
def test_a_load_stays_inside_its_buffer(offset):
    f = Function(("uint8", ("n",)), ("int64", ()))
    buffer = f.op("hal.buffer_view.buffer", f.inputs[0])
    value = f.op("hal.buffer.load", buffer, f.load(f.inputs[1], "index"), type="i32")
    both = BothWays(
        module_of({"main": f.finish_with_word(f.arith("extsi", value, type="i32", to="i64"))})
    )
    x = np.uint8([0, 0, 0, 0, 255, 255, 255, 255])
    assert word_in(both(x, 4)) == -1
    assert OUTSIDE in both(x, offset)[1]


def test_a_message_stays_text():
    f, message = Function(("bool", ())), '100%s of "%1" \\41 größer 猫'
    f.do("cf.assert", f.load(f.inputs[0], "i1"), message=message)
    both = BothWays(module_of({"main": f.finish((f.inputs[0], "bool", 0))}))
    assert both(False) == (variform.InputError, f"{message} (x0 is [])")


def test_a_view_whose_rank_varies_is_left_to_the_interpreter():
    f = Function(("bool", ()), ("bool", (2,)))
    either = f.arith("select", f.load(f.inputs[0], "i1"), *f.inputs, type="view")
    with pytest.raises(UnsupportedError, match="rank of a view"):
        module_of({"main": f.finish((either, "bool", 0))})
