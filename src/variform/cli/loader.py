"""`variform loader`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer


class Language(StrEnum):
    C = "c"
    JS = "js"


def loader(
    language: Annotated[Language, typer.Argument(metavar="LANGUAGE", help="c or js.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="It is made if it is missing.")],
) -> None:
    """Write the library that runs modules from another language."""
    from variform.loaders import write_c_loader, write_js_loader

    if language is Language.C:
        write_c_loader(folder)
        print(f"Wrote variform.h and variform.c in {folder}")
    else:
        write_js_loader(folder)
        print(f"Wrote an npm package in {folder}; its main file is variform.mjs")
