"""Keeping Python's cycle collector from taking a fifth of a compile's time.

IR is many small objects in cycles. Looking at one is cheap only while it is in the CPU's cache.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

_ALLOCATIONS_BETWEEN_COLLECTIONS = 5_000
_COLLECTIONS_BETWEEN_SECOND_LOOKS = 1_000
_MANY_OBJECTS = 30_000
_has_aged = Event()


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
def not_collecting() -> Iterator[None]:
    """For work whose objects would outlive a first look. If they are many, they skip it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            # This makes every object old, but would also thaw what an application has frozen.
            if gc.get_count()[0] > _MANY_OBJECTS and not gc.get_freeze_count():
                gc.freeze()
                gc.unfreeze()
                _has_aged.set()
            gc.enable()


def collect_aged() -> None:
    """Python would leave them, and the weights that they hold, for a long time."""
    if _has_aged.is_set():
        _has_aged.clear()
        gc.collect()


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
