"""Giving a public function the signature that the runtime calls: named tensors."""

from collections.abc import Sequence
from functools import partial

from variform.dialects import flow
from variform.dialects.func import FuncOp
from variform.dialects.interfaces import shaped_type
from variform.dialects.sizes import SizeEmitter, shape_of
from variform.errors import CompileError
from variform.frontends.mlir.scalars import box, retype, unbox
from variform.frontends.mlir.tensors import view
from variform.ir.attributes import ArrayAttr, DictionaryAttr, IntegerAttr, StringAttr
from variform.ir.builder import Builder
from variform.ir.core import BlockArgument, Value
from variform.ir.interning import Attribute
from variform.ir.types import DYNAMIC, I64, INDEX, FunctionType, TensorType, dtype_of
from variform.runtime.samples import Shapes


def fix_shapes(functions: Sequence[FuncOp], shapes: Shapes) -> None:
    """A name applies to every function that has such an input or dimension."""
    known: dict[str, None] = {}
    for function in functions:
        ports = [_input_port(function, argument) for argument in function.entry.arguments]
        fixed = {name: size for name, size in shapes.items() if isinstance(size, int)}
        for name, dims in ports:
            known |= dict.fromkeys([name, *(n for n in dims if isinstance(n, str))])
            wanted = shapes.get(name)
            if wanted is None or isinstance(wanted, int):
                continue
            sizes = zip(dims, wanted, strict=False)
            agreed = [n if isinstance(n, int) else fixed.setdefault(n, size) for n, size in sizes]
            if len(dims) != len(wanted) or agreed != list(wanted):
                raise CompileError(f"input {name!r} has the shape {dims}, not {list(wanted)}")
        for argument, (_, dims) in zip(function.entry.arguments, ports, strict=True):
            _fix_sizes(argument, [n if isinstance(n, int) else fixed.get(n, DYNAMIC) for n in dims])
    if unknown := [name for name in shapes if name not in known]:
        raise CompileError(
            f"a shape is given for {unknown[0]!r}, but there are only: {', '.join(known)}"
        )


def _fix_sizes(argument: BlockArgument, shape: Sequence[int]) -> None:
    old = argument.type
    if isinstance(old, TensorType) and old.shape != tuple(shape):
        new = TensorType(tuple(shape), old.element)
        retype(argument, new, lambda at, value: view(SizeEmitter(at), value, shape_of(value), old))


def _input_port(function: FuncOp, argument: BlockArgument) -> tuple[str, list[int | str]]:
    return _port(function.argument_attributes(argument.index), f"arg{argument.index}", argument)


def _port(given: DictionaryAttr, default: str, value: Value) -> tuple[str, list[int | str]]:
    """A name, and a size or a symbol for each dimension. The text may give either."""
    name, dims = given.get(flow.NAME), given.get(flow.DIMS)
    label = name.value if isinstance(name, StringAttr) else default
    shape = value.type.shape if isinstance(value.type, TensorType) else ()
    symbols = dict(enumerate(dims.elements)) if isinstance(dims, ArrayAttr) else {}

    def symbol(axis: int) -> str:
        stated = symbols.get(axis)
        return stated.value if isinstance(stated, StringAttr) else f"{label}.{axis}"

    return label, [symbol(axis) if size == DYNAMIC else size for axis, size in enumerate(shape)]


def box_scalars(function: FuncOp) -> None:
    """Makes each scalar argument and result a tensor of rank 0."""
    for argument in function.entry.arguments:
        if not isinstance(old := argument.type, TensorType):
            boxed = TensorType((), I64 if old is INDEX else old)
            retype(argument, boxed, partial(unbox, type=old))
    end = function.entry.terminator
    at = Builder.before(end)
    end.set_operands([v if isinstance(v.type, TensorType) else box(at, v) for v in end.operands])
    types = [tuple(v.type for v in values) for values in (function.entry.arguments, end.operands)]
    function.function_type = FunctionType(*types)


def describe_ports(function: FuncOp) -> None:
    function.arg_attrs = [
        _described(
            function,
            function.argument_attributes(argument.index),
            argument,
            *_input_port(function, argument),
        )
        for argument in function.entry.arguments
    ]
    results = []
    for position, value in enumerate(function.entry.terminator.operands):
        given = function.result_attributes(position)
        name, dims = _port(given, f"result{position}", value)
        unnamed = [n if isinstance(n, int) or given.get(flow.DIMS) else "?" for n in dims]
        results.append(_described(function, given, value, name, unnamed))
    function.res_attrs = results
    for ports in (function.arg_attrs or (), results):
        if len({port.get(flow.NAME) for port in ports}) < len(ports):
            function.fail("has two inputs, or two results, of one name")


def _described(
    function: FuncOp, given: DictionaryAttr, value: Value, name: str, dims: Sequence[int | str]
) -> DictionaryAttr:
    held = dtype_of(shaped_type(value).element)
    dtype: Attribute = given.get(flow.DTYPE) or StringAttr(held.name)
    if dtype not in (
        StringAttr(held.name),
        StringAttr(f"u{held.name}" if held.kind == "i" else held.name),
    ):
        function.fail(f"gives {name!r} the dtype {dtype}, which doesn't suit '{value.type}'")
    sizes = ArrayAttr(tuple(IntegerAttr(n) if isinstance(n, int) else StringAttr(n) for n in dims))
    return DictionaryAttr.of({flow.NAME: StringAttr(name), flow.DTYPE: dtype, flow.DIMS: sizes})
