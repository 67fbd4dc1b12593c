import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from variform.ir.types import F32, TensorType


def test_threads_that_make_equal_types_get_the_same_object():
    together = threading.Barrier(2)

    def make_types(_):
        made = []
        for rows in range(200):
            together.wait()
            made += [TensorType((rows, columns), F32) for columns in range(100)]
        return made

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(2) as pool:
            first, second = pool.map(make_types, range(2))
    finally:
        sys.setswitchinterval(interval)
    assert first == second
