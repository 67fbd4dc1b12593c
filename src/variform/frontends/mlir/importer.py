"""From MLIR text to a module of public functions in the form that the passes expect."""

from collections.abc import Iterable
from pathlib import Path

from variform.dialects import func, linalg, scf
from variform.errors import CompileError
from variform.frontends.mlir.scalars import expand_scalar_ops, place_scalar_ops
from variform.frontends.mlir.side_files import SideFiles
from variform.frontends.mlir.signature import box_scalars, describe_ports, fix_shapes
from variform.frontends.mlir.structuring import structure_branches
from variform.frontends.mlir.tensors import lower_tensor_ops
from variform.ir.builtin import ModuleOp
from variform.ir.context import Context
from variform.ir.core import Operation
from variform.ir.diagnostics import IRError
from variform.ir.interning import Type
from variform.ir.parser import parse_module
from variform.ir.passes import Pass, PassManager
from variform.ir.source import Source
from variform.ir.types import FLOAT_TYPES, I1, I8, I16, I32, I64, INDEX, TensorType
from variform.ir.verifier import verify
from variform.runtime.samples import Shapes
from variform.transforms.canonicalize import canonicalize
from variform.transforms.inline import inline_calls

_DIALECTS = ("arith", "cf", "flow", "func", "linalg", "math", "nn", "scf", "tensor")
_SCALARS = (I1, I8, I16, I32, I64, INDEX, *FLOAT_TYPES)


def read_ir(source: Source, context: Context) -> ModuleOp:
    """The module in a file, as it stands."""
    return parse_module(source.text, context, source.name, resources=SideFiles(Path(source.name)))


def import_mlir(
    source: Source, context: Context, shapes: Shapes | None = None, lowering: Iterable[Pass] = ()
) -> ModuleOp:
    """`lowering` replaces the ops of the context's own dialects, once calls are inlined."""
    module = read_ir(source, context)
    _flatten(module, context)
    if lowering := list(lowering):
        PassManager(lowering, verify_each=True).run(module)
        _flatten(module, context)
    _refuse_unsupported(module)
    functions = module.find_all(func.FuncOp)
    if not functions:
        raise CompileError(f"{source.name}: has no public function to compile")
    fix_shapes(functions, shapes or {})
    for function in functions:
        box_scalars(function)
        canonicalize(function)
        lower_tensor_ops(function)
        expand_scalar_ops(function)
        canonicalize(function)
        place_scalar_ops(function)
        describe_ports(function)
    canonicalize(module)
    verify(module)
    return module


def _flatten(module: ModuleOp, context: Context) -> None:
    """Leaves functions of one block. A module holds no calls, so `no_inline` has no say."""
    for op in module.walk():
        if isinstance(op, func.FuncOp | func.CallOp | scf.ExecuteRegionOp):
            op.no_inline = False
    canonicalize(module)
    structure_branches(module)
    inline_calls(module, context)


def _refuse_unsupported(module: ModuleOp) -> None:
    for op in module.body:
        if not isinstance(op, func.FuncOp):
            op.fail("can't be compiled: a model's module holds only functions")
    symbols = module.symbols()
    for call in module.find_all(func.CallOp):
        callee = symbols[call.callee]
        has_body = isinstance(callee, func.FuncOp) and not callee.is_declaration
        problem = "is recursive, or holds ops that can't be inlined" if has_body else "has no body"
        call.fail(f"can't be compiled: @{call.callee} {problem}")
    for op in module.walk()[1:]:
        if op.name.partition(".")[0] not in _DIALECTS or op.name in ("flow.dispatch", "flow.group"):
            op.fail(f"can't be compiled: a model may use the dialects {', '.join(_DIALECTS)}")
        arguments = [a for region in op.regions for block in region.blocks for a in block.arguments]
        for value in (*op.results, *arguments):
            _check_type(op, value.type)
        makes_tensor = any(isinstance(result.type, TensorType) for result in op.results)
        if makes_tensor and op.parent and op.parent.enclosing(linalg.StructuredOp):
            op.fail("makes a tensor in the body of a structured op, which can't be compiled")


def _check_type(op: Operation, type: Type) -> None:
    if (type.element if isinstance(type, TensorType) else type) not in _SCALARS:
        supported = f"ranked tensors and scalars of {', '.join(map(str, _SCALARS))}"
        raise IRError(op.location, f"the type '{type}' can't be compiled; only {supported} can")
