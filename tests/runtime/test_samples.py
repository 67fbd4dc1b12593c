import numpy as np
import pytest

import variform
from variform.runtime.samples import complete_inputs
from variform.runtime.signature import TensorSpec

SPECS = [
    TensorSpec("ids", np.dtype("int64"), ("batch", "length")),
    TensorSpec("mask", np.dtype("bool"), ("batch", 3, "length")),
]


@pytest.mark.parametrize(
    ("given", "shapes", "expected"),
    [
        ({}, {}, (2, 3, 9)),
        ({}, {"ids": (4, 5)}, (4, 3, 5)),
        ({}, {"length": 5}, (2, 3, 5)),
        ({"ids": [[7, 8]]}, {}, (1, 3, 2)),
    ],
)
def test_what_is_given_settles_the_other_sizes(given, shapes, expected):
    assert complete_inputs(given, SPECS, shapes, 0, (2, 9))["mask"].shape == expected


def test_an_unknown_dimension():
    with pytest.raises(variform.InputError, match="no input has a dimension named 'width'"):
        complete_inputs({}, SPECS, {"width": 5}, 0, (2, 9))
