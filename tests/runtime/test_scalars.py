"""The runtime's arithmetic has to agree with the folder's, which is written apart from it."""

import itertools

import numpy as np
import pytest

from variform.dialects import arith
from variform.dialects.registry import STANDARD_DIALECTS
from variform.host_ops import ARITHMETIC, PREDICATES
from variform.ir.attributes import scalar_attr
from variform.ir.context import Context
from variform.ir.core import Block
from variform.ir.types import F32, F64, I1, I8, I32, I64, INDEX, dtype_of
from variform.runtime import scalars

CONTEXT = Context(STANDARD_DIALECTS)
VALUES = {
    I1: [0, 1],
    I8: [-128, -7, -1, 0, 1, 2, 7, 127],
    I64: [-(2**63), -7, -1, 0, 2, 7, 2**40, 2**63 - 1],
    INDEX: [-7, -1, 0, 1, 2, 7, 2**20],
    F32: [-2.5, -0.0, 0.1, 1.5, 7.0, np.inf, np.nan],
}
CASTS = {
    "arith.extsi": [(I1, I32), (I8, I64)],
    "arith.extui": [(I1, I32), (I8, I64)],
    "arith.trunci": [(I64, I8), (I64, I1)],
    "arith.index_cast": [(I8, INDEX), (INDEX, I8), (INDEX, I1)],
    "arith.sitofp": [(I64, F32)],
    "arith.uitofp": [(I8, F32), (I1, F32)],
    "arith.fptosi": [(F32, I64)],
    "arith.extf": [(F32, F64)],
    "arith.index_castui": [(I8, INDEX), (INDEX, I8)],
    "arith.bitcast": [(F32, I32)],
}


def cases():
    compared = [f"{name} {each}" for name, predicates in PREDICATES.items() for each in predicates]
    for name in sorted({*ARITHMETIC, *compared} - {*PREDICATES}):
        op_name, _, predicate = name.partition(" ")
        kind = CONTEXT.op(op_name)
        if kind is None or kind is arith.SelectOp:
            continue
        if issubclass(kind, arith.CastOp):
            yield from ((name, *types) for types in CASTS.get(name, ()))
            continue
        is_float = op_name.endswith("f") or (name.startswith("math") and name != "math.absi")
        for type in [F32] if is_float else [I8, I64, INDEX]:
            yield name, type, I1 if predicate else type


def is_defined(name, values):
    if "sh" in name:
        return 0 <= values[1] < 8
    if ("div" in name or "rem" in name) and name.endswith("i"):
        return values[1] != 0 and values not in [(-128, -1), (-(2**63), -1)]
    return name != "arith.fptosi" or np.isfinite(values[0])


@pytest.mark.parametrize(("name", "source", "target"), list(cases()), ids=str)
def test_agrees_with_folding(name, source, target):
    op_name, *predicate = name.split()
    kind = CONTEXT.op(op_name)
    arity = len(kind.declaration.by_kind["operand"])
    op = kind(*predicate, *Block([source] * arity).arguments, type=target)
    function = scalars.function(op_name, str(source), str(target), *predicate)
    hold = dtype_of(source).type if source is F32 else int
    for values in itertools.product(VALUES[source], repeat=arity):
        if is_defined(name, values):
            (expected,) = op.fold([scalar_attr(value, source) for value in values])
            actual = scalar_attr(function(*map(hold, values)), target)
            np.testing.assert_equal(actual.value, expected.value, str(values))


@pytest.mark.parametrize("name", ["divsi", "divui", "floordivsi", "ceildivsi", "remsi", "remui"])
def test_division_by_zero_gives_zero(name):
    assert scalars.function(f"arith.{name}", "index", "index")(7, 0) == 0


def test_an_index_never_wraps():
    assert scalars.function("arith.muli", "index", "index")(2**40, 2**40) == 2**80
