"""The interpreter against plain NumPy."""

import numpy as np
import pytest

from variform.dialects.func import FuncOp
from variform.dialects.registry import STANDARD_DIALECTS
from variform.errors import InputError
from variform.ir.context import Context
from variform.ir.diagnostics import IRError
from variform.ir.parser import parse_module
from variform.reference import run_function, structured


def run(text, *arrays):
    module = parse_module(text, Context(STANDARD_DIALECTS))
    return run_function(module.find_all(FuncOp)[0], arrays)[0]


_CONVOLUTION = """
func.func @f(%x: tensor<?x?xT>, %w: tensor<?x?x?xT>, %y: tensor<?x?xT>) -> tensor<?x?xT> {
  %r = linalg.generic {
      indexing_maps = [affine_map<(p, f, t, c) -> (p * 2 + 2 - t, c)>,
                       affine_map<(p, f, t, c) -> (f, t, c)>,
                       affine_map<(p, f, t, c) -> (p, f)>],
      iterator_types = ["parallel", "parallel", "reduction", "reduction"]}
      ins(%x, %w : tensor<?x?xT>, tensor<?x?x?xT>) outs(%y : tensor<?x?xT>) {
    ^bb0(%a: T, %b: T, %sum: T):
      %p = arith.mulK %a, %b : T
      %s = arith.addK %sum, %p : T
      linalg.yield %s : T
  } -> tensor<?x?xT>
  return %r : tensor<?x?xT>
}"""


@pytest.mark.parametrize("lanes", [1 << 20, 5])
@pytest.mark.parametrize(
    ("type", "dtype", "limit"),
    [("f32", np.float32, 9), ("i8", np.int8, 127), ("i64", np.int64, 2**62)],
)
def test_a_convolution_is_exact_however_it_is_cut_up(monkeypatch, lanes, type, dtype, limit):
    monkeypatch.setattr(structured, "_MAX_LANES", lanes)
    random = np.random.default_rng(0)
    x, w, y = (random.integers(-limit, limit, s).astype(dtype) for s in ((9, 4), (5, 3, 4), (4, 5)))
    expected = y + sum(x[2 - tap :: 2][:4] @ w[:, tap].T for tap in range(3))
    actual = run(_CONVOLUTION.replace("T", type).replace("K", type[0]), x, w, y)
    assert actual.dtype == dtype
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(("rows", "channels", "message"), [(8, 4, "outside"), (9, 3, "disagree")])
def test_ir_that_misreads_is_reported(rows, channels, message):
    arrays = (np.ones(shape, np.float32) for shape in ((rows, channels), (5, 3, 4), (4, 5)))
    with pytest.raises(IRError, match=message):
        run(_CONVOLUTION.replace("T", "f32").replace("K", "f"), *arrays)


_PREFIX_SUMS = """
func.func @f(%x: tensor<?xi64>) -> tensor<?xi64> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i64
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      outs(%x : tensor<?xi64>) {
    ^bb0(%own: i64):
      %i = linalg.index 0 : index
      %sum = scf.for %j = %c0 to %i step %c1 iter_args(%total = %zero) -> i64 {
        %back = arith.subi %i, %j : index
        %term = tensor.extract %x[%back] : tensor<?xi64>
        %is_positive = arith.cmpi sgt, %term, %zero : i64
        %next = scf.if %is_positive -> i64 {
          %added = arith.addi %total, %term : i64
          %fits = arith.cmpi sgt, %added, %zero : i64
          %checked = "flow.guard"(%fits, %added, %zero) {message = "the sum overflows"}
              : (i1, i64, i64) -> i64
          scf.yield %checked : i64
        } else {
          scf.yield %total : i64
        }
        scf.yield %next : i64
      }
      linalg.yield %sum : i64
  } -> tensor<?xi64>
  return %r : tensor<?xi64>
}"""


def test_each_element_follows_its_own_path_through_a_body():
    assert run(_PREFIX_SUMS, np.array([7, -9, 2, -1, 5])).tolist() == [0, 0, 2, 2, 7]


def test_a_guard_fails_the_call():
    with pytest.raises(InputError, match="the sum overflows"):
        run(_PREFIX_SUMS, np.array([0, 2**62, 2**62]))


def test_inputs_are_checked():
    with pytest.raises(InputError, match=r"shape \(2, 2\)"):
        run(_PREFIX_SUMS, np.ones((2, 2), np.int64))


def test_tiles_of_a_forall_land_in_their_places_and_the_rest_is_undefined():
    text = """
    func.func @f(%x: tensor<6xf32>) -> tensor<3x3xf32> {
      %c2 = arith.constant 2 : index
      %empty = tensor.empty() : tensor<3x3xf32>
      %r = scf.forall (%i) in (3) shared_outs(%out = %empty) -> tensor<3x3xf32> {
        %at = arith.muli %i, %c2 : index
        %pair = tensor.extract_slice %x[%at] [2] [1] : tensor<6xf32> to tensor<2xf32>
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %pair into %out[0, %i] [2, 1] [2, 1]
              : tensor<2xf32> into tensor<3x3xf32>
        }
      }
      return %r : tensor<3x3xf32>
    }"""
    expected = [[0, 2, 4], [np.nan] * 3, [1, 3, 5]]
    np.testing.assert_array_equal(run(text, np.arange(6, dtype=np.float32)), expected)
