"""Running an ONNX model that no one module serves: each call picks a form, compiled as needed."""

import threading
from collections.abc import Callable, Collection, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from variform.adapters.labels import labellers
from variform.errors import CompileError, InputError
from variform.model_form import (
    Form,
    Given,
    NeedsFormError,
    corrected_guess,
    part_name,
    shape_row,
    without_guess,
)
from variform.runtime.driver import Array
from variform.runtime.model import Model
from variform.runtime.scalars import dtype_named
from variform.runtime.signature import TensorSpec, check_names, convert, mismatch

_MOST_LOADED = 64
_MOST_REMEMBERED = 1024

# A tensor is a list of one, and an empty optional is None.
_Feed = Mapping[str, list[Array] | None]
Call = Callable[[Model, Mapping[str, Any]], dict[str, Any]]


class Loaded(NamedTuple):
    model: Model
    metadata: Mapping[str, Any]


class Declared(NamedTuple):
    """An input or an output, as the model states it."""

    name: str
    dtype: str | None
    # "optional", "seq", and "map" or "map of strings", from the outside in.
    wrappers: list[str]
    dims: list[int | str | None] | None
    has_default: bool

    @property
    def spec(self) -> TensorSpec:
        dims = tuple("?" if size is None else size for size in self.dims or ())
        return TensorSpec(self.name, dtype_named(self.dtype or ""), dims)


class Forms:
    """`load` compiles a form or finds it in a cache, or else raises `NeedsFormError`.

    The plain form is loaded at once if it can be, and serves most models alone.
    """

    def __init__(self, load: Callable[[Form], Loaded]) -> None:
        def outcome(form: Form) -> Loaded | NeedsFormError:
            try:
                return load(form)
            except NeedsFormError as error:
                # Without the traceback, which holds the model's graph.
                return NeedsFormError(str(error), error.shapes, error.values, error.metadata)

        self._outcome, self._lock = lru_cache(_MOST_LOADED)(outcome), threading.Lock()
        first = self._outcome(Form())
        self.metadata = first.metadata
        self.plain = first.model if isinstance(first, Loaded) else None
        interface = self.metadata.get("interface", {})
        self.inputs = [Declared(**row) for row in interface.get("inputs", ())]
        self.outputs = [Declared(**row) for row in interface.get("outputs", ())]
        self._is_plain_first = self.plain is not None and not self.metadata.get("in_parts")
        self._labellers = labellers(self.metadata)
        # For the shapes of a call's inputs, the facts that last held.
        self._facts: dict[Any, tuple[tuple[str, bool], ...]] = {}

    def run(self, inputs: Mapping[str, Any], call: Call = Model.run) -> dict[str, Any]:
        """The outputs by name. A sequence is a list, and an empty optional is None.

        Strings are an array of objects, and maps a list of dictionaries.
        """
        if self._is_plain_first and self.plain is not None:
            try:
                outputs = call(self.plain, inputs)
            except InputError:
                if not self.outputs or not isinstance(inputs, Mapping):
                    raise
            else:
                for name, label in self._labellers:
                    outputs[name] = label(outputs[name])
                return outputs
        feed = self._checked(inputs)
        key = tuple((name, xs is None, *(x.shape for x in xs or ())) for name, xs in feed.items())
        remembered = facts = self._facts.get(key, ())
        while True:
            try:
                form, loaded = self._form_for(feed, facts)
                outputs = call(loaded.model, self._module_inputs(feed, form))
                break
            except CompileError:
                if not remembered:
                    raise
                fact = None
            except InputError as error:
                fact = corrected_guess(str(error))
                # In a loop, a guess may be wrong both ways.
                if fact is None or (not remembered and fact[0] in dict(facts)):
                    raise InputError(without_guess(str(error))) from None
            facts, remembered = () if remembered or not fact else (*facts, fact), ()
        if len(self._facts) >= _MOST_REMEMBERED:
            self._facts = {}
        self._facts[key] = facts
        in_parts = loaded.metadata["in_parts"]
        self._is_plain_first = loaded.model is self.plain and not in_parts
        for name, label in labellers(loaded.metadata):
            outputs[name] = label(outputs[name])
        return {
            each.name: _from_parts(outputs, each.name, in_parts[each.name])
            if each.name in in_parts
            else outputs[each.name]
            for each in self.outputs
        }

    def _checked(self, inputs: Mapping[str, Any]) -> _Feed:
        wanted = [each for each in self.inputs if each.name in inputs or not each.has_default]
        absent = {each.name: None for each in wanted if "optional" in each.wrappers}
        inputs = {**absent, **inputs}
        check_names(list(inputs), [each.spec for each in wanted])
        return {each.name: _tensors(inputs[each.name], each) for each in wanted}

    def _form_for(self, feed: _Feed, facts: tuple[tuple[str, bool], ...]) -> tuple[Form, Loaded]:
        inputs = [each for each in self.inputs if each.name in feed]
        apart = _names_of_several_sizes(inputs, feed)
        shapes: set[str] = set()
        values: set[str] = set()
        while True:
            given = (_given(each, feed[each.name], shapes, values) for each in inputs)
            form = Form(tuple(filter(None, given)), apart, facts)
            with self._lock:
                outcome = self._outcome(form)
            if isinstance(outcome, Loaded):
                return form, outcome
            if shapes.issuperset(outcome.shapes) and values.issuperset(outcome.values):
                raise CompileError(str(outcome))
            shapes.update(outcome.shapes)
            values.update(outcome.values)

    def _module_inputs(self, feed: _Feed, form: Form) -> dict[str, Array]:
        given = {each.name: each for each in form.given}
        inputs = {}
        for each in self.inputs:
            name, tensors, stated = each.name, feed.get(each.name), given.get(each.name)
            if not tensors or (stated and stated.contents is not None):
                continue
            if stated and stated.is_packed:
                inputs[part_name(name, "elements")] = np.concatenate(tensors, axis=None)
                rows = [shape_row(x.size, x.shape) for x in tensors]
                inputs[part_name(name, "rows")] = np.array(rows, np.int64)
            elif "seq" in each.wrappers:
                inputs.update({part_name(name, i): x for i, x in enumerate(tensors)})
            else:
                inputs[name] = tensors[0]
        return inputs


def _tensors(value: Any, declared: Declared) -> list[Array] | None:
    spec = declared.spec
    if value is None and "optional" in declared.wrappers:
        return None
    if "seq" in declared.wrappers:
        if not isinstance(value, list | tuple):
            kind = type(value).__name__
            raise InputError(f"input {spec.name!r} is a sequence, so it takes a list, not a {kind}")
        return [convert(each, spec) for each in value]
    x = convert(value, spec)
    # ONNX Runtime reads the shape of a scalar as no shape at all.
    pairs = zip(spec.shape, x.shape, strict=False)
    if spec.shape and (
        x.ndim != len(spec.shape) or any(isinstance(a, int) and a != b for a, b in pairs)
    ):
        raise mismatch(spec, TensorSpec(spec.name, x.dtype, x.shape), (), {})
    return [x]


def _names_of_several_sizes(inputs: Collection[Declared], feed: _Feed) -> tuple[str, ...]:
    sizes: dict[str, set[int]] = {}
    for each in inputs:
        if "seq" not in each.wrappers and (tensors := feed[each.name]):
            for name, size in zip(each.dims or (), tensors[0].shape, strict=False):
                if isinstance(name, str):
                    sizes.setdefault(name, set()).add(size)
    return tuple(name for name, found in sizes.items() if len(found) > 1)


def _given(
    declared: Declared, tensors: list[Array] | None, shapes: set[str], values: set[str]
) -> Given | None:
    """As little as will do, so that the form serves many calls."""
    name = declared.name
    if tensors is None:
        return Given(name, None)
    if name in shapes or name in values:
        contents = tuple(x.tobytes().hex() for x in tensors) if name in values else None
        return Given(name, tuple(x.shape for x in tensors), contents)
    ranks = tuple((None,) * x.ndim for x in tensors)
    if "seq" in declared.wrappers:
        return (
            Given(name, ranks[:1], is_packed=True) if len(set(ranks)) == 1 else Given(name, ranks)
        )
    is_stated = declared.dims is not None and len(declared.dims) == tensors[0].ndim
    return (
        None
        if is_stated and not declared.wrappers and not declared.has_default
        else Given(name, ranks)
    )


def _from_parts(outputs: Mapping[str, Array], name: str, kind: str) -> Array | list[Array] | None:
    if not outputs.get(part_name(name, "is_present"), True):
        return None
    elements, tensors, start = outputs[part_name(name, "elements")], [], 0
    for count, *sizes in outputs[part_name(name, "rows")].tolist():
        tensors.append(elements[start : start + count].reshape([n for n in sizes if n >= 0]))
        start += count
    return tensors[0] if kind == "tensor" else tensors
