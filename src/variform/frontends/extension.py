"""What a user's own package adds to the compiler."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from variform.dialects.registry import STANDARD_DIALECTS
from variform.ir.context import Context, Dialect
from variform.ir.passes import Pass

if TYPE_CHECKING:
    from variform.frontends.onnx import OperatorTable


@dataclass(frozen=True, kw_only=True)
class Extension:
    """Affects only the compile, or the run of `variform opt`, that it is handed to.

    `lowering` runs on a model as soon as it is read and inlined, and must replace the ops of
    `dialects` by standard ones. `passes` get a flag each in `variform opt`.
    """

    dialects: Sequence[Dialect] = ()
    lowering: Sequence[Pass] = ()
    passes: Sequence[type[Pass]] = ()
    onnx_operators: OperatorTable | None = None


def context_with(extensions: Iterable[Extension], allow_unregistered: bool = False) -> Context:
    added = [dialect for extension in extensions for dialect in extension.dialects]
    return Context([*STANDARD_DIALECTS, *added], allow_unregistered)
