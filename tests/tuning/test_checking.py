import ml_dtypes
import numpy as np
import pytest

from variform.tuning.checking import WrongAnswer, compare, poisoned


def as_result(array):
    return poisoned(array, keep=True).tobytes()


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int8])
def test_one_wrong_or_unwritten_element_is_found(dtype):
    expected = np.linspace(-9, 9, 10_000).astype(dtype)
    compare(as_result(expected), expected)
    wrong = expected.copy()
    wrong[5000] = 1
    for data in (as_result(wrong), poisoned(expected, keep=False).tobytes()):
        with pytest.raises(WrongAnswer, match="differs"):
            compare(data, expected)


def test_rounding_is_allowed_and_special_values_must_match():
    expected = np.array([1, np.inf, np.nan, 100], np.float32)
    compare(as_result(expected * np.float32(1 + 1e-6)), expected)
    for wrong in ([1, 3e38, np.nan, 100], [1, np.inf, 0, 100], [np.nan, np.inf, np.nan, 100]):
        with pytest.raises(WrongAnswer):
            compare(as_result(np.array(wrong, np.float32)), expected)


def test_a_write_past_the_end_is_found():
    expected = np.zeros(3, np.float32)
    with pytest.raises(WrongAnswer, match="past the end"):
        compare(as_result(expected)[:-1] + b"\0", expected)
