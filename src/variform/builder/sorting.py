"""Stable sorts of integers inside a procedure, greatest first."""

from collections.abc import Callable

import numpy as np

from variform.builder.dtypes import BOOL, INT32, DType, extremes, is_float
from variform.builder.procedures import Position, Procedure
from variform.builder.scalars import Scalar
from variform.ir.expressions import Size

# Up to this many keys are ranked by comparing all pairs, in vectors and with no branch to guess.
_MOST_RANKED = 128
_DIGIT_BITS = 8
_BUCKETS = 1 << _DIGIT_BITS
# So many keys are looked at at once for any that is wanted.
_SKIPPED = 32
_FEWEST_GROUPS = 32

# Gives what is at a position.
Reader = Callable[[Scalar], Scalar]


def ordinal(x: Scalar) -> Scalar:
    """An integer that orders as a number does. Zeros are equal, and NaN is greatest."""
    if not is_float(x.dtype):
        return x
    bits = x.bitcast(np.dtype(f"i{x.dtype.itemsize}"))
    greatest = extremes(bits.dtype)[1]
    return x.is_nan().select(greatest, (bits < 0).select(-(bits & int(greatest)), bits))


class SortedList:
    """Keys, each with a position. There are two halves, and a sort moves between them."""

    def __init__(self, p: Procedure, capacity: Size, dtype: DType) -> None:
        self._p, self._dtype = p, dtype
        self._may_be_long = p.body.sizes.highest(capacity) > _MOST_RANKED
        # `take` writes one place past the last key.
        self._keys, self._positions = (p.scratch([2, capacity + 1], t) for t in (dtype, INT32))
        if self._may_be_long:
            self._starts = p.scratch([dtype.itemsize, _BUCKETS], INT32)
        self._half, self.length = p.variable(0), p.variable(0)

    def key(self, at: Position) -> Scalar:
        return self._keys[self._half.value, at]

    def position(self, at: Position) -> Scalar:
        return self._positions[self._half.value, at]

    def _set_key(self, at: Position, key: Scalar) -> None:
        self._keys[self._half.value, at] = key

    def least_worth_taking(self, key_at: Reader, size: Scalar, count: Scalar) -> Scalar:
        """A key that at least `count` of some keys reach, and seldom many more.

        It deals them out to a few groups, and gives the `count`th of the groups' greatest.
        """
        p, groups = self._p, (count * 2).maximum(_FEWEST_GROUPS)
        least = p.variable(p.body.number(int(np.iinfo(self._dtype).min), self._dtype))
        with p.when(groups * 3 <= size):
            with p.lanes(0, groups) as group:
                self._set_key(group, key_at(group))
            with p.count(1, size / groups) as turn, p.lanes(0, groups) as group:
                self._set_key(group, self.key(group).maximum(key_at(turn * groups + group)))
            self.length.value = groups
            self._sort()
            least.value = self.key(count - 1)
        return least.value

    def take(self, key_at: Reader, size: Scalar, is_wanted: Reader) -> None:
        """Fills the list with the keys at the wanted positions, sorted."""
        p, no = self._p, self._p.body.number(False, BOOL)

        def append(start: Scalar, stop: Scalar) -> None:
            with p.count(start, stop) as at:
                # Each is written, and the next overwrites it unless it counts.
                self._set_key(self.length.value, key_at(at))
                self._positions[self._half.value, self.length.value] = at
                self.length.value += is_wanted(at).as_index()

        self.length.value, blocks = p.index(0), size / _SKIPPED
        with p.count(0, blocks) as block:
            start, stop = block * _SKIPPED, block * _SKIPPED + _SKIPPED
            with p.when(p.reduce(start, stop, no, Scalar.__or__, is_wanted)):
                append(start, stop)
        append(blocks * _SKIPPED, size)
        self._sort()

    def _sort(self) -> None:
        if not self._may_be_long:
            self._by_ranks()
            return
        with self._p.when(is_short := self.length.value <= _MOST_RANKED):
            self._by_ranks()
        with self._p.when(~is_short):
            self._by_digits()

    def _move(self, source: Scalar, target: Scalar) -> None:
        other = 1 - self._half.value
        self._keys[other, target] = self.key(source)
        self._positions[other, target] = self.position(source)

    def _by_ranks(self) -> None:
        p = self._p
        with p.count(0, self.length.value) as at:
            key, own = self.key(at), at.astype(INT32)

            def is_ahead(other: Scalar) -> Scalar:
                rival = self.key(other)
                return ((rival > key) | (rival.equals(key) & (other.astype(INT32) < own))).astype(
                    INT32
                )

            none = p.body.number(0, INT32)
            self._move(at, p.reduce(0, self.length.value, none, Scalar.__add__, is_ahead))
        self._half.value = 1 - self._half.value

    def _digit(self, key: Scalar, number: Position) -> Scalar:
        """Lower for a greater key."""
        bits = (key ^ int(np.iinfo(self._dtype).max)).bitcast(np.dtype(f"u{self._dtype.itemsize}"))
        shift = (self._p.index(number) * _DIGIT_BITS).astype(bits.dtype)
        return ((bits >> shift) & _BUCKETS - 1).as_index()

    def _by_digits(self) -> None:
        """From the lowest digit up, leaving out any that all keys share."""
        p, starts, length, digits = self._p, self._starts, self.length.value, self._dtype.itemsize
        with p.count(0, digits) as number, p.lanes(0, _BUCKETS) as bucket:
            starts[number, bucket] = 0
        with p.count(0, length) as at:
            for each in range(digits):
                starts[each, self._digit(self.key(at), each)] += 1
        with (
            p.count(0, digits) as number,
            p.when(starts[number, self._digit(self.key(0), number)].as_index() < length),
        ):
            total = p.variable(p.body.number(0, INT32))
            with p.count(0, _BUCKETS) as bucket:
                size = starts[number, bucket]
                starts[number, bucket] = total.value
                total.value += size
            with p.count(0, length) as at:
                target = starts[number, digit := self._digit(self.key(at), number)]
                starts[number, digit] = target + 1
                self._move(at, target)
            self._half.value = 1 - self._half.value
