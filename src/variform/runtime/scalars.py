"""The arithmetic of host programs.

Integers are Python's, signed except that a true `i1` is 1. An `index` never wraps, so a size that
overflows is refused where it is used. Floats are NumPy scalars.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from variform.errors import InputError, LoadError

Function = Callable[..., Any]

_FLOAT_TYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64"}


def dtype_named(name: str) -> np.dtype[Any]:
    try:
        return np.dtype(name)
    except TypeError:
        pass
    try:
        import ml_dtypes
    except ImportError:
        raise LoadError(f"this module has {name} values, which need ml_dtypes installed") from None
    return np.dtype(getattr(ml_dtypes, name))  # type: ignore[no-any-return]


def dtype_of(type: str) -> np.dtype[Any]:
    """How memory holds a scalar type that is spelled as in the IR."""
    if type in _FLOAT_TYPES:
        return dtype_named(_FLOAT_TYPES[type])
    return np.dtype(f"i{max(1, _width(type) // 8)}")


@cache
def reader(type: str) -> Callable[[bytes], Any]:
    dtype = dtype_of(type)
    if type in _FLOAT_TYPES:
        return lambda data: np.frombuffer(data, dtype)[0]
    return lambda data: int.from_bytes(data, "little", signed=True)


def _width(type: str) -> int:
    return 64 if type == "index" else int(type[1:])


def _wrap(value: int, width: int) -> int:
    half = 0 if width == 1 else 1 << (width - 1)
    return (value + half) % (1 << width) - half


# Division by zero gives 0, which leaves it to the program's own checks to say what is wrong.
def _floor_divide(lhs: int, rhs: int) -> int:
    return lhs // rhs if rhs else 0


def _truncating_divide(lhs: int, rhs: int) -> int:
    quotient = _floor_divide(abs(lhs), abs(rhs))
    return quotient if (lhs < 0) == (rhs < 0) else -quotient


def _remainder(lhs: int, rhs: int) -> int:
    return lhs - _truncating_divide(lhs, rhs) * rhs if rhs else 0


def _to_integer(value: Any) -> int:
    if not np.isfinite(value):
        raise InputError(f"a size or position comes out as {value}")
    return int(value)


def _same(value: Any) -> Any:
    return value


_ORDERS = {"lt": operator.lt, "le": operator.le, "gt": operator.gt, "ge": operator.ge}
_COMPARISONS = {"eq": operator.eq, "ne": operator.ne, **_ORDERS}

# These read their integer operands as signed, and the next as unsigned.
_SIGNED: dict[str, Function] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.floordivsi": _floor_divide,
    "arith.ceildivsi": lambda lhs, rhs: -_floor_divide(-lhs, rhs),
    "arith.divsi": _truncating_divide,
    "arith.remsi": _remainder,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.shli": lambda lhs, rhs: lhs << (rhs & 63),
    "arith.shrsi": lambda lhs, rhs: lhs >> (rhs & 63),
    "math.absi": abs,
    **dict.fromkeys(("arith.extsi", "arith.trunci", "arith.index_cast", "arith.sitofp"), _same),
    **{f"arith.cmpi s{name}": compare for name, compare in _ORDERS.items()},
}
_UNSIGNED: dict[str, Function] = {
    "arith.divui": _floor_divide,
    "arith.remui": _remainder,
    "arith.minui": min,
    "arith.maxui": max,
    "arith.shrui": lambda lhs, rhs: lhs >> (rhs & 63),
    **dict.fromkeys(("arith.extui", "arith.index_castui", "arith.uitofp"), _same),
    **{f"arith.cmpi u{name}": compare for name, compare in _ORDERS.items()},
}
# These keep their operands' range, whatever the type.
_EXACT: dict[str, Function] = {
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.select": lambda condition, yes, no: yes if condition else no,
    "arith.cmpi eq": operator.eq,
    "arith.cmpi ne": operator.ne,
}
_FLOAT: dict[str, Function] = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.divf": np.divide,
    "arith.remf": np.fmod,
    "arith.negf": np.negative,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
    "arith.extf": _same,
    "arith.truncf": _same,
    "arith.fptosi": _to_integer,
    "arith.fptoui": _to_integer,
    "math.absf": np.abs,
    "math.ceil": np.ceil,
    "math.floor": np.floor,
    "math.roundeven": np.rint,
    "math.sqrt": np.sqrt,
    **{
        f"arith.cmpf o{name}": lambda lhs, rhs, test=test: (
            not (np.isnan(lhs) or np.isnan(rhs)) and test(lhs, rhs)
        )
        for name, test in _COMPARISONS.items()
    },
    **{
        f"arith.cmpf u{name}": lambda lhs, rhs, test=test: (
            np.isnan(lhs) or np.isnan(rhs) or test(lhs, rhs)
        )
        for name, test in _COMPARISONS.items()
    },
    "arith.cmpf false": lambda lhs, rhs: False,
    "arith.cmpf true": lambda lhs, rhs: True,
    "arith.cmpf ord": lambda lhs, rhs: not (np.isnan(lhs) or np.isnan(rhs)),
    "arith.cmpf uno": lambda lhs, rhs: np.isnan(lhs) or np.isnan(rhs),
}

# A comparison's name is followed by its predicate.
OPERATIONS = frozenset({*_SIGNED, *_UNSIGNED, *_EXACT, *_FLOAT, "arith.bitcast"})


@cache
def function(name: str, operand_type: str, result_type: str) -> Function:
    """The same object for the same arguments, so that equal steps can be merged."""
    if name in _EXACT:
        return _EXACT[name]
    if name in _SIGNED and operand_type == "index" and result_type in ("index", "i1"):
        return _SIGNED[name] if name != "arith.index_cast" else lambda value: value & 1
    finish = _finisher(result_type)
    if name == "arith.bitcast":
        source, result = dtype_of(operand_type), dtype_of(result_type)
        return lambda value: finish(np.array(value, source).view(result)[()])
    if name in _FLOAT:
        return np.errstate(all="ignore")(lambda *values: finish(_FLOAT[name](*values)))
    width = _width(operand_type)
    if name in _UNSIGNED:
        return lambda *values: finish(_UNSIGNED[name](*(value % (1 << width) for value in values)))
    sign = -1 if width == 1 else 1
    return lambda *values: finish(_SIGNED[name](*(sign * value for value in values)))


def _finisher(type: str) -> Function:
    if type in _FLOAT_TYPES:
        return np.errstate(all="ignore")(lambda value: dtype_of(type).type(value))
    width = _width(type)
    return lambda value: _wrap(int(value), width)
