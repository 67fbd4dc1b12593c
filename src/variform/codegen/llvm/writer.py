"""Writing one function of LLVM IR as text, which is many times faster than llvmlite's builder."""

import itertools
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from variform.ir.interning import Type
from variform.ir.types import (
    F32,
    F64,
    I1,
    I32,
    FloatType,
    VectorType,
    bit_width,
    dtype_of,
    element_type,
    with_element,
)


class Operand(NamedTuple):
    """An LLVM value. Formatting it gives its type and its name."""

    type: Type
    name: str

    def __str__(self) -> str:
        return f"{type_text(self.type)} {self.name}"


class Native(NamedTuple):
    """An argument of a call, of a type that only LLVM has a name for."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


class Pointer(NamedTuple):
    """A pointer, or a vector of them, as an argument of a call."""

    type: str
    name: str
    alignment: int

    def __str__(self) -> str:
        return f"{self.type} align {self.alignment} {self.name}"


@cache
def type_text(type: Type) -> str:
    """Narrow floats are held as their bits: few targets can compute with them."""
    if isinstance(type, VectorType):
        return f"<{type.shape[0]} x {type_text(type.element)}>"
    return "float" if type is F32 else "double" if type is F64 else f"i{bit_width(type)}"


@cache
def type_suffix(type: Type) -> str:
    """A type as it is spelled in an intrinsic's name."""
    if isinstance(type, VectorType):
        return f"v{type.shape[0]}{type_suffix(type.element)}"
    return f"{'f' if type in (F32, F64) else 'i'}{bit_width(type)}"


def literal(values: Any, type: Type) -> Operand:
    """A constant, from a number for all lanes or an array with one for each."""
    if isinstance(type, VectorType):
        lanes = [str(literal(value, type.element)) for value in np.ravel(values).tolist()]
        return Operand(
            type, f"splat ({lanes[0]})" if len(set(lanes)) == 1 else f"<{', '.join(lanes)}>"
        )
    if type in (F32, F64):
        return Operand(type, f"0x{struct.pack('>d', values).hex()}")
    if isinstance(type, FloatType):
        values = np.asarray(values, dtype_of(type)).view(np.int16)
    return Operand(type, str(int(values)))


class FunctionWriter:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.declarations: dict[str, None] = {}
        self.label = "entry"
        self._numbers = itertools.count()

    def fresh(self, prefix: str = "%v") -> str:
        return f"{prefix}{next(self._numbers)}"

    def statement(self, text: str) -> None:
        self.lines.append(f"  {text}")

    def start_block(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def define(self, text: str) -> str:
        name = self.fresh()
        self.lines.append(f"  {name} = {text}")
        return name

    def define_after(self, line: int, text: str) -> str:
        name = self.fresh()
        self.lines[line] += f"\n  {name} = {text}"
        return name

    def compute(self, type: Type, text: str) -> Operand:
        return Operand(type, self.define(text))

    def binary(self, instruction: str, lhs: Operand, rhs: Operand | float) -> Operand:
        other = rhs if isinstance(rhs, Operand) else literal(rhs, lhs.type)
        return self.compute(lhs.type, f"{instruction} {lhs}, {other.name}")

    def compare(self, instruction: str, lhs: Operand, rhs: Operand | float) -> Operand:
        return Operand(with_element(lhs.type, I1), self.binary(instruction, lhs, rhs).name)

    def select(self, condition: Operand, yes: Operand | float, no: Operand) -> Operand:
        chosen = yes if isinstance(yes, Operand) else literal(yes, no.type)
        return self.compute(no.type, f"select {condition}, {chosen}, {no}")

    def cast(self, instruction: str, value: Operand, element: Type) -> Operand:
        type = with_element(value.type, element)
        if type_text(type) == type_text(value.type):
            return Operand(type, value.name)
        return self.compute(type, f"{instruction} {value} to {type_text(type)}")

    def call(
        self,
        name: str,
        result: Type | None,
        arguments: Sequence[Operand | Native | Pointer],
        flags: str = "",
    ) -> str:
        """Gives the result's name."""
        returned = "void" if result is None else type_text(result)
        types = [type_text(a.type) if isinstance(a, Operand) else a.type for a in arguments]
        self.declarations[f"declare {returned} @{name}({', '.join(types)})"] = None
        text = f"call {flags} {returned} @{name}({', '.join(map(str, arguments))})"
        if result is None:
            self.statement(text)
            return ""
        return self.define(text)

    def intrinsic(self, name: str, *operands: Operand, flags: str = "") -> Operand:
        """An intrinsic whose result has its first operand's type."""
        type = operands[0].type
        return Operand(type, self.call(f"llvm.{name}.{type_suffix(type)}", type, operands, flags))

    def splat(self, scalar: Operand, width: int) -> Operand:
        type = VectorType((width,), scalar.type)
        first = self.compute(type, f"insertelement {type_text(type)} poison, {scalar}, i32 0")
        zeros = literal(0, VectorType((width,), I32))
        return self.compute(type, f"shufflevector {first}, {first}, {zeros}")

    def reduce(self, name: str, lanes: Operand) -> Operand:
        """Joins a vector of integers into one."""
        element, intrinsic = element_type(lanes.type), f"llvm.vector.reduce.{name}"
        return Operand(
            element, self.call(f"{intrinsic}.{type_suffix(lanes.type)}", element, [lanes])
        )

    def branch(
        self, condition: Operand, yes: Callable[[], Operand], no: Callable[[], Operand]
    ) -> Operand:
        """Like `select`, but runs only the side that is taken."""
        *labels, end = (self.fresh(prefix) for prefix in ("then", "else", "end"))
        self.statement(f"br {condition}, label %{labels[0]}, label %{labels[1]}")
        incoming = []
        for label, side in zip(labels, (yes, no), strict=True):
            self.start_block(label)
            value = side()
            incoming.append(f"[{value.name}, %{self.label}]")
            self.statement(f"br label %{end}")
        self.start_block(end)
        return self.compute(value.type, f"phi {type_text(value.type)} {', '.join(incoming)}")
