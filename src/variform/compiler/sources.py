"""The import phase: which front end reads a model."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

from variform.dialects.func import CallOp
from variform.errors import CompileError
from variform.files import suffix_of
from variform.frontends.extension import Extension, context_with
from variform.frontends.hub import local_model
from variform.frontends.mlir.importer import import_mlir, read_ir
from variform.frontends.pytorch import export, is_pytorch
from variform.frontends.pytorch.exported import Exported
from variform.ir.builtin import ModuleOp
from variform.ir.diagnostics import IRError
from variform.ir.passes import PassManager
from variform.ir.source import Source
from variform.model_form import Formed
from variform.runtime.samples import Shapes, checked_shapes
from variform.transforms.hal.conversion import family_modules
from variform.transforms.inline import inline_calls


def is_mlir(model: Any) -> bool:
    return isinstance(model, str | os.PathLike) and suffix_of(model) == ".mlir"


def import_model(
    model: Any, shapes: Shapes | None, extensions: Sequence[Extension] = ()
) -> ModuleOp:
    lowering = [step for extension in extensions for step in extension.lowering]
    if shapes is not None:
        shapes = checked_shapes(shapes, CompileError, with_names=not is_mlir(model))
    model, form = model if isinstance(model, Formed) else (model, None)
    model = local_model(model)
    if is_mlir(model):
        return import_mlir(Source.read(Path(model)), context_with(extensions), shapes, lowering)
    # Imported here, so that the processes that compile kernels start without ONNX.
    from variform.frontends.onnx import OperatorTable, import_onnx
    from variform.frontends.pytorch import aten

    tables = filter(None, (extension.onnx_operators for extension in extensions))
    operators = reduce(or_, tables, OperatorTable())
    model = export(model) if is_pytorch(model) else model
    if isinstance(model, Exported):
        module = import_onnx(model.model, shapes, aten.OPERATORS | operators)
        model.complete(module)
    else:
        module = import_onnx(model, shapes, operators, form)
    PassManager(lowering, verify_each=True).run(module)
    return module


def read_dump(path: Any, has_families: bool, extensions: Sequence[Extension] = ()) -> ModuleOp:
    """The IR after some phase. Calls that were added to it by hand are inlined."""
    if not isinstance(path, str | os.PathLike):
        raise CompileError(f"resuming from a phase takes a path, not a {type(path).__name__}")
    context = context_with(extensions)
    module = read_ir(Source.read(Path(local_model(path))), context)
    if bool(family_modules(module)) != has_families:
        when = "before" if has_families else "at or after"
        raise CompileError(f"{path}: was written {when} the dispatch phase; name its own phase")
    if module.find_all(CallOp):
        inline_calls(module, context, simplify=False)
    return module


@contextmanager
def showing_lines(model: Any) -> Iterator[None]:
    """Gives an error in an MLIR file the line that it points at."""
    try:
        yield
    except IRError as error:
        if not is_mlir(model):
            raise
        raise Source.read(Path(local_model(model))).explain(error) from None
