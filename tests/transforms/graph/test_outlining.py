"""Tensor-level IR that no ONNX model gives still comes out as valid kernels."""

import numpy as np
import pytest

from tests.support.graph_passes import dispatch_checked, floats
from variform.errors import CompileError, InputError
from variform.reference import run_function


def generic(maps, kinds, operands, body, result):
    loops = ", ".join("ijk"[: len(kinds)])
    maps = ", ".join(f"affine_map<({loops}) -> ({results})>" for results in maps)
    kinds = ", ".join({"p": '"parallel"', "r": '"reduction"'}[kind] for kind in kinds)
    return f"""linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
        {operands} {{ {body} }} -> {result}"""


def updating(combiner):
    return f"^bb0(%u: f32, %w: f32): %n = arith.{combiner} %w, %u : f32  linalg.yield %n : f32"


def function(arguments, result, body):
    return f"func.func @main({arguments}) -> {result} {{ {body} }}"


_V, _M = "tensor<?xf32>", "tensor<4x6xf32>"


def test_a_sum_onto_a_tensor_starts_from_zero_and_adds_it_after():
    operands = f"ins(%x : {_M}) outs(%start : tensor<6xf32>)"
    total = generic(["j, i", "i"], "pr", operands, updating("addf"), "tensor<6xf32>")
    text = function(
        f"%x: {_M}, %start: tensor<6xf32>",
        "tensor<6xf32>",
        f"%y = {total}  return %y : tensor<6xf32>",
    )
    result = dispatch_checked(text, floats(4, 6), floats(6))
    assert [dispatch.tied for dispatch in result.dispatches] == [(-1,)]


@pytest.mark.parametrize(
    ("maps", "kinds", "combiner"),
    [(["i, j", "j"], "rp", "subf"), (["i, j", "i + j"], "rr", "addf")],
)
def test_any_other_update_overwrites_a_tied_argument(maps, kinds, combiner):
    update = generic(maps, kinds, f"ins(%x : {_M}) outs(%start : {_V})", updating(combiner), _V)
    text = function(f"%x: {_M}, %start: {_V}", _V, f"%y = {update}  return %y : {_V}")
    length = 6 if combiner == "subf" else 10
    (dispatch,) = dispatch_checked(text, floats(4, 6), floats(length)).dispatches
    assert dispatch.tied == (1,)


def test_sizes_that_an_op_needs_equal_are_checked():
    added = generic(["i", "i"], "p", f"ins(%a : {_V}) outs(%b : {_V})", updating("addf"), _V)
    text = function(f"%a: {_V}, %b: {_V}", _V, f"%y = {added}  return %y : {_V}")
    host = dispatch_checked(text, floats(5), floats(5, seed=1)).hosts[0]
    with pytest.raises(InputError, match="must be equal"):
        run_function(host, [floats(4), floats(5)])


def test_slices_and_fills_in_a_loop_become_kernels():
    doubled = generic(
        ["i", "i"],
        "p",
        "ins(%row : tensor<3xf32>) outs(%filled : tensor<3xf32>)",
        updating("mulf"),
        "tensor<3xf32>",
    )
    body = f"""
        %c0 = arith.constant 0 : index  %c1 = arith.constant 1 : index
        %c3 = arith.constant 3 : index  %two = arith.constant 2.0 : f32
        %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%t = %x) -> {_M} {{
          %next = arith.addi %i, %c1 : index
          %row = tensor.extract_slice %t[%i, 1] [1, 3] [1, 2] : {_M} to tensor<3xf32>
          %corner = tensor.extract %t[%i, %c0] : {_M}
          %factor = arith.addf %corner, %two : f32
          %empty = tensor.empty() : tensor<3xf32>
          %filled = linalg.fill ins(%factor : f32) outs(%empty : tensor<3xf32>) -> tensor<3xf32>
          %new = {doubled}
          %u = tensor.insert_slice %new into %t[%next, %i] [1, 3] [1, 1] : tensor<3xf32> into {_M}
          scf.yield %u : {_M}
        }}
        return %y : {_M}
    """
    result = dispatch_checked(function(f"%x: {_M}", _M, body), floats(4, 6))
    # The row is read from the tensor that it goes into, so it can't be written there at once.
    assert [dispatch.tied for dispatch in result.dispatches] == [(-1,), (1,)]
    assert all(dispatch.parent.name == "scf.for" for dispatch in result.dispatches)


def test_a_reduction_with_several_results_is_one_kernel():
    largest = generic(
        ["i, j", "i", "i"],
        "pr",
        f"ins(%x : {_M}) outs(%low, %none : tensor<4xf32>, tensor<4xindex>)",
        """^bb0(%u: f32, %best: f32, %at: index):
           %j = linalg.index 1 : index  %wins = arith.cmpf ogt, %u, %best : f32
           %b = arith.select %wins, %u, %best : f32  %a = arith.select %wins, %j, %at : index
           linalg.yield %b, %a : f32, index""",
        "(tensor<4xf32>, tensor<4xindex>)",
    )
    body = f"""
        %low = arith.constant dense<-1.0e30> : tensor<4xf32>
        %none = arith.constant dense<-1> : tensor<4xindex>
        %y:2 = {largest}
        return %y#1 : tensor<4xindex>
    """
    result = dispatch_checked(function(f"%x: {_M}", "tensor<4xindex>", body), floats(4, 6))
    assert result.kinds == ["contraction"]
    np.testing.assert_array_equal(
        run_function(result.hosts[0], [floats(4, 6)])[0], floats(4, 6).argmax(1)
    )


def test_a_float_that_only_the_host_has_is_refused_clearly():
    body = f"%y = linalg.fill ins(%number : f32) outs(%x : {_M}) -> {_M}  return %y : {_M}"
    with pytest.raises(CompileError, match="make it a tensor of rank 0"):
        dispatch_checked(function(f"%x: {_M}, %number: f32", _M, body), floats(4, 6), 1.5)
