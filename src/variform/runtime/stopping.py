"""Stopping a call that is under way, between two trips of a loop of its host program."""

from collections.abc import Callable
from contextvars import ContextVar

# Stops this thread's call by raising an exception.
stop_check: ContextVar[Callable[[], None] | None] = ContextVar("stop_check", default=None)
