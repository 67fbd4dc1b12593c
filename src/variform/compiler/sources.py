"""The import phase: which front end reads a model."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from operator import or_
from pathlib import Path
from typing import Any

from variform.dialects.func import CallOp, FuncOp
from variform.errors import CompileError
from variform.files import suffix_of
from variform.frontends.checkpoints import Checkpoint, read_checkpoint
from variform.frontends.extension import Extension, context_with
from variform.frontends.hub import local_model
from variform.frontends.mlir.importer import import_mlir, read_ir
from variform.frontends.pytorch import export, is_pytorch
from variform.frontends.pytorch.exported import Exported
from variform.frontends.state import State, checked_state, tie_state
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
    model: Any, shapes: Shapes | None, extensions: Sequence[Extension] = (), state: State = None
) -> ModuleOp:
    """A mapping from names to models gives an entry point for each, and so does a checkpoint."""
    state, model = checked_state(state), local_model(model)
    if isinstance(model, str | os.PathLike) and os.path.isdir(model):
        model = read_checkpoint(Path(model))
    if isinstance(model, Checkpoint):
        module = import_model(model.models, shapes, extensions, state or "auto")
        model.complete(module)
        return module
    if isinstance(model, Mapping):
        module = _import_several(model, shapes, extensions, state)
    else:
        module = _import_one(model, shapes, extensions, state)
    tie_state([op for op in module.body if isinstance(op, FuncOp) and op.is_public], state)
    return module


def _import_several(
    models: Mapping[Any, Any], shapes: Shapes | None, extensions: Sequence[Extension], state: State
) -> ModuleOp:
    """`shapes` has a mapping of its own for each entry point that it fixes."""
    if not models or not all(isinstance(name, str) and name for name in models):
        raise CompileError("several models must come as a dict from entry points' names to models")
    own: Any = {} if shapes is None else shapes
    if not isinstance(own, Mapping) or not all(name in models for name in own):
        raise CompileError(f"shapes for several models go by entry point: {', '.join(models)}")
    module = ModuleOp.empty()
    for name, model in models.items():
        ops = list(_import_one(model, own.get(name), extensions, state).body)
        if len(ops) != 1 or not isinstance(ops[0], FuncOp):
            raise CompileError(f"the model for {name!r} must be a single function")
        ops[0].sym_name = name
        module.body.extend(ops)
    return module


def _import_one(
    model: Any, shapes: Shapes | None, extensions: Sequence[Extension], state: State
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
        module = import_onnx(model, shapes, operators, form, state)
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
