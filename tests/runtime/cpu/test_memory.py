import sys

import numpy as np
import pytest

from variform.errors import DeviceError
from variform.runtime.cpu.memory import Arenas, Results

FLOAT = np.dtype(np.float32)


def result(results, count):
    return results.allocate(4 * count).to_array(FLOAT, (count,))


def test_a_result_is_reused_only_once_its_last_view_is_gone():
    results = Results()
    first = result(results, 100_000)
    address, views = first.ctypes.data, [first[5:].reshape(5, -1).T, memoryview(first)]
    del first
    while views:
        assert result(results, 100_000).ctypes.data != address
        views.pop()
    assert result(results, 100_001).ctypes.data == address


def test_results_outlive_their_model():
    array = result(Results(), 100_000)
    array[:] = 1
    assert array.flags.writeable and array.ctypes.data % 64 == 0 and array.sum() == 100_000


def test_a_growing_result_leaves_little_behind():
    results = Results()
    for count in range(20_000, 8_000_000, 20_000):
        result(results, count)
    assert results._free_bytes() <= 1.6 * 4 * count


def test_dropping_a_result_runs_no_python():
    """Python prints and ignores a KeyboardInterrupt that it raises in a finalizer."""
    results, events = Results(), []
    array = result(results, 100_000)
    sys.setprofile(lambda frame, event, argument: events.append(event))
    del array
    sys.setprofile(None)
    assert "call" not in events and results._free_bytes()


@pytest.mark.parametrize("count", [20_000, 2_000_000])
def test_dropping_many_results_at_once_leaves_a_bounded_amount(count):
    results = Results()
    arrays = [result(results, count) for _ in range(1000 if count < 100_000 else 100)]
    held = sum(array.nbytes for array in arrays)
    arrays.clear()
    assert 0 < results._free_bytes() <= min(256 << 20, 0.6 * held)


def test_an_arena_is_reused_after_its_release_if_it_is_large_enough():
    arenas = Arenas()
    first, second = arenas.take(1000), arenas.take(1000)
    assert first.address != second.address
    first.release()
    assert arenas.take(1001) is first
    first.release()
    assert arenas.take(10**7).array.size >= 10**7


@pytest.mark.parametrize("size", [2**50, 2**70])
def test_an_allocation_that_cannot_be_met(size):
    for allocate in Arenas().take, Results().allocate:
        with pytest.raises(DeviceError, match="out of memory"):
            allocate(size)
