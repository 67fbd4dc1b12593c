"""Folding ops, and rewriting each into its simplest form."""

from dataclasses import dataclass

from variform.ir.core import Operation
from variform.ir.passes import Pass
from variform.ir.rewriter import CANONICALIZATION, rewrite_greedily


def canonicalize(root: Operation) -> None:
    rewrite_greedily(root, [CANONICALIZATION])


@dataclass(frozen=True)
class Canonicalize(Pass):
    """Folds constants, erases dead code and simplifies ops and control flow."""

    name = "canonicalize"

    def run(self, root: Operation) -> None:
        canonicalize(root)
