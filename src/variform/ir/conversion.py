"""Rewriting ops, and the types between them, until all are legal.

Patterns run on ops from first to last. While an op is converted and its user isn't, an
`unrealized_conversion_cast` joins them, so the IR is well typed throughout. Nothing is rolled
back: a pattern that returns False must have changed nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from variform.ir.builder import Builder
from variform.ir.builtin import UnrealizedConversionCastOp
from variform.ir.core import Block, Operation, Value
from variform.ir.diagnostics import IRError
from variform.ir.functions import FunctionLike
from variform.ir.interning import Type
from variform.ir.rewriter import Rewriter
from variform.ir.types import FunctionType

_Op = TypeVar("_Op", bound=Operation)
# A dialect's name, or a class of ops.
OpSet = str | type[Operation]


class TypeConverter:
    """Each rule gives a type's converted form, or None to pass. Types that all pass on stay."""

    def __init__(self, *rules: Callable[[Type], Type | None]) -> None:
        self.rules = rules

    def convert(self, type: Type) -> Type:
        return next((found for rule in self.rules if (found := rule(type)) is not None), type)

    def is_legal(self, op: Operation) -> bool:
        """Whether no type of an op's operands, results, block arguments or signature changes."""
        arguments = [a for region in op.regions for block in region.blocks for a in block.arguments]
        types = [value.type for value in (*op.operands, *op.results, *arguments)]
        if isinstance(op, FunctionLike):
            types += (*op.function_type.inputs, *op.function_type.results)
        return all(self.convert(type) is type for type in types)

    def materialize(self, builder: Builder, value: Value, type: Type) -> Value | None:
        """Real ops for a cast that is still needed at the end, if there are such."""
        return None


@dataclass(frozen=True)
class ConversionTarget:
    """The most specific entry decides: an op's class, then its bases, then its dialect.

    An op with no entry is converted if a pattern takes it.
    """

    legal: Sequence[OpSet] = ()
    illegal: Sequence[OpSet] = ()
    legal_if: Mapping[OpSet, Callable[[Any], bool]] = field(default_factory=dict)

    def is_legal(self, op: Operation) -> bool | None:
        classes: Sequence[OpSet] = type(op).__mro__[:-2]
        for entry in (*classes, op.name.partition(".")[0], Operation):
            if entry in self.legal_if:
                return self.legal_if[entry](op)
            if entry in self.illegal or entry in self.legal:
                return entry not in self.illegal
        return None


@dataclass(frozen=True)
class ConversionPattern(Generic[_Op]):
    """`rewrite(op, adaptor, rewriter)` replaces or updates an op, and says whether it did.

    The adaptor reads like the op, but its operand fields give the converted values.
    """

    kind: type[_Op]
    rewrite: Callable[[_Op, _Op, ConversionRewriter], bool]


class ConversionRewriter(Rewriter):
    """A rewriter whose replacements may have other types than the values that they replace."""

    def __init__(self, converter: TypeConverter | None) -> None:
        super().__init__()
        self.converter = converter or TypeConverter()
        self._has_converter = converter is not None
        self._casts: dict[Operation, None] = {}

    def converted(self, value: Value) -> Value:
        """What stands for a value in converted code."""
        wanted = self.converter.convert(value.type)
        if (cast := value.producer) is not None and cast in self._casts:
            value = cast.operands[0]
        return self._cast(self, value, wanted) if self._has_converter else value

    def adaptor(self, op: _Op) -> _Op:
        # Made by hand, so that it isn't among its operands' users.
        view = object.__new__(type(op))
        for slot in Operation.__slots__:
            setattr(view, slot, getattr(op, slot, None))
        view.operands = tuple(map(self.converted, op.operands))
        return view

    def replace_value(self, old: Value, new: Value) -> None:
        if old.users:
            old.replace_uses(self._cast(_after_definition(new), new, old.type))

    def erase(self, op: Operation) -> None:
        for result in op.results:
            for cast in [user for user in result.users if user in self._casts and user.is_unused]:
                cast.erase()
        if self.anchor is op:
            self.anchor = op.next
        for nested in op.walk():
            self._pending.pop(nested, None)
        op.erase()

    def retype(self, value: Value, type: Type) -> None:
        """Changes a result's or an argument's type in place. Its users see it through a cast."""
        old, value.type = value.type, type
        if old is not type and value.users:
            cast = self._cast(_after_definition(value), value, old)
            value.replace_uses(cast, lambda user: user is not cast.producer)

    def convert_arguments(self, block: Block) -> None:
        for argument in block.arguments:
            self.retype(argument, self.converter.convert(argument.type))

    def _cast(self, builder: Builder, value: Value, type: Type) -> Value:
        if value.type is type:
            return value
        cast = UnrealizedConversionCastOp([value], type=type)
        cast.location = builder.location
        self._casts[builder.block.insert(cast, builder.anchor)] = None
        return cast.results[0]

    def resolve_casts(self, root: Operation) -> list[Operation]:
        """Removes the casts that cancel or aren't used, materializes others, and gives the rest."""
        casts = [op for op in root.walk() if op in self._casts]
        for cast in casts:
            source, result = cast.operands[0], cast.results[0]
            while source.type is not result.type and source.producer in self._casts:
                assert source.producer is not None
                source = source.producer.operands[0]
            if source.type is result.type:
                result.replace_uses(source)
        left = []
        for cast in reversed(casts):
            result = cast.results[0]
            if result.users:
                made = self.converter.materialize(
                    Builder.before(cast), cast.operands[0], result.type
                )
                if made is None:
                    left.append(cast)
                    continue
                result.replace_uses(made)
            cast.erase()
        return left


def _after_definition(value: Value) -> Builder:
    if value.producer is not None:
        return Builder.after(value.producer)
    block = value.block
    assert block is not None
    return Builder.before(block.first) if block.first else Builder(block)


def convert_types(op: Operation, adaptor: Operation, rewriter: ConversionRewriter) -> bool:
    """Keeps an op, with converted operands, results and block arguments."""
    if rewriter.converter.is_legal(op):
        return False
    op.set_operands(adaptor.operands)
    for result in op.results:
        rewriter.retype(result, rewriter.converter.convert(result.type))
    for region in op.regions:
        for block in region.blocks:
            rewriter.convert_arguments(block)
    return True


def _convert_signature(op: FunctionLike, adaptor: Operation, rewriter: ConversionRewriter) -> bool:
    changed, convert = convert_types(op, adaptor, rewriter), rewriter.converter.convert
    inputs, results = op.function_type.inputs, op.function_type.results
    op.function_type = FunctionType(tuple(map(convert, inputs)), tuple(map(convert, results)))
    return changed


SIGNATURE_CONVERSION = ConversionPattern(FunctionLike, _convert_signature)


def apply_conversion(
    root: Operation,
    target: ConversionTarget,
    patterns: Iterable[ConversionPattern[Any]],
    converter: TypeConverter | None = None,
    partial: bool = False,
) -> None:
    """Converts the ops inside `root`, and those that patterns make, or raises `IRError`.

    With `partial`, ops that the target has no entry for may stay, and so may casts.
    """
    patterns = list(patterns)
    by_class: dict[type, list[ConversionPattern[Any]]] = {}
    rewriter = ConversionRewriter(converter)
    rewriter.revisit(reversed(root.walk()[1:]))
    while (op := rewriter.next_pending()) is not None:
        if op.block is None or isinstance(op, UnrealizedConversionCastOp) or target.is_legal(op):
            continue
        if type(op) not in by_class:
            by_class[type(op)] = [pattern for pattern in patterns if isinstance(op, pattern.kind)]
        if by_class[type(op)]:
            rewriter.insert_before(op)
            adaptor = rewriter.adaptor(op)
            any(pattern.rewrite(op, adaptor, rewriter) for pattern in by_class[type(op)])
    casts = rewriter.resolve_casts(root)
    for op in root.walk()[1:]:
        legal = isinstance(op, UnrealizedConversionCastOp) or target.is_legal(op)
        if legal is False or (legal is None and not partial):
            raise IRError(op.location, f"failed to legalize operation '{op.name}'")
    for cast in () if partial else casts:
        types = f"from '{cast.operands[0].type}' to '{cast.results[0].type}'"
        raise IRError(cast.location, f"failed to legalize unresolved materialization {types}")
