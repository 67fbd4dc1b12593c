"""A sequence of calls that share a model's state."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from variform.errors import InputError
from variform.runtime.driver import Array
from variform.runtime.recording import Timing
from variform.runtime.signature import TensorSpec


class _Held(NamedTuple):
    """No call changes what is held, short of its length. So a failed one leaves it whole."""

    arrays: Sequence[Array] = ()
    # The stream can be cut back to any length from here on.
    earliest: int = 0


# From a caller's inputs, what is held and perhaps a profile, to the outputs and what to hold next.
Step = Callable[
    [Mapping[str, Any], Sequence[Array], list[Timing] | None], tuple[dict[str, Array], list[Array]]
]


def initial_state(
    state: Sequence[TensorSpec], specs: Sequence[TensorSpec], inputs: Sequence[Array]
) -> list[Array]:
    """Zeros. A symbol has the size that it has in the first call's inputs, or else is 0."""
    sizes = {
        symbol: size
        for spec, array in reversed(list(zip(specs, inputs, strict=True)))
        for symbol, size in zip(spec.shape, array.shape, strict=False)
        if symbol != "?"
    }
    return [
        np.zeros([n if isinstance(n, int) else sizes.get(n, 0) for n in spec.shape], spec.dtype)
        for spec in state
    ]


class Stream:
    """It owns one copy of the state. Calls on one stream take turns; streams are independent."""

    def __init__(self, kinds: Sequence[str], step: Step) -> None:
        self._kinds, self._step = kinds, step
        self._lengths = [at for at, kind in enumerate(kinds) if kind == "length"]
        self._has_values = "value" in kinds
        self._held = _Held()
        self._lock = threading.Lock()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs that aren't state. A call that fails leaves the state as it was."""
        return self._run(inputs, None)

    def profile(self, inputs: Mapping[str, Any]) -> list[Timing]:
        """Like `run`, but it gives each command's time."""
        timings: list[Timing] = []
        self._run(inputs, timings)
        return timings

    def _run(self, inputs: Mapping[str, Any], profile: list[Timing] | None) -> dict[str, Array]:
        with self._lock:
            old, earliest = self._held
            outputs, new = self._step(inputs, old, profile)
            others = ((len(old[at]) if old else 0, len(new[at])) for at in self._lengths[1:])
            if self._has_values or any(before != after for before, after in others):
                earliest = self._length_of(new)
            self._hold(_Held(new, earliest))
            return outputs

    def _hold(self, held: _Held) -> None:
        old, self._held = self._held.arrays, held
        for at, (kind, array) in enumerate(zip(self._kinds, old, strict=False)):
            is_kept = held.arrays and held.arrays[at].shape == array.shape
            if not is_kept and kind == "storage" and isinstance(array, np.ndarray):
                from variform.runtime.cpu.systems import system  # Only known systems have one.

                system.discard(array.ctypes.data, array.nbytes)

    def _length_of(self, arrays: Sequence[Array]) -> int:
        return len(arrays[self._lengths[0]]) if arrays and self._lengths else 0

    @property
    def length(self) -> int:
        """How many entries have been appended to its cache: for a decoder, the tokens so far."""
        return self._length_of(self._held.arrays)

    def reset(self) -> None:
        """Starts afresh, and frees the state."""
        with self._lock:
            self._hold(_Held())

    def truncate(self, length: int) -> None:
        """Forgets what was appended after the first `length` entries."""
        if not isinstance(length, int | np.integer):
            raise InputError(f"a length must be a whole number, not {length!r}")
        with self._lock:
            held, now = self._held, self.length
            if not 0 <= length <= now:
                raise InputError(f"can't cut a stream of length {now} back to {length}")
            if 0 < length < held.earliest:
                raise InputError(
                    f"can't cut this stream back to {length}, since other state than its cache "
                    f"changed up to length {held.earliest}; keep a copy of the stream instead"
                )
            arrays = list(held.arrays) if length else []
            for at in self._lengths[:1] if length else ():
                arrays[at] = np.empty((length, 0), arrays[at].dtype)
            self._hold(_Held(arrays, min(held.earliest, length)))

    def copy(self) -> "Stream":
        """A stream that goes on from the same state, and shares none of it."""
        twin = Stream(self._kinds, self._step)
        with self._lock:
            twin._held = self._held._replace(arrays=[each.copy() for each in self._held.arrays])
        return twin

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> "Stream":
        return self.copy()
