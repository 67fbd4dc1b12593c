"""How a compiled module differs from its ONNX model."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from variform.model_form import Form
from variform.runtime.driver import Array


@dataclass(frozen=True, kw_only=True)
class Changes:
    """By default, none."""

    # Dimensions to fix, by their names and by their denotations. Absent ones are passed over.
    sizes: Mapping[str, int] = field(default_factory=dict)
    denoted_sizes: Mapping[str, int] = field(default_factory=dict)
    # Values for initializers, or for inputs, which then become constants.
    constants: Mapping[str, Array] = field(default_factory=dict)
    # The outputs to keep, if not all.
    outputs: tuple[str, ...] = ()
    form: Form = Form()  # noqa: RUF009 - It is a tuple.

    def key(self) -> dict[str, Any]:
        """Without what is unchanged, so that a new field leaves shipped caches valid."""
        constants = {
            name: [value.dtype.name, value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
            for name, value in self.constants.items()
        }
        fields = vars(self) | {"constants": constants, "form": any(self.form) and self.form}
        return {name: value for name, value in fields.items() if value}
