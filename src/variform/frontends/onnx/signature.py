"""The names, types and dimensions of a model's inputs and outputs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import onnx

from variform.builder import Tensor, TensorBuilder, dtypes
from variform.builder.core import NeedsFixedShapesError
from variform.builder.dtypes import DType
from variform.errors import CompileError
from variform.frontends.onnx.files import dtype_of_code
from variform.frontends.onnx.metadata import declared_dims, unwrapped
from variform.ir.attributes import DictionaryAttr
from variform.ir.expressions import Atom, Expr, Size, substitute, unknowns
from variform.ir.types import DYNAMIC, TensorType
from variform.transforms.ports import port_attributes

Dimension: TypeAlias = int | str
# For an input's name its dimensions, or for a dimension's name its size.
Shapes: TypeAlias = Mapping[str, Sequence[Dimension] | int]

_UNNAMED = "?"


class Port(NamedTuple):
    """An input or an output."""

    name: str
    dtype: DType
    dims: tuple[Dimension, ...]

    @property
    def type(self) -> TensorType:
        shape = tuple(size if isinstance(size, int) else DYNAMIC for size in self.dims)
        return TensorType(shape, dtypes.ir_type(self.dtype))

    @property
    def attributes(self) -> DictionaryAttr:
        return port_attributes(self.name, self.dtype.name, self.dims)


class _Symbol(NamedTuple):
    name: str

    @property
    def sort_key(self) -> tuple[Any, ...]:
        return (0, self.name)

    def __str__(self) -> str:
        return self.name


def input_ports(ports: Sequence[Port], shapes: Shapes) -> list[Port]:
    """Fixing a named dimension in one input fixes it in all."""
    names = [port.name for port in ports]
    if len(set(names)) < len(names):
        raise CompileError("two inputs have the same name")
    symbols = {size for port in ports for size in port.dims if isinstance(size, str)}
    fixed: dict[Dimension, Dimension] = {}
    for name, wanted in shapes.items():
        if isinstance(wanted, int) and name in symbols:
            pairs: list[tuple[Dimension, Dimension]] = [(name, wanted)]
        elif not isinstance(wanted, int) and name in names:
            declared = ports[names.index(name)].dims
            if len(declared) != len(wanted):
                raise CompileError(f"input {name!r} has rank {len(declared)}, not {len(wanted)}")
            pairs = list(zip(declared, wanted, strict=True))
        else:
            known = ", ".join(map(repr, names))
            raise CompileError(f"a shape is given for {name!r}, but the inputs are {known}")
        for old, new in pairs:
            new = old if new == _UNNAMED else new  # Two of these are not one size.
            current = old if isinstance(old, int) else fixed.setdefault(old, new)
            if current != new or (isinstance(new, int) and new < 0):
                was = f"{old!r}, which is {current}" if old != current != new else repr(old)
                raise CompileError(f"the shape for {name!r} gives {new} for dimension {was}")
    return [port._replace(dims=tuple(fixed.get(n, n) for n in port.dims)) for port in ports]


def declared_dtype(value: onnx.ValueInfoProto) -> DType:
    tensor = unwrapped(value.type)[0]
    if not tensor.ByteSize() and not value.type.HasField("tensor_type"):
        raise CompileError(f"input {value.name!r} is not a tensor, a sequence or an optional")
    try:
        return dtype_of_code(tensor.elem_type)
    except CompileError as error:
        raise CompileError(f"input {value.name!r}: {error}") from None


def declared_port(value: onnx.ValueInfoProto, wanted: Sequence[Dimension] | int | None) -> Port:
    name, dims = str(value.name), declared_dims(value.type)
    if dims is None:
        if wanted is None or isinstance(wanted, int):
            raise NeedsFixedShapesError(f"input {name!r} has no rank; give its shape with --shape")
        dims = [None] * len(wanted)
    return named_port(name, declared_dtype(value), dims)


def named_port(name: str, dtype: DType, dims: Sequence[Dimension | None]) -> Port:
    """A dimension with no name gets one of its own."""
    return Port(name, dtype, tuple(f"{name}.{i}" if n is None else n for i, n in enumerate(dims)))


class Signature:
    """Binds the inputs to a function's arguments. Dimensions with one name are one size."""

    def __init__(self, builder: TensorBuilder, ports: Sequence[Port]) -> None:
        self._sizes: dict[Dimension, Size] = {}
        self.arguments: list[Tensor] = []
        for port, value in zip(ports, builder.ops.block.arguments, strict=True):
            argument = builder.wrap(value, port.dtype)
            pairs = zip(port.dims, argument.shape, strict=True)
            shape = builder.shape([self._sizes.setdefault(name, size) for name, size in pairs])
            is_new = shape == argument.shape
            self.arguments.append(argument if is_new else builder.with_shape(argument, shape))

    def output_port(self, declared: onnx.ValueInfoProto, result: Tensor) -> Port:
        name = str(declared.name)
        code = declared.type.tensor_type.elem_type
        if code and (dtype := dtype_of_code(code)) != result.dtype:
            raise CompileError(
                f"output {name!r} is declared {dtype.name}, but is {result.dtype.name}"
            )
        symbols: dict[Atom | None, Size] = {
            size.atom: Expr.of(_Symbol(str(symbol)))
            for symbol, size in self._sizes.items()
            if isinstance(size, Expr)
        }

        def describe(size: Size) -> Dimension:
            if not all(atom in symbols for atom in unknowns(size)):
                return _UNNAMED
            return size if isinstance(size, int) else str(substitute(size, symbols.get))

        return Port(name, result.dtype, tuple(map(describe, result.shape)))
