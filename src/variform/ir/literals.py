"""Numbers and tensors of numbers, to and from text."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from variform.ir.attributes import ElementsAttr
from variform.ir.interning import Type
from variform.ir.lexer import DIGITS, Lexer
from variform.ir.types import I1, FloatType, IndexType, IntegerType, ShapedType, bit_width, dtype_of


class Number(NamedTuple):
    """A literal whose type comes later in the text."""

    value: int | float
    is_hex: bool
    position: int


def float_from_bits(bits: int, type: FloatType) -> float:
    dtype = dtype_of(type)
    with np.errstate(invalid="ignore"):
        return float(np.array(bits, f"u{dtype.itemsize}").view(dtype))


def bits_of_float(value: float, type: FloatType) -> int:
    dtype = dtype_of(type)
    with np.errstate(all="ignore"):
        return int(np.array(value).astype(dtype).view(f"u{dtype.itemsize}"))


def format_number(value: Any, type: Type) -> str:
    if type is I1:
        return "true" if value else "false"
    if not isinstance(type, FloatType):
        return str(int(value))
    value = float(value)
    bits = bits_of_float(value, type)
    if not math.isfinite(value):
        return f"0x{bits:0{type.width // 4}X}"
    texts = (f"{value:.{digits}e}" for digits in range(6, 17))
    return next(text for text in texts if bits_of_float(float(text), type) == bits)


def format_elements(array: NDArray[Any], element: Type) -> str:
    if array.ndim == 0:
        return format_number(array, element)
    return f"[{', '.join(format_elements(array[i, ...], element) for i in range(len(array)))}]"


def parse_number(lexer: Lexer) -> Number:
    position = lexer.start
    if lexer.token in ("true", "false"):
        return Number(lexer.advance() == "true", False, position)
    negative = lexer.accept("-")
    token = lexer.token
    if token[:1] not in DIGITS:
        lexer.expected("constant integer or floating point value")
    value = float(lexer.advance()) if "." in token else lexer.integer()
    return Number(-value if negative else value, token.startswith("0x"), position)


def number_as(lexer: Lexer, number: Number, type: Type) -> int | float:
    """A literal's value in a type, which it must suit. Integers wrap to their held form."""
    value, is_hex, position = number
    if isinstance(value, bool) and type is not I1:
        lexer.fail("expected i1 type for 'true' or 'false' values", position)
    if isinstance(type, FloatType):
        if isinstance(value, float):
            return value
        if not is_hex:
            lexer.fail("unexpected decimal integer literal for a floating point value", position)
        if not 0 <= value < 1 << type.width:
            lexer.fail("hexadecimal float constant out of range for type", position)
        return float_from_bits(value, type)
    if isinstance(value, float):
        lexer.fail("floating point value not valid for specified type", position)
    if not isinstance(type, IntegerType | IndexType):
        lexer.fail("integer literal not valid for specified type", position)
    half = 1 << (bit_width(type) - 1)
    signedness = type.signedness if isinstance(type, IntegerType) else "s"
    if not (0 if signedness == "u" else -half) <= value < (half if signedness == "s" else 2 * half):
        lexer.fail("integer constant out of range for attribute", position)
    return value - 2 * half if value >= half and signedness != "u" else value


def parse_nested_numbers(lexer: Lexer, numbers: list[Number]) -> tuple[int, ...]:
    """Adds the numbers of `[[1, 2], [3, 4]]` to a list, and gives their shape."""
    if lexer.token != "[":
        numbers.append(parse_number(lexer))
        return ()
    lexer.descend()
    shapes = lexer.listed("[", lambda: parse_nested_numbers(lexer, numbers), "]")
    lexer.depth -= 1
    if len(set(shapes)) > 1:
        lexer.fail("tensor literal is invalid; ranks are not consistent between elements")
    return (len(shapes), *(shapes[0] if shapes else ()))


def parse_hex(lexer: Lexer) -> NDArray[np.uint8]:
    """The bytes of a string such as "0x0A0B"."""
    position, text = lexer.start, lexer.string()
    try:
        if text.startswith("0x"):
            return np.frombuffer(bytes.fromhex(text[2:]), np.uint8)
    except ValueError:
        pass
    lexer.fail("expected string containing hex digits starting with `0x`", position)


def elements_from_bytes(data: NDArray[np.uint8], type: ShapedType) -> ElementsAttr | None:
    """All the elements, or one that repeats. None if there are too many or too few bytes."""
    dtype, count = dtype_of(type.element), type.element_count
    if type.element is I1:
        if data.size == (count + 7) // 8 != count:
            data = np.unpackbits(data, count=count, bitorder="little")
        elif count == 1:
            data = data & np.uint8(1)
        data = (data != 0).view(np.uint8)
    if data.size == count * dtype.itemsize:
        return ElementsAttr.of(type, data.view(dtype).reshape(type.shape))
    return ElementsAttr.of(type, data.view(dtype)[0]) if data.size == dtype.itemsize else None
