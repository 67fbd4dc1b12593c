"""A node of the model, as the function that lowers it sees it."""

from __future__ import annotations

import builtins
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import onnx
from onnx import AttributeProto

from variform.builder import Tensor, TensorBuilder
from variform.builder.dtypes import DType
from variform.builder.host import Condition, HostSizes
from variform.errors import CompileError
from variform.frontends.onnx.files import TensorReader, dtype_of_code
from variform.frontends.onnx.guesses import Guesses


class NodeScope(Protocol):
    """What a node needs of the graph around it."""

    @property
    def builder(self) -> TensorBuilder: ...

    @property
    def reader(self) -> TensorReader: ...

    @property
    def declared_ranks(self) -> Mapping[str, int]: ...

    @property
    def guesses(self) -> Guesses: ...

    @property
    def state(self) -> Collection[str]: ...

    @property
    def path(self) -> tuple[str, ...]: ...

    def nested(self, step: str) -> NodeScope: ...

    def run_graph(self, graph: onnx.GraphProto, inputs: Sequence[Any]) -> list[Any]: ...

    def lower(self, node: Node, inputs: list[Any]) -> list[Any]: ...

    def expand(self, node: Node, inputs: Sequence[Tensor | None]) -> list[Any]: ...


class Node:
    """Each accessor gives an attribute, else the schema's default at this opset, else `default`."""

    def __init__(
        self,
        proto: onnx.NodeProto,
        opset: builtins.int,
        attributes: Mapping[str, AttributeProto],
        scope: NodeScope,
    ) -> None:
        self.proto = proto
        self.opset = opset
        self.attributes = attributes
        self.scope = scope
        self.attributes_read: set[str] = set()

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def builder(self) -> TensorBuilder:
        return self.scope.builder

    @property
    def host(self) -> HostSizes:
        return self.builder.host

    @property
    def output_count(self) -> builtins.int:
        return len(self.proto.output)

    def wants(self, output: builtins.int) -> bool:
        """Whether the model names an optional output."""
        return output < self.output_count and bool(self.proto.output[output])

    def declared_rank(self) -> builtins.int | None:
        """The rank that the model states for the first output."""
        return self.scope.declared_ranks.get(self.proto.output[0])

    def has(self, name: str) -> bool:
        return name in self.attributes

    def ignore(self, *names: str) -> None:
        """Says that some attributes don't change the result, for an operator with no schema."""
        self.attributes_read.update(names)

    def _get(self, name: str, kind: builtins.int, default: Any = None) -> Any:
        self.attributes_read.add(name)
        attribute = self.attributes.get(name)
        if attribute is None:
            if default is None:
                raise CompileError(f"needs attribute {name!r}")
            return default
        if attribute.type != kind:
            wanted = AttributeProto.AttributeType.Name(kind).lower()
            raise CompileError(f"attribute {name!r} must be of type {wanted}")
        return onnx.helper.get_attribute_value(attribute)

    def int(self, name: str, default: builtins.int | None = None) -> builtins.int:
        return int(self._get(name, AttributeProto.INT, default))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.int(name, default))

    def float(self, name: str, default: builtins.float | None = None) -> builtins.float:
        return float(self._get(name, AttributeProto.FLOAT, default))

    def ints(self, name: str, default: Sequence[builtins.int] | None = None) -> list[builtins.int]:
        return list(self._get(name, AttributeProto.INTS, default))

    def floats(
        self, name: str, default: Sequence[builtins.float] | None = None
    ) -> list[builtins.float]:
        return list(self._get(name, AttributeProto.FLOATS, default))

    def string(self, name: str, default: str | None = None) -> str:
        return _text(self._get(name, AttributeProto.STRING, default))

    def strings(self, name: str, default: Sequence[str] | None = None) -> list[str]:
        return list(map(_text, self._get(name, AttributeProto.STRINGS, default)))

    def choice(self, name: str, *choices: str) -> str:
        """One of some strings; the first is the default."""
        found = self.string(name, choices[0])
        if found not in choices:
            raise CompileError(f"{name} {found!r} is not one of {', '.join(choices)}")
        return found

    def dtype(self, name: str, default: DType | None = None) -> DType:
        if default is not None and not self.int(name, 0):
            return default
        return dtype_of_code(self.int(name))

    def tensor(self, name: str) -> Tensor:
        reader = self.scope.reader
        if self.has(name) and self.attributes[name].type == AttributeProto.SPARSE_TENSOR:
            return self.builder.constant(reader.read_sparse(self.attributes[name].sparse_tensor))
        return self.builder.constant(reader.read(self._get(name, AttributeProto.TENSOR)))

    def type(self, name: str) -> onnx.TypeProto:
        type: onnx.TypeProto = self._get(name, AttributeProto.TYPE_PROTO)
        return type

    def graph(self, name: str) -> onnx.GraphProto:
        graph: onnx.GraphProto = self._get(name, AttributeProto.GRAPH)
        return graph

    def run_graph(self, name: str, inputs: Sequence[Any]) -> list[Any]:
        """Imports a graph attribute at the builder's place, and gives its outputs."""
        inner = self.scope.nested(f"{self.proto.output} {name}")
        return inner.run_graph(self.graph(name), inputs)

    def guess(
        self,
        condition: Condition,
        guess: bool,
        message: str,
        label: builtins.int = 0,
        is_doubtful: bool = True,
    ) -> bool:
        """How a condition comes out, where the rest of the graph can't be built without knowing.

        Where the guess is wrong, a session compiles another form, and a plain module fails the call
        with `message`. `label` tells one node's guesses apart.
        """
        place = (*self.scope.path, *self.proto.output, label)
        return self.scope.guesses.take(self.host, place, condition, guess, message, is_doubtful)

    def expand(self, *inputs: Tensor | None) -> list[Any]:
        """The outputs of the function body that ONNX defines for this operator."""
        return self.scope.expand(self, inputs)


def _text(value: bytes | str) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
