"""Tiling and specializing on tensors keep a kernel's meaning, and the IR stays valid."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.codegen.llvm.test_backend import normal, packed_matmul, softmax
from variform.dialects import scf
from variform.dialects.linalg import GenericOp
from variform.dialects.sizes import loop_sizes
from variform.ir.verifier import verify
from variform.reference import run_function
from variform.transforms.kernel.specializing import specialize
from variform.transforms.kernel.structure import Inapplicable, root_of
from variform.transforms.kernel.tile_sizes import possible_sizes
from variform.transforms.kernel.tiling import fusable_loops, tile
from variform.transforms.kernel.vectorizing import vectorize

sizes = st.tuples(st.sampled_from([0, 1, 3, 8]), st.sampled_from([0, 8, 12, 16, 48]))


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(outer=sizes, inner=sizes, step=st.integers(0, 2), rows=st.integers(1, 9))
def test_two_levels_of_any_sizes(outer, inner, step, rows):
    kernel = packed_matmul(depth=3, columns=35)
    arguments = [rows, normal(rows, 3), normal(3, 3, 16), normal(35)]
    (expected,) = run_function(kernel, arguments)
    block = tile(root_of(kernel), outer, parallel=True, fuse=True).tiled
    for loop in reversed(tile(block, inner, fuse=True).loops):
        specialize(loop, step)
    verify(kernel)
    np.testing.assert_allclose(run_function(kernel, arguments)[0], expected, atol=1e-6)


@pytest.mark.parametrize(("remainder", "versions"), [(1, {8, 1}), (3, {8, 3, 2, 1})])
def test_a_few_small_tiles_serve_every_remainder(remainder, versions):
    kernel, original = (packed_matmul(depth=3, columns=35) for _ in range(2))
    (loop,) = tile(root_of(kernel), [8, 0], fuse=True).loops
    specialize(loop, 0, remainder)
    verify(kernel)
    assert {loop_sizes(op)[0] for op in kernel.find_all(GenericOp)} == versions
    for rows in range(1, 17):
        arguments = [rows, normal(rows, 3), normal(3, 3, 16), normal(35)]
        ours, expected = (run_function(each, arguments)[0] for each in (kernel, original))
        np.testing.assert_allclose(ours, expected, atol=1e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_softmax_is_fused_only_across_its_rows(axis):
    assert fusable_loops(root_of(softmax(axis))) == [1 - axis]


def test_each_size_of_a_static_remainder_gets_its_own_version():
    kernel = packed_matmul(columns=70)
    block = tile(root_of(kernel), [0, 48], parallel=True, fuse=True).tiled
    (loop,) = tile(block, [0, 32], fuse=True).loops
    assert possible_sizes(loop_sizes(loop.find_all(GenericOp)[0])[1]) == {32, 22, 16}
    specialize(loop, 0)
    assert {loop_sizes(op)[1] for op in kernel.find_all(GenericOp)} == {32, 22, 16}
    assert len(kernel.find_all(scf.IfOp)) == 2


def test_a_step_that_does_not_fit_says_why():
    product = packed_matmul().find_all(GenericOp)[0]
    with pytest.raises(Inapplicable, match="would write the same elements"):
        tile(product, [0, 0, 4], parallel=True)
    with pytest.raises(Inapplicable, match="loop 0 has no bound"):
        vectorize(product)
