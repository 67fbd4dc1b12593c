"""Passes, and running a list of them."""

from dataclasses import dataclass
from typing import ClassVar

from variform.ir.core import Operation


@dataclass(frozen=True)
class Pass:
    """A frozen dataclass whose fields are its options. `name` is its flag in `variform opt`."""

    name: ClassVar[str]

    def run(self, root: Operation) -> None:
        raise NotImplementedError
