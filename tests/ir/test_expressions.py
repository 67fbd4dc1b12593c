"""Expressions keep the values of the arithmetic that made them."""

import itertools
import operator
import random

import pytest

from variform.ir.affine import AffineMap, dim, dims_in
from variform.ir.expressions import maximum, minimum, written_calls

POINTS = list(itertools.product(range(-7, 8), (-5, 0, 1, 6)))


@pytest.mark.parametrize("seed", range(30))
def test_the_canonical_form_has_the_same_values(seed):
    draw = random.Random(seed)
    made = [(dim(axis), [point[axis] for point in POINTS]) for axis in (0, 1)]
    for _ in range(10):
        function = draw.choice(
            [operator.add, operator.sub, operator.mul, minimum, maximum]
            + [operator.floordiv, operator.mod] * 2
        )
        number = draw.choice((-3, 2, 3, 4, 6, 12))
        (lhs, left), (rhs, right) = draw.choice(made[-3:]), draw.choice(made)
        if function in (operator.floordiv, operator.mod) or draw.random() < 0.5:
            rhs, right = number, [number] * len(POINTS)
        made.append((function(lhs, rhs), list(map(function, left, right))))
    map_of_all = AffineMap(2, tuple(size for size, _ in made))
    expected = zip(*(values for _, values in made), strict=True)
    assert list(itertools.starmap(map_of_all, POINTS)) == list(expected)


def test_shared_parts_are_visited_once():
    def trimmed(size):
        for _ in range(40):
            size = maximum(size - 1, 0) - minimum(size, 1)
        return size

    size = trimmed(dim(0))
    assert written_calls(size) > 2**40
    assert size == trimmed(dim(0))
    assert dims_in(size) == {0}
    assert AffineMap(1, (size,))(100) == (20,)


def test_a_chain_of_strided_windows_is_one_division():
    size = dim(0)
    for _ in range(5):
        size = (size + 1) // 2
    assert str(size) == "(d0 + 31) floordiv 32"


def test_a_common_factor_hides_no_chain():
    """Or the size would read back as another, which a detector's last maps showed."""
    assert ((dim(0) + 31) // 32 * 2 + 3) // 4 == (dim(0) + 63) // 64
