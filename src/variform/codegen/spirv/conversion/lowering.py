"""What every lowering rule is given, and how one becomes a conversion pattern."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from variform.codegen.spirv.conversion.interface import Interface
from variform.codegen.spirv.conversion.numbers import Numbers
from variform.codegen.spirv.conversion.terms import Code, Term
from variform.codegen.spirv.conversion.types import SpirvTypeConverter
from variform.ir.builder import Builder
from variform.ir.conversion import ConversionPattern, ConversionRewriter
from variform.ir.core import Block, Operation, Value


@dataclass(frozen=True)
class Binding:
    number: int
    is_written: bool


@dataclass
class Kernel:
    """The state of one kernel's conversion. Values are the kernel's own, before conversion."""

    converter: SpirvTypeConverter
    numbers: Numbers
    interface: Interface
    block_size: tuple[int, ...]
    # For each op that accesses a binding: which one, and whether its vector is aligned.
    bindings: dict[Operation, Binding]
    aligned: set[Operation]
    # Where the terminator of each converted region goes.
    exits: dict[Operation, tuple[Block, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Site:
    """One op's conversion. `adaptor` reads like the op, with converted operands."""

    kernel: Kernel
    rewriter: ConversionRewriter
    code: Code
    op: Operation
    adaptor: Any

    @property
    def operands(self) -> list[Term]:
        pairs = zip(self.adaptor.operands, self.op.operands, strict=True)
        return [self.kernel.numbers.term(self.code, new, old.type) for new, old in pairs]

    def term(self, converted: Value) -> Term:
        original = self.op.operands[self.adaptor.operands.index(converted)]
        return self.kernel.numbers.term(self.code, converted, original.type)


# Gives the op's results.
Rule = Callable[[Any, Site], Term | Sequence[Term] | None]


def patterns_of(
    rules: Iterable[tuple[type[Operation], Rule]], kernel: Kernel
) -> list[ConversionPattern[Any]]:
    def pattern(kind: type[Operation], rule: Rule) -> ConversionPattern[Any]:
        def rewrite(op: Operation, adaptor: Operation, rewriter: ConversionRewriter) -> bool:
            code = Code(Builder.before(op), kernel.interface.constants)
            made = rule(op, Site(kernel, rewriter, code, op, adaptor))
            results = [made] if isinstance(made, Term) else made or []
            rewriter.replace(op, [term.value for term in results])
            return True

        return ConversionPattern(kind, rewrite)

    return [pattern(kind, rule) for kind, rule in rules]
