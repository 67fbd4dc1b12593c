"""Which tensors a module takes and gives for the inputs and outputs of a model."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx

from variform.builder import Tensor, TensorBuilder
from variform.builder.core import NeedsFixedShapesError
from variform.builder.dtypes import INT64, DType
from variform.errors import CompileError
from variform.frontends.onnx.containers import AnyValue, Contents, Layout, Listed, Maybe, Packed
from variform.frontends.onnx.graphs import free_inputs
from variform.frontends.onnx.labels import Labelled, numbers_of
from variform.frontends.onnx.metadata import declared_dims, unwrapped
from variform.frontends.onnx.signature import (
    Dimension,
    Port,
    Shapes,
    Signature,
    declared_dtype,
    declared_port,
    input_ports,
    named_port,
)
from variform.model_form import ROW_LENGTH, Dims, Form, Given, part_name

_ONLY_IN_A_SESSION = "is a sequence or an optional, which only an InferenceSession can pass"


class Binding:
    """Without a form, the module's inputs and outputs are the model's."""

    def __init__(self, graph: onnx.GraphProto, shapes: Shapes, form: Form | None) -> None:
        self._form, self._shapes = form, shapes
        self._given = {each.name: each for each in form.given} if form else {}
        wanted = {*(value.name for value in free_inputs(graph)), *self._given}
        self._inputs = [value for value in graph.input if value.name in wanted]
        own = [(value.name, port) for value in self._inputs for port in self._ports_of(value)]
        # For each port, the input that it is a part of.
        self.owners = [name for name, _ in own]
        if form is not None:
            symbols = {size for _, port in own for size in port.dims}
            shapes = {name: size for name, size in shapes.items() if name in symbols}
        self.ports = input_ports([port for _, port in own], shapes)

    def _ports_of(self, value: onnx.ValueInfoProto) -> Iterator[Port]:
        name, given = str(value.name), self._given.get(value.name)
        dtype, wrappers = declared_dtype(value), unwrapped(value.type)[1]
        if wrappers and given is None:
            raise NeedsFixedShapesError(f"input {name!r} {_ONLY_IN_A_SESSION}")
        if given is None:
            port = declared_port(value, self._shapes.get(name))
            yield named_port(name, dtype, self._kept_apart(port.dims))
        elif given.is_packed:
            yield named_port(part_name(name, "elements"), dtype, [None])
            yield named_port(part_name(name, "rows"), INT64, [None, ROW_LENGTH])
        elif given.contents is None:
            for position, dims in enumerate(given.shapes or ()):
                if "seq" in wrappers:
                    yield named_port(part_name(name, position), dtype, dims)
                else:
                    yield named_port(name, dtype, self._filled_in(dims, value))

    def _kept_apart(self, dims: Sequence[Dimension | None]) -> list[Dimension | None]:
        apart = self._form.apart if self._form else ()
        return [None if size in apart and size not in self._shapes else size for size in dims]

    def _filled_in(self, dims: Dims, value: onnx.ValueInfoProto) -> Sequence[Dimension | None]:
        declared = declared_dims(value.type) or []
        if len(declared) != len(dims):
            return dims
        pairs = zip(dims, self._kept_apart(declared), strict=True)
        return [stated if size is None else size for size, stated in pairs]

    def values(self, builder: TensorBuilder, arguments: Sequence[Tensor]) -> dict[str, AnyValue]:
        """The model's inputs, from a tensor for each port."""
        parts: dict[str, list[Tensor]] = {value.name: [] for value in self._inputs}
        for owner, argument in zip(self.owners, arguments, strict=True):
            parts[owner].append(argument)
        return {
            value.name: _assembled(builder, value, self._given[value.name], parts[value.name])
            if value.name in self._given
            else parts[value.name][0]
            for value in self._inputs
        }

    def results(
        self,
        signature: Signature,
        builder: TensorBuilder,
        graph: onnx.GraphProto,
        values: Sequence[AnyValue | Labelled],
    ) -> list[tuple[Port, Tensor]]:
        found = []
        for declared, value in zip(graph.output, values, strict=True):
            if isinstance(value, Tensor):
                found.append((signature.output_port(declared, value), value))
                continue
            if isinstance(value, Labelled):
                x, untyped = numbers_of(value), onnx.ValueInfoProto(name=declared.name)
                found.append((signature.output_port(untyped, x), x))
                continue
            if self._form is None:
                raise CompileError(f"output {declared.name!r} {_ONLY_IN_A_SESSION}")
            for part, x in Layout.of(value).parts(builder, value).items():
                renamed = onnx.ValueInfoProto(name=part_name(declared.name, part))
                found.append((signature.output_port(renamed, x), x))
        return found


def output_kinds(
    graph: onnx.GraphProto, values: Sequence[AnyValue | Labelled]
) -> Mapping[str, str]:
    """For the outputs that come in parts, what the parts make where they are present."""
    pairs = zip(graph.output, values, strict=True)
    return {
        str(output.name): "tensor" if Layout.of(value).holds_tensor else "sequence"
        for output, value in pairs
        if not isinstance(value, Tensor | Labelled)
    }


def _assembled(
    builder: TensorBuilder, declared: onnx.ValueInfoProto, given: Given, parts: list[Tensor]
) -> AnyValue:
    dtype, wrappers = declared_dtype(declared), unwrapped(declared.type)[1]
    if given.shapes is None:
        return Maybe.empty(builder, dtype, "seq" not in wrappers)
    if given.contents is not None:
        pairs = zip(given.contents, given.shapes, strict=True)
        parts = [_constant(builder, text, dtype, dims) for text, dims in pairs]
    value: Tensor | Listed | Packed
    if given.is_packed:
        value = Packed(parts[0], parts[1], Contents(dtype, given.shapes))
    else:
        value = Listed(dtype, tuple(parts)) if "seq" in wrappers else parts[0]
    return Maybe.of(builder, value) if "optional" in wrappers else value


def _constant(builder: TensorBuilder, text: str, dtype: DType, dims: Dims) -> Tensor:
    return builder.constant(
        np.frombuffer(bytes.fromhex(text), dtype).reshape([n or 0 for n in dims])
    )
