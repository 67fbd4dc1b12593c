"""Random programs give the same values after our passes, and after mlir-opt's."""

import numpy as np
import pytest

from tests.support import long_programs
from tests.support.mlir import compiled, mlir_opt, parse
from tests.support.random_programs import evaluate, random_program
from tests.support.seeds import seeds
from variform.frontends.extension import context_with
from variform.frontends.mlir.structuring import structure_branches
from variform.ir.passes import PassManager
from variform.ir.printer import print_op
from variform.ir.verifier import verify
from variform.transforms.canonicalize import Canonicalize
from variform.transforms.cse import CSE
from variform.transforms.inline import Inline

INPUTS = [(0, 0), (1, -1), (3, 7), (-(2**31), 2**31 - 1), (123456789, -42)]
CONTEXT = context_with(())


def values_of(module):
    return [evaluate(module, *arguments) for arguments in INPUTS]


def after(text, *passes):
    module = parse(text)
    PassManager(passes, verify_each=True).run(module)
    return module


@pytest.mark.parametrize("seed", seeds(20, 100))
def test_passes_keep_the_values(seed):
    text = random_program(seed)
    expected = values_of(parse(text))
    ours = after(text, Inline(CONTEXT), Canonicalize(), CSE())
    assert values_of(ours) == expected
    assert values_of(after(text, Inline(CONTEXT, default_pipeline=""), CSE())) == expected
    assert values_of(parse(mlir_opt(text, "--inline", "--canonicalize", "--cse"))) == expected
    assert values_of(parse(mlir_opt(print_op(ours)))) == expected


@pytest.mark.parametrize("seed", seeds(30, 60))
def test_structuring_keeps_the_values(seed):
    module = parse(random_program(seed))
    expected = values_of(module)
    structure_branches(module)
    verify(module)
    assert not any(op.successors for op in module.walk())
    assert values_of(module) == expected


@pytest.mark.parametrize("seed", range(8))
def test_compiled_programs_give_the_values(seed):
    text = random_program(seed)
    model = compiled(text)
    assert [list(model(*map(np.int32, given))) for given in INPUTS] == values_of(parse(text))


@pytest.mark.parametrize(
    ("program", "arguments", "most_ops"),
    [
        (long_programs.foldable, (), 4),
        (long_programs.branching_calls, (3,), 1010),
        (long_programs.arithmetic, (5, 9), 12010),
    ],
)
def test_long_programs(program, arguments, most_ops):
    text = program(12_000)
    module = after(text, Inline(CONTEXT), Canonicalize(), CSE())
    assert len(module.walk()) <= most_ops
    assert evaluate(module, *arguments) == evaluate(parse(text), *arguments)


def test_a_chain_of_calls_longer_than_the_recursion_limit():
    module = after(long_programs.call_chain(12_000), Inline(CONTEXT))
    assert len(module.symbols()) == 1
    # The locations stay shallow enough to be read back.
    assert len(parse(print_op(module, locations=True)).walk()) == 2400 * 2 + 4
