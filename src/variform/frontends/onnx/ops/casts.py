"""Conversions between element types."""

from functools import cache

import ml_dtypes
import numpy as np

from variform.builder import Scalar, Tensor, dtypes
from variform.builder.dtypes import FLOAT32, INT8, INT32, UINT8, Array, DType
from variform.errors import CompileError
from variform.frontends.onnx.node import Node
from variform.frontends.onnx.table import OperatorTable

OPERATORS = OperatorTable()

_POWERS_OF_TWO = np.dtype(ml_dtypes.float8_e8m0fnu)


@cache
def _values_by_code(dtype: DType) -> Array:
    return np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)


def decoded(x: Tensor) -> Tensor:
    """A tensor of a narrow type as int8 or float32; any other as it is."""
    if x.dtype in dtypes.NARROW_INTEGERS:
        spare = 8 - dtypes.bits(x.dtype)
        holder = UINT8 if x.dtype.name.startswith("u") else INT8
        return x.map(lambda code: (code.bitcast(holder) << spare) >> spare)
    if x.dtype in dtypes.NARROW_FLOATS:
        table = x.builder.constant(_values_by_code(x.dtype))
        return x.map(lambda code: table[code.bitcast(UINT8)])
    return x


def _thresholds(dtype: DType, rounding: str) -> Array:
    """For each magnitude's code, the least float32 that rounds to a greater one."""
    values = _values_by_code(dtype).astype(np.float64)
    values = values[: np.flatnonzero(values == float(dtypes.limits(dtype).max))[0] + 1]
    beyond = 2 * values[-1] - (0 if dtype == _POWERS_OF_TWO else values[-2])
    following = np.append(values[1:], beyond)
    with np.errstate(over="ignore"):
        lower, upper, halfway = (
            a.astype(np.float32) for a in (values, following, (values + following) / 2)
        )
    by_rounding = {
        "up": np.nextafter(lower, np.inf),
        "down": upper,
        "nearest": halfway,
        "even": np.where(np.arange(values.size) % 2, halfway, np.nextafter(halfway, np.inf)),
    }
    return by_rounding[rounding]


def _encoded_float(x: Tensor, dtype: DType, saturate: bool, rounding: str) -> Tensor:
    thresholds = _thresholds(dtype, rounding if dtype == _POWERS_OF_TWO else "even")
    largest, width = thresholds.size - 1, dtypes.bits(dtype)
    table = x.builder.constant(
        np.pad(thresholds, (0, 256 - thresholds.size), constant_values=np.nan)
    )
    nan = int(np.array(np.nan, np.float32).astype(dtype).view(np.uint8))
    has_signed_zero = not dtype.name.endswith("fnuz")

    def encode(value: Scalar) -> Scalar:
        code = value.body.number(0, INT32)
        for bit in reversed(range(width)):
            code = (abs(value) >= table[code + (2**bit - 1)]).select(code + 2**bit, code)
        if saturate or width < 8:
            code = code.minimum(largest)
        if dtype != _POWERS_OF_TWO:
            is_negative = (value.bitcast(INT32) < 0) & (code.differs(0) | has_signed_zero)
            code = is_negative.select(code | 2 ** (width - 1), code)
        elif not saturate:
            code = value.equals(0).select(nan, code)
        return value.is_nan().select(nan, code).astype(INT8).bitcast(dtype)

    return x.astype(FLOAT32).map(encode)


def convert(x: Tensor, dtype: DType, saturate: bool = True, rounding: str = "up") -> Tensor:
    if x.dtype == dtype:
        return x
    x = decoded(x)
    if dtype in dtypes.NARROW_FLOATS:
        return _encoded_float(x, dtype, saturate, rounding)
    if dtype in dtypes.NARROW_INTEGERS:
        if dtypes.is_float(x.dtype):
            # ONNX leaves a float that is out of range undefined; ml_dtypes makes it 0.
            low, high = dtypes.extremes(dtype)
            x = x.map(lambda x: ((x > low - 1) & (x < high + 1)).select(x, 0))
        return x.map(lambda x: (x.astype(INT8) & (2 ** dtypes.bits(dtype) - 1)).bitcast(dtype))
    return x.astype(dtype, elidable=False)


@OPERATORS.define("Cast", "CastLike")
def cast(node: Node, x: Tensor, like: Tensor | None = None) -> Tensor:
    dtype = node.dtype("to") if like is None else like.dtype
    rounding = node.choice("round_mode", "up", "down", "nearest")
    return convert(x, dtype, node.flag("saturate", True), rounding)


@OPERATORS.define("BitCast")
def bitcast(node: Node, x: Tensor) -> Tensor:
    dtype = node.dtype("to")
    if dtypes.bits(dtype) != dtypes.bits(x.dtype):
        raise CompileError(f"{x.dtype.name} and {dtype.name} differ in width")
    if dtypes.BOOL in (dtype, x.dtype):
        return x.map(
            lambda x: x.astype(dtype) if dtype == dtypes.BOOL else x.astype(UINT8).bitcast(dtype)
        )
    return x.map(lambda x: x.bitcast(dtype))
