"""The fresh bits that a model's random numbers are made from."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from variform.runtime.driver import Array

WORDS = 2

_is_frozen = ContextVar("is_frozen", default=False)
# The system's, so that forked processes don't share a generator's state.
_source: Callable[[int], bytes] = os.urandom


def draw() -> Array:
    return np.frombuffer(bytes(4 * WORDS) if _is_frozen.get() else _source(4 * WORDS), np.int32)


def seed(number: int) -> None:
    """Makes the draws of this process repeatable."""
    global _source
    _source = np.random.default_rng(number % 2**64).bytes


@contextmanager
def frozen() -> Iterator[None]:
    """Makes every draw in this thread the same, so that two runs of a model can be compared."""
    token = _is_frozen.set(True)
    try:
        yield
    finally:
        _is_frozen.reset(token)
