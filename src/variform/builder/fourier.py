"""Discrete Fourier transforms in n log n, as products with small matrices.

A signal is `[rows, 2, length]`: its real parts, and then its imaginary ones.
"""

import math
from functools import partial

from variform.builder import arrays, control, reducing
from variform.builder.core import Tensor
from variform.builder.dtypes import INT64, DType
from variform.builder.host import HostSizes
from variform.builder.scalars import Scalar
from variform.dialects.math import SinOp
from variform.ir.expressions import Size

# Eight times the length of Bluestein's convolution must fit in 31 bits.
LONGEST = 2**26
# One product transforms this many points, or at most `LARGEST_RADIX` if that saves another.
_RADIX, LARGEST_RADIX = 16, 64


def cosine(quarters: Scalar, length: Size, dtype: DType) -> Scalar:
    """cos(pi / 2 * quarters / length), exact where it is 0 or 1 in size. It takes up to a turn
    and a quarter either way."""
    turn = abs(quarters)
    half = abs(turn.minimum(-turn + 4 * length))
    return ((-half + length).astype(dtype) / length * (math.pi / 2)).call(SinOp)


def _unit(part: Scalar, steps: Scalar, length: Size, sign: int, dtype: DType) -> Scalar:
    """A part of exp(2 pi i * sign * steps / length), for up to `length` steps. Part -1 is minus
    the imaginary one."""
    return cosine(steps * (4 * sign) - part * length, length, dtype)


def _times(part: Scalar, a: tuple[Scalar, Scalar], b: tuple[Scalar, Scalar]) -> Scalar:
    return part.equals(0).select(a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0])


def _pair(x: Tensor, *place: Scalar) -> tuple[Scalar, Scalar]:
    """The parts of an element: of a signal at a row and a position, or of a table at a position."""
    *row, position = place
    return x[[*row, 0, position]], x[[*row, 1, position]]


def transform(x: Tensor, sign: int) -> Tensor:
    """The sums of `x[j] * exp(2 pi i * sign * j * k / length)`."""
    host, length = x.builder.host, x.shape[2]
    if isinstance(length, int):
        is_smooth = max(_prime_factors(length), default=1) <= LARGEST_RADIX
        return _in_two_steps(x, sign) if is_smooth else _by_convolution(x, sign)
    is_power = host.equal(length, _ladder(host, length, 2, 2))
    sides = (lambda: [_in_two_steps(x, sign)]), (lambda: [_by_convolution(x, sign)])
    is_short, in_steps = host.less(length, _RADIX + 1), partial(control.branch, x.builder, is_power)
    return control.branch(
        x.builder, is_short, lambda: [_at_once(x, sign)], lambda: in_steps(*sides)
    )[0]


def _at_once(x: Tensor, sign: int) -> Tensor:
    """One product, for so few points that steps would have no whole lines to take in vectors."""
    builder, (rows, _, length) = x.builder, x.shape

    def entry(part: Scalar, old: Scalar, new_part: Scalar, new: Scalar) -> Scalar:
        steps = old * new % builder.host.maximum(length, 1)
        return _unit(new_part - part, steps, length, sign, x.dtype)

    matrix = arrays.reshape(builder.tabulate([2, length] * 2, entry), [2 * length] * 2)
    return arrays.reshape(reducing.matmul(arrays.reshape(x, [rows, 2 * length]), matrix), x.shape)


def _ladder(host: HostSizes, size: Size, base: int, growth: int) -> Size:
    """`growth` to the least power at which `base` reaches `size`; for a growth of 1, the power."""
    value: Size = int(growth > 1)
    for power in range(1, math.ceil(math.log(4 * LONGEST, base)) + 1):
        reached = growth**power if growth > 1 else power
        value = host.select(host.less(base ** (power - 1), size), reached, value)
    return value


def _prime_factors(number: int) -> list[int]:
    factors = []
    for factor in range(2, math.isqrt(number) + 1):
        while number % factor == 0:
            factors.append(factor)
            number //= factor
    return [*factors, number] if number > 1 else factors


def _divisor_below(number: int, limit: int) -> int:
    return next(each for each in range(limit, 0, -1) if number % each == 0)


def _in_two_steps(x: Tensor, sign: int) -> Tensor:
    """As a square: down its columns, and then, turned, down its rows. So every pass has whole
    lines to take in vectors. A length that isn't known is a power of two."""
    builder, (rows, _, length) = x.builder, x.shape
    if isinstance(length, int):
        height: Size = length // _divisor_below(length, math.isqrt(length))
    else:
        height = _ladder(builder.host, length, 4, 2)
    first = _down_columns(arrays.reshape(x, [rows, 1, 2, length]), height, sign)
    width = first.shape[3]
    turns = builder.tabulate(
        [2, width, height], lambda part, j, k: _unit(part, j * k, length, sign, x.dtype)
    )

    def turned(row: Scalar, part: Scalar, j: Scalar, k: Scalar) -> Scalar:
        own = first[[row, k, 0, j]], first[[row, k, 1, j]]
        return _times(part, own, (turns[[0, j, k]], turns[[1, j, k]]))

    square = builder.tabulate([rows, 2, width, height], turned)
    second = _down_columns(arrays.reshape(square, [rows, 1, 2, width * height]), width, sign)
    return arrays.reshape(arrays.transpose(second, [0, 2, 1, 3]), x.shape)


def _down_columns(x: Tensor, height: Size, sign: int) -> Tensor:
    """From `[rows, 1, 2, height * width]` to `[rows, height, 2, width]`, in Stockham's order."""
    builder, rows = x.builder, x.shape[0]
    if isinstance(height, int):
        while (left := height // x.shape[1]) != 1:
            assert isinstance(left, int)
            small = _divisor_below(left, _RADIX)
            radix = (
                left if left <= LARGEST_RADIX else small if small > 1 else _prime_factors(left)[0]
            )
            x = _pass(x, radix, sign)
        return x

    def step(_: Size, x: Tensor) -> control.Step:
        builder.host.assume(x.shape[1], low=1)
        radix = builder.host.clamp(height // x.shape[1], 1, _RADIX)
        return control.Step([_pass(x, radix, sign)])

    (x,), _ = control.loop(builder, _ladder(builder.host, height, _RADIX, 1), [x], step)
    return builder.with_shape(x, builder.shape([rows, height, 2, x.shape[3]]))


def _pass(x: Tensor, radix: Size, sign: int) -> Tensor:
    """Joins `radix` transforms of `done` points into one. The matrix holds the twiddle factors."""
    builder, (rows, done, _, rest) = x.builder, x.shape

    def entry(k: Scalar, new: Scalar, new_part: Scalar, part: Scalar, old: Scalar) -> Scalar:
        steps = old * (k + new * done)
        steps = (
            steps % (done * radix)
            if isinstance(done, int)
            else steps & steps.like(done * radix - 1)
        )
        return _unit(new_part - part, steps, done * radix, sign, x.dtype)

    matrix = builder.tabulate([done, radix, 2, 2, radix], entry)
    source = arrays.reshape(x, [rows, done, 2 * radix, rest // radix])
    flat = arrays.reshape(matrix, [done, 2 * radix, 2 * radix])
    product = reducing.einsum(flat, "kab", source, "rkbj", "rkaj")
    parts = arrays.reshape(product, [rows, done, radix, 2 * (rest // radix)])
    joined = arrays.transpose(parts, [0, 2, 1, 3])
    return arrays.reshape(joined, [rows, radix * done, 2, rest // radix])


def _by_convolution(x: Tensor, sign: int) -> Tensor:
    """Bluestein's way, for any length: a convolution with a chirp, at a power of two."""
    builder, (rows, _, length) = x.builder, x.shape
    (padded,) = builder.shape([_ladder(builder.host, 2 * length - 1, 2, 2)])

    def chirp_at(part: Scalar, j: Scalar) -> Scalar:
        steps = (j.astype(INT64) * j.astype(INT64) % (2 * length)).as_index()
        return _unit(part, steps, 2 * length, sign, x.dtype)

    chirp = builder.tabulate([2, length], chirp_at)

    def weighted(row: Scalar, part: Scalar, j: Scalar) -> Scalar:
        within = j.minimum(length - 1)
        return (j < length).select(_times(part, _pair(x, row, within), _pair(chirp, within)), 0)

    def mirrored(_: Scalar, part: Scalar, j: Scalar) -> Scalar:
        distance = j.minimum(-j + padded)
        value = chirp[[part, distance.minimum(length - 1)]]
        return (distance < length).select(part.equals(0).select(value, -value), 0)

    signal = _in_two_steps(builder.tabulate([rows, 2, padded], weighted), -1)
    response = arrays.squeeze(_in_two_steps(builder.tabulate([1, 2, padded], mirrored), -1), 0)
    product = builder.tabulate(
        signal.shape, lambda row, part, j: _times(part, _pair(signal, row, j), _pair(response, j))
    )
    sums = _in_two_steps(product, 1)
    return builder.tabulate(
        x.shape, lambda row, part, k: _times(part, _pair(sums, row, k), _pair(chirp, k)) / padded
    )
