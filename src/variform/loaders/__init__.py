"""The sources of the loaders for other languages, and writing them out."""

import json
import re
from importlib.resources import files
from pathlib import Path

from variform.errors import Error
from variform.files import atomic_file, check_path
from variform.version import VERSION

C_FILES = "variform.h", "variform.c", "example.c", "CMakeLists.txt"
_JS_FILES = "variform.mjs", "worker.mjs", "proxy.mjs"
_PACKAGE = {
    "name": "variform",
    "version": ".".join(VERSION.split(".")[:3]),
    "description": "Runs models that Variform has compiled for the web.",
    "type": "module",
    "main": "variform.mjs",
    "types": "variform.d.mts",
    "exports": {".": {"types": "./variform.d.mts", "default": "./variform.mjs"}, "./*": "./*"},
    "files": [*_JS_FILES, "variform.d.mts"],
}


def write_c_loader(folder: Path) -> None:
    """`variform.c` gets the parts that it includes, so that it is the only file to compile."""
    # The other two are a start for the user's own, which may already have their names.
    _write(folder, {name: _joined_c(name) for name in C_FILES}, kept=C_FILES[2:])


def write_js_loader(folder: Path) -> None:
    """Each file gets the parts that it imports, so that a page fetches only one."""
    texts = {name: _joined_js(name, set()) for name in _JS_FILES}
    texts["variform.d.mts"] = _source("js", "interface.d.mts")
    texts["package.json"] = json.dumps(_PACKAGE, indent=2) + "\n"
    _write(folder, texts, kept=() if _is_our_package(folder) else ("package.json",))


def _is_our_package(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / "package.json").read_bytes())["name"] == _PACKAGE["name"])
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _write(folder: Path, texts: dict[str, str], kept: tuple[str, ...]) -> None:
    check_path(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"{folder}: can't make the folder: {error.strerror}") from None
    for name, text in texts.items():
        if name not in kept or not (folder / name).exists():
            with atomic_file(folder / name) as file:
                file.write(text.encode())


def _source(language: str, name: str) -> str:
    return files(__name__).joinpath(language).joinpath(name).read_text("utf-8")


def _joined_c(name: str) -> str:
    text = _source("c", name)
    return re.sub(r'^#include "(\w+\.c)"\n', lambda part: _joined_c(part[1]), text, flags=re.M)


def _joined_js(name: str, seen: set[str]) -> str:
    def part(found: re.Match[str]) -> str:
        if found[1] in seen:
            return ""
        seen.add(found[1])
        return re.sub("^export ", "", _joined_js(found[1], seen), flags=re.M) + "\n"

    text = re.sub(r"^/\*\* @import .*\n", "", _source("js", name), flags=re.M)
    return re.sub(r'^import \{[^}]*\} from "\./(\w+\.mjs)";\n', part, text, flags=re.M)
