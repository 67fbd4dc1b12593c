"""Keeping the large constants of some IR in files beside its text."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from variform.errors import CompileError
from variform.files import atomic_file
from variform.ir.core import Operation
from variform.ir.printer import print_op

_FOLDER = "resources"


class SideFiles(Mapping[str, NDArray[Any]]):
    """`dense_resource<name>` in a text is the file `resources/name.bin` beside it."""

    def __init__(self, text_path: Path) -> None:
        self.folder = text_path.parent / _FOLDER

    def __getitem__(self, name: str) -> NDArray[Any]:
        # A name can't lead out of the folder.
        if not name.isidentifier():
            raise KeyError(name)
        try:
            return np.asarray(np.memmap(self.folder / f"{name}.bin", np.uint8, "r"))
        except (OSError, ValueError):
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return (path.stem for path in self.folder.glob("*.bin"))

    def __len__(self) -> int:
        return sum(1 for _ in self)


def write_ir(root: Operation, path: Path) -> None:
    """A resource's name is a digest of its bytes, so texts in one folder share their files."""
    resources: dict[str, NDArray[Any]] = {}
    text = print_op(root, locations=True, resources=resources)
    files = SideFiles(path)
    try:
        (files.folder if resources else path.parent).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CompileError(f"{error.filename}: can't make the folder: {error.strerror}") from None
    for name, array in resources.items():
        # The old file must not stay mapped, or Windows couldn't replace it.
        if name not in files or files[name].nbytes != array.nbytes:
            with atomic_file(files.folder / f"{name}.bin", durable=False) as file:
                file.write(array.view(np.uint8).data)
    with atomic_file(path, durable=False) as file:
        file.write(text.encode(errors="surrogateescape"))
