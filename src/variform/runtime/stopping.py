"""Stopping a call that is under way, between two dispatches, or if its host program is
interpreted, between two trips of a loop."""

from collections.abc import Callable
from contextvars import ContextVar

# Stops this thread's call by raising an exception.
stop_check: ContextVar[Callable[[], None] | None] = ContextVar("stop_check", default=None)
