"""From dispatches to commands: copies, segments, barriers and the arena, checked by running."""

import itertools
import random

import numpy as np
import pytest

import variform
from tests.support.hal import VECTOR, mix, put, vector_program
from tests.support.seeds import seeds
from variform.compiler import compile_ir
from variform.dialects import scf, util
from variform.dialects.func import FuncOp
from variform.dialects.hal import buffers, commands, devices
from variform.reference import run_function
from variform.transforms.hal.unrolling import UnrollHostLoops


def check(body, results, lengths=(1, 9, 70_000), first=None):
    """Compares the compiled program with the reference interpreter, and gives its hal IR."""
    reference, root = (
        vector_program(body, results).find_all(FuncOp)[0],
        vector_program(body, results),
    )
    if first:
        first.run(root)
    model = variform.load(compile_ir(root, "host", after="dispatch"), threads=2)
    for length in lengths:
        inputs = np.random.default_rng(length).standard_normal((2, length), np.float32)
        kept = inputs.copy()
        outputs = list(model.run(dict(zip("xy", inputs, strict=True))).values())
        np.testing.assert_array_equal(inputs, kept)
        np.testing.assert_allclose(outputs, run_function(reference, inputs), rtol=1e-6, atol=1e-6)
    return root


def command_names(root):
    return [op.name.split(".")[-1].split("_")[0] for op in root.find_all(commands.CommandOp)]


def test_independent_dispatches_share_a_barrier():
    body = f"%a = {mix('%x', '%y')}\n %b = {mix('%y', '%x')}\n %c = {mix('%a', '%b')}"
    assert command_names(check(body, ["%c"])) == ["dispatch", "dispatch", "execution", "dispatch"]


@pytest.mark.parametrize(
    ("body", "results", "copies"),
    [
        (f"%a = {mix('%x', '%y')}\n %b = {put('%x', '%a')}", ["%b"], 0),
        (f"%a = {mix('%x', '%y')}\n %b = {put('%x', '%a')}", ["%b", "%a"], 1),
        (f"%a = {mix('%x', '%y')}\n %b = {put('%a', '%a')}", ["%b"], 1),
        (f"%b = {put('%x', '%y')}", ["%b"], 1),
    ],
    ids=["last use", "still needed", "also read", "an input"],
)
def test_a_tied_operand_is_copied_only_if_it_must_be(body, results, copies):
    assert command_names(check(body, results)).count("copy") == copies


def test_a_loop_updates_its_tensor_in_place_after_one_copy():
    body = f"""%r = scf.for %i = %c0 to %h step %c1 iter_args(%s = %y) -> ({VECTOR}) {{
        %a = {mix("%s", "%x")}
        %b = {put("%a", "%s")}
        scf.yield %b : {VECTOR}
    }}"""
    root = check(body, ["%r"], lengths=(1, 9, 30))
    assert command_names(root).count("copy") == 1
    assert "copy" not in command_names(root.find_all(scf.ForOp)[0])


@pytest.mark.parametrize(
    ("lower", "upper", "dispatches_by_loop"),
    [
        ("%c0", "%h", [32, 8, 2]),
        ("%c2", "%h", [32, 8, 2]),
        ("%c2", "%c20", []),
        ("%c0", "%c53", [32]),
    ],
)
def test_an_unrolled_loop_runs_many_trips_in_a_segment(lower, upper, dispatches_by_loop):
    body = f"""%c20 = arith.constant 20 : index
        %c53 = arith.constant 53 : index
        %r:2 = scf.for %i = {lower} to {upper} step %c1 iter_args(%s = %y, %t = %x)
                -> ({VECTOR}, {VECTOR}) {{
            %wrapped = arith.remui %i, %n : index
            %within = arith.divui %wrapped, %c2 : index
            %a = {mix("%t", "%x")}
            %b = {put("%a", "%s").replace("%h", "%within")}
            scf.yield %b, %a : {VECTOR}, {VECTOR}
        }}"""
    lengths = 1, 5, 9, 32, 47, 111
    assert len(check(body, ["%r#0", "%r#1"], lengths).find_all(scf.ForOp)) == 1
    root = check(body, ["%r#0", "%r#1"], lengths, first=UnrollHostLoops())
    loops = root.find_all(scf.ForOp)
    assert [command_names(loop).count("dispatch") for loop in loops] == dispatches_by_loop
    assert command_names(root).count("copy") == 1


def test_a_long_chain_is_one_segment_with_two_slots_in_one_arena():
    steps = [f"%v{at + 1} = {mix(f'%v{at}', '%y')}" for at in range(20)]
    root = check("\n".join([f"%v0 = {mix('%x', '%y')}", *steps]), ["%v20"])
    assert len(root.find_all(devices.MemoizeOp)) == 1
    types = sorted(str(op.result.type) for op in root.find_all(buffers.AllocateOp))
    assert types == ["!hal.buffer<TD:D:RW>", "!hal.buffer<hD:TMD:RW>"]
    assert len({op.offsets[-1] for op in root.find_all(commands.DispatchOp)}) == 2


def test_work_on_constants_happens_at_load():
    body = f"""%w = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
        %c4 = arith.constant 4 : index
        %v = "flow.reshape"(%w, %c4) : (tensor<4xf32>, index) -> {VECTOR}
        %a = {mix("%v", "%v", "%c4")}
        %b = {mix("%a", "%v", "%c4")}
        %c = {put("%x", "%b")}"""
    root = check(body, ["%c"], lengths=(4, 4))
    at_load = [name for op in root.find_all(util.InitializerOp) for name in command_names(op)]
    assert (at_load.count("dispatch"), command_names(root).count("dispatch")) == (2, 3)


def test_a_recording_tells_the_zeros_apart():
    body = f"""%zero = arith.constant 0.0 : f32
        %one = arith.constant 1.0 : f32
        %first = tensor.extract %x[%c0] : {VECTOR}
        %inverse = arith.divf %one, %first : f32
        %positive = arith.cmpf ogt, %inverse, %zero : f32
        cf.assert %positive, "negative"
        %a = {mix("%x", "%y")}"""
    model = variform.load(compile_ir(vector_program(body, ["%a"]), "host", after="dispatch"))
    zeros = np.zeros(2, np.float32)
    np.testing.assert_array_equal(model(zeros, zeros + 2), [-1, -1])
    with pytest.raises(variform.InputError, match="negative"):
        model(-zeros, zeros)


class RandomProgram:
    """Dispatches, views, host reads, branches and loops over the values that are in scope."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count()

    def pick(self, scope):
        return self.random.choice(scope[-3:] if self.random.random() < 0.7 else scope)

    def block(self, scope, depth):
        lines, scope = [], list(scope)
        for _ in range(self.random.randint(1, 12 if depth == 0 else 4)):
            kinds = [self.mix, self.put, self.put, self.view] * 2
            kinds += [self.branch, self.loop, self.repeat] * (depth < 2)
            name = f"%v{next(self.numbers)}"
            text, count = self.random.choice(kinds)(name, scope, depth + 1)
            lines.append(text)
            scope += [f"{name}#{number}" for number in range(count)]
        return "\n".join(lines), [self.pick(scope), self.pick(scope)]

    def region(self, scope, depth):
        body, (a, b) = self.block(scope, depth)
        return f"{{\n{body}\nscf.yield {a}, {b} : {VECTOR}, {VECTOR}\n}}"

    def mix(self, name, scope, depth):
        return f"{name} = {mix(self.pick(scope), self.pick(scope))}", 1

    def put(self, name, scope, depth):
        return f"{name} = {put(self.pick(scope), self.pick(scope))}", 1

    def view(self, name, scope, depth):
        return f'{name} = "flow.reshape"({self.pick(scope)}, %n) : ({VECTOR}, index) -> {VECTOR}', 1

    def branch(self, name, scope, depth):
        return (
            f"""{name}_a = tensor.extract {self.pick(scope)}[%c0] : {VECTOR}
            {name}_b = tensor.extract %x[%h] : {VECTOR}
            {name}_less = arith.cmpf olt, {name}_a, {name}_b : f32
            {name}:2 = scf.if {name}_less -> ({VECTOR}, {VECTOR})
            {self.region(scope, depth)} else {self.region(scope, depth)}""",
            2,
        )

    def loop(self, name, scope, depth):
        a, b = f"{name}_a", f"{name}_b"
        return (
            f"""{name}_count = arith.minsi %h, %c2 : index
            {name}:2 = scf.for {name}_i = %c0 to {name}_count step %c1
            iter_args({a} = {self.pick(scope)}, {b} = {self.pick(scope)}) -> ({VECTOR}, {VECTOR})
            {self.region([*scope, a, b], depth)}""",
            2,
        )

    def repeat(self, name, scope, depth):
        body, (result, _) = self.block([*scope, f"{name}_c"], depth)
        return (
            f"""{name}:2 = scf.while ({name}_a = {self.pick(scope)}, {name}_i = %c0)
            : ({VECTOR}, index) -> ({VECTOR}, index) {{
                {name}_more = arith.cmpi slt, {name}_i, %c2 : index
                scf.condition({name}_more) {name}_a, {name}_i : {VECTOR}, index
            }} do {{
            ^bb0({name}_c: {VECTOR}, {name}_j: index):
                {body}
                {name}_next = arith.addi {name}_j, %c1 : index
                scf.yield {result}, {name}_next : {VECTOR}, index
            }}""",
            1,
        )


@pytest.mark.parametrize("seed", seeds(40, 80))
def test_random_programs(seed):
    check(*RandomProgram(seed).block(["%x", "%y"], depth=0))
