"""What an operator takes, where ONNX has no schema to say so."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import onnx

from variform.builder import Tensor
from variform.errors import CompileError


@dataclass(frozen=True)
class Declaration:
    """Names, with spaces between. A node that has anything else is refused, whatever its value.

    An input is marked `?` if it is optional, `*` if it is the last and repeats, and `!` if it is
    not supported. `fixed` has the attributes that are supported with only one value.
    """

    inputs: str
    attributes: str = ""
    fixed: Mapping[str, int | str] = field(default_factory=dict)

    def check_attributes(self, given: Mapping[str, onnx.AttributeProto]) -> None:
        for name, attribute in given.items():
            if name in self.fixed:
                value = onnx.helper.get_attribute_value(attribute)
                value = value.decode(errors="replace") if isinstance(value, bytes) else value
                if value != self.fixed[name]:
                    only = self.fixed[name]
                    raise CompileError(f"attribute {name!r} is not supported, except as {only}")
            elif name not in self.attributes.split():
                raise CompileError(f"attribute {name!r} is not supported")

    def arguments(self, given: Sequence[Any]) -> list[Tensor | None]:
        """One for each supported input: None if it is optional and absent."""
        names = self.inputs.split()
        if names[-1].endswith("*"):
            names += names[-1:] * (len(given) - len(names))
        if len(given) > len(names):
            raise CompileError(f"can't take {len(given)} inputs")
        arguments = []
        for position, marked in enumerate(names):
            name, own = marked.rstrip("?*!"), given[position] if position < len(given) else None
            if own is None and not marked.endswith(("?", "!")):
                raise CompileError(f"needs input {name!r}")
            if not isinstance(own, Tensor | None):
                raise CompileError(f"input {name!r} can't be a sequence")
            if not marked.endswith("!"):
                arguments.append(own)
            elif own is not None:
                raise CompileError(f"input {name!r} is not supported")
        return arguments
