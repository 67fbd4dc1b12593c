"""Reading passes and their options from text such as `func.func(cse, inline{option=value})`."""

import dataclasses
import re
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin, get_type_hints

from variform.errors import CompileError
from variform.ir.context import Context
from variform.ir.lexer import NESTING_LIMIT
from variform.ir.passes import Nested, Pass

PassFinder = Callable[[str], type[Pass] | None]

_TOKEN = re.compile(r"[\w.-]+|\{[^{}]*\}|\S")
_BOOLEANS = {"": True, "true": True, "1": True, "false": False, "0": False}


def options_of(kind: type[Pass]) -> dict[str, dataclasses.Field[Any]]:
    """A pass's options, by the names that a pipeline gives them."""
    fields = dataclasses.fields(kind)
    return {field.name.replace("_", "-"): field for field in fields if field.name != "context"}


def make_pass(kind: type[Pass], options: str, context: Context) -> Pass:
    """`options` is a list of `name=value`, with spaces between."""
    known, hints = options_of(kind), get_type_hints(kind)
    arguments: dict[str, Any] = {"context": context} if "context" in hints else {}
    for option in options.split():
        name, _, text = option.partition("=")
        if name not in known:
            offered = f"its options are {', '.join(known)}" if known else "it has none"
            raise CompileError(f"pass '{kind.name}' has no option '{name}'; {offered}")
        try:
            arguments[known[name].name] = _value(text.strip("'\""), hints[known[name].name])
        except (ValueError, KeyError):
            raise CompileError(f"option '{name}' of pass '{kind.name}' can't be '{text}'") from None
    for name, field in known.items():
        if field.name not in arguments and field.default is dataclasses.MISSING:
            raise CompileError(f"pass '{kind.name}' needs the option '{name}'")
    return kind(**arguments)


def _value(text: str, hint: Any) -> Any:
    if get_origin(hint) is tuple:
        return tuple(_value(part, get_args(hint)[0]) for part in text.split(",") if part)
    if get_origin(hint) is Literal:
        return {str(choice): choice for choice in get_args(hint)}[text]
    return _BOOLEANS[text] if hint is bool else {int: int, float: float, str: str}[hint](text)


def parse_pipeline(text: str, find: PassFinder, context: Context) -> tuple[Pass, ...]:
    """The passes in `builtin.module(...)`."""
    tokens = ["", *reversed(_TOKEN.findall(text))]

    def element(depth: int) -> Pass:
        name = tokens.pop() if tokens[-1] else ""
        if tokens[-1] == "(" and depth < NESTING_LIMIT:
            if name != "any" and context.op(name) is None:
                raise CompileError(f"the pass pipeline names the unknown op '{name}'")
            passes: list[Pass] = []
            while tokens[-1] in ("(", ",") and (tokens.pop() == ",") == bool(passes):
                if tokens[-1] != ")":
                    passes.append(element(depth + 1))
            if tokens[-1] != ")":
                raise CompileError(f"the pass pipeline lacks a ')' after '{name}('")
            tokens.pop()
            return Nested(name, tuple(passes))
        if (kind := find(name)) is None:
            raise CompileError(f"'{name}' does not refer to a registered pass")
        return make_pass(kind, tokens.pop()[1:-1] if tokens[-1][:1] == "{" else "", context)

    outer = element(0)
    if (
        not isinstance(outer, Nested)
        or outer.op_name not in ("builtin.module", "any")
        or tokens[-1]
    ):
        raise CompileError("expected the pass pipeline to be wrapped in 'builtin.module(...)'")
    return outer.passes
