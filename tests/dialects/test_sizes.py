"""Reading sizes from IR."""

import pytest

from tests.support.mlir import parse
from variform.dialects import func, scf
from variform.dialects.sizes import TensorSize, shape_of, size_of
from variform.ir.expressions import Expr

VECTOR = "tensor<?xf32>"


def function_of(*lines):
    """%x0 and %y are vectors, and %n0 is the length of the first."""
    return parse(f"""
    func.func @f(%x0: {VECTOR}, %y: {VECTOR}, %c: i1, %s: f32) {{
      %c0 = arith.constant 0 : index
      %n0 = tensor.dim %x0, %c0 : {VECTOR}
      {" ".join(lines)}
      return
    }}""").find_all(func.FuncOp)[0]


def last_value(function):
    return function.entry.terminator.previous.results[0]


def length(tensor):
    return Expr.of(TensorSize(tensor, 0))


def test_a_chain_may_be_deeper_than_the_stack():
    step = (
        "%m{0} = arith.addi %n{0}, %n0 : index %x{1} = tensor.empty(%m{0}) : tensor<?xf32>"
        " %n{1} = tensor.dim %x{1}, %c0 : tensor<?xf32>"
    )
    function = function_of(*(step.format(at, at + 1) for at in range(1000)))
    assert size_of(last_value(function)) == 1001 * length(function.entry.arguments[0])


def test_a_size_is_followed_through_many_branches():
    step = """%x{1} = scf.if %c -> tensor<?xf32> {{
        %new = tensor.insert %s into %x{0}[%c0] : tensor<?xf32>
        scf.yield %new : tensor<?xf32>
      }} else {{ scf.yield %x{0} : tensor<?xf32> }}"""
    function = function_of(*(step.format(at, at + 1) for at in range(50)))
    assert shape_of(last_value(function)) == (length(function.entry.arguments[0]),)


@pytest.mark.parametrize("updated", ["%inner", "%y"])
def test_a_loop_keeps_a_size_only_if_its_body_does(updated):
    function = function_of(f"""
    %r = scf.for %i = %c0 to %n0 step %n0 iter_args(%outer = %x0) -> {VECTOR} {{
      %t = scf.for %j = %c0 to %n0 step %n0 iter_args(%inner = %outer) -> {VECTOR} {{
        %new = tensor.insert %s into {updated}[%j] : {VECTOR}
        scf.yield %new : {VECTOR}
      }}
      scf.yield %t : {VECTOR}
    }}""")
    for loop in function.find_all(scf.ForOp):
        for value in (*loop.results, *loop.carried):
            source = function.entry.arguments[0] if updated == "%inner" else value
            assert shape_of(value) == (length(source),)
