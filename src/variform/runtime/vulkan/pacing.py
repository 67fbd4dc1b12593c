"""How much work one submission may have.

A watchdog resets a GPU that is busy with one for 2 s, and on some phones for 0.5 s.
"""

_SECONDS = 0.1
# In operations. The first is what a small phone does in that time.
_FIRST, _LEAST, _MOST = 1 << 30, 1 << 24, 1 << 42
OPERATIONS_PER_BYTE = 8


class Pace:
    """`budget` moves by powers of two, and seldom, since commands are recorded for it."""

    def __init__(self) -> None:
        self.budget = _FIRST

    def observe(self, work: float, seconds: float) -> None:
        """Only a submission that was nearly full says what the device can take."""
        if 2 * work < self.budget:
            return
        if seconds < _SECONDS / 8 and self.budget < _MOST:
            self.budget *= 2
        elif seconds > 2 * _SECONDS and self.budget > _LEAST:
            self.budget //= 2
