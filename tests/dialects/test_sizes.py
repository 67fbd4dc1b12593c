"""Reading sizes from IR."""

import gc
import weakref

import pytest

from tests.support.mlir import parse
from variform.dialects import func, scf
from variform.dialects.sizes import TensorSize, shape_of, size_of
from variform.ir.attributes import IntegerAttr
from variform.ir.expressions import Expr
from variform.ir.types import INDEX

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


def test_a_size_is_read_again_once_anything_on_the_way_to_it_changes():
    function = function_of(
        "%c2 = arith.constant 2 : index",
        "%half = arith.floordivsi %n0, %c2 : index",
        "%sum = arith.addi %half, %c2 : index",
        "%twice = arith.addi %sum, %sum : index",
    )
    x, y = function.entry.arguments[:2]
    _, _, two, half, total, twice, _ = function.entry
    assert size_of(twice.result) == length(x) // 2 * 2 + 4
    x.replace_uses(y)
    assert size_of(twice.result) == length(y) // 2 * 2 + 4
    two.value = IntegerAttr(3, INDEX)
    assert size_of(twice.result) == length(y) // 3 * 2 + 6
    total.rhs = half.result
    assert size_of(twice.result) == length(y) // 3 * 4


def test_a_size_follows_a_change_in_the_tensors_that_it_is_traced_through():
    function = function_of(
        "%m = tensor.dim %y, %c0 : tensor<?xf32>",
        "%empty = tensor.empty(%n0) : tensor<?xf32>",
        "%n1 = tensor.dim %empty, %c0 : tensor<?xf32>",
        "%twice = arith.addi %n1, %n1 : index",
    )
    x, y = function.entry.arguments[:2]
    _, _, other, empty, _, twice, _ = function.entry
    assert size_of(twice.result) == length(x) * 2
    empty.sizes = [other.result]
    assert size_of(twice.result) == length(y) * 2


def test_reading_a_size_keeps_no_ir_alive():
    function = function_of("%least = arith.minsi %n0, %c0 : index")
    call = weakref.ref(size_of(last_value(function)).atom)
    del function
    gc.collect()
    assert call() is None
