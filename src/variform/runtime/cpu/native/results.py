"""Large results become the caller's without a copy, and their memory comes back when they die.

No finalizer here runs Python code, in which a pending Ctrl-C would be raised and lost.
"""

import ctypes
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from variform.runtime.cpu.pool import Pool
from variform.runtime.cpu.systems import system

# A smaller result is copied sooner than it changes hands.
LEAST_TAKEN_BYTES = 64 << 10
_MOST_KEPT_BYTES = 256 << 20
_WORD = ctypes.c_int64


class _Cell(ctypes.c_void_p):
    """Owns a block, or is null. The executor moves blocks in and out, so none is ever unowned."""

    __del__ = property(partial(partial, system.services()["free"]))


class _Lease(ctypes.Array[ctypes.c_char]):
    """The base of an array over a block, and so of every view of that array.

    It is a buffer from the block on, which NumPy takes sooner than a description of one.
    """

    _type_, _length_ = ctypes.c_char, 1 << 62
    __slots__ = ("end",)
    __del__ = property(attrgetter("end"))
    end: Callable[[], object]


class Loans:
    """One context's. malloc would give the blocks to the system, for each call to fault in anew."""

    def __init__(self, pool: Pool, context: int, most_kept: int) -> None:
        self._context = context
        self.returned: deque[_Cell] = deque(maxlen=most_kept)
        self._take = pool.function(pool.symbols["take"], _WORD, _WORD, _WORD)
        self._adopt = pool.function(pool.symbols["adopt"], _WORD, _WORD)

    def take(self, record: Sequence[int], comes_back: bool) -> Any:
        """A buffer; or None for an input, a constant, or memory that another result has taken."""
        address, size, block = record
        self._take(self._context, block, ctypes.addressof(cell := _Cell()))
        if not cell:
            return None
        end = partial(self.returned.append if comes_back and size <= _MOST_KEPT_BYTES else id, cell)
        lease = _Lease.from_address(address)
        lease.end = end
        return lease

    def give_back(self) -> None:
        while self.returned:
            cell = self.returned.pop()
            self._adopt(self._context, ctypes.addressof(cell))
