"""Keeping Python's cycle collector from taking a fifth of a compile's time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# IR is made of many small objects, most of which live long.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


@contextmanager
def collecting_rarely() -> Iterator[None]:
    threshold, *others = gc.get_threshold()
    if not 0 < threshold < _ALLOCATIONS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS, *others)
    try:
        yield
    finally:
        gc.set_threshold(threshold, *others)
