"""Keeping Python's cycle collector from taking a fifth of a compile's time.

IR is many small objects in cycles. Looking at one is cheap only while it is in the CPU's cache.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS_BETWEEN_COLLECTIONS = 5_000
_COLLECTIONS_BETWEEN_SECOND_LOOKS = 1_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """Looks at each object soon after it is made, and seldom again."""
    young, older, oldest = gc.get_threshold()
    if not young or older >= _COLLECTIONS_BETWEEN_SECOND_LOOKS:
        yield
        return
    gc.set_threshold(
        max(young, _ALLOCATIONS_BETWEEN_COLLECTIONS), _COLLECTIONS_BETWEEN_SECOND_LOOKS, oldest
    )
    try:
        yield
    finally:
        gc.set_threshold(young, older, oldest)


@contextmanager
def collecting_afterwards() -> Iterator[None]:
    """For a short task that leaves only garbage: one look frees it all, for the next to use."""
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        gc.enable()
