"""The sources of the loaders for other languages, and writing them out."""

import re
from importlib.resources import files
from pathlib import Path

from variform.errors import Error
from variform.files import atomic_file, check_path

C_FILES = "variform.h", "variform.c", "example.c", "CMakeLists.txt"


def write_c_loader(folder: Path) -> None:
    """`variform.c` gets the parts that it includes, so that it is the only file to compile."""
    check_path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"{folder}: can't make the folder: {error.strerror}") from None
    texts = {folder / name: _joined(name).encode() for name in C_FILES}
    # The other two are a start for the user's own, which may already have their names.
    for path, text in texts.items():
        if path.stem == "variform" or not path.exists():
            with atomic_file(path) as file:
                file.write(text)


def _joined(name: str) -> str:
    text = files(__name__).joinpath("c").joinpath(name).read_text("utf-8")
    return re.sub(r'^#include "(\w+\.c)"\n', lambda part: _joined(part[1]), text, flags=re.M)
