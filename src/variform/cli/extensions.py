"""Finding the extensions that a command line names."""

from __future__ import annotations

import pkgutil
from collections.abc import Iterable
from typing import TYPE_CHECKING

from variform.errors import Error

if TYPE_CHECKING:
    from variform.frontends.extension import Extension

HELP = "A variform.Extension in an importable Python module. Repeats."


def load_extensions(names: Iterable[str] | None) -> list[Extension]:
    from variform.frontends.extension import Extension

    extensions = []
    for name in names or ():
        try:
            found = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise Error(f"can't load the extension {name!r}: {error}") from None
        if not isinstance(found, Extension):
            raise Error(f"{name!r} is not a variform.Extension; name one as MODULE:NAME")
        extensions.append(found)
    return extensions
