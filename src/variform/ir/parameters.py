"""The fields of a dialect's types and attributes, whose annotations give their default syntax."""

import dataclasses
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from variform.ir.interning import Attribute


@cache
def parameter_fields(kind: type[Attribute]) -> list[tuple[Any, Any]]:
    """The annotation and the default of each field."""
    hints = get_type_hints(kind)
    return [(hints[field.name], field.default) for field in dataclasses.fields(kind)]


def without_none(hint: Any) -> Any:
    """An annotation without its `| None`."""
    if get_origin(hint) in (Union, UnionType):
        others = tuple(option for option in get_args(hint) if option is not NoneType)
        return others[0] if len(others) == 1 else others
    return hint
