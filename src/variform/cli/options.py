"""Arguments that several commands share, and how they print."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated

import typer

from variform.errors import Error, InputError
from variform.files import atomic_file

ModulePath = Annotated[Path, typer.Argument(metavar="MODULE", help="A compiled .vfm file.")]
Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input", "-i", help="NAME=FILE.npy or .pb, or a FILE.npz or .safetensors. Repeats."
    ),
]
Shapes = Annotated[
    list[str] | None, typer.Option("--shape", help="An input's sizes: NAME=1x3x224x224. Repeats.")
]
DeviceName = Annotated[str, typer.Option("--device", help="cpu, vulkan, vulkan:1 or auto.")]
VariantName = Annotated[str | None, typer.Option("--variant", help="Force this variant.")]
Threads = Annotated[int | None, typer.Option("--threads", help="By default, one for each core.")]
Entry = Annotated[
    str | None, typer.Option("--entry", help="The entry point; by default the first.")
]
Seed = Annotated[int, typer.Option("--seed", min=0, help="For the inputs that aren't given.")]
Schedules = Annotated[
    list[Path] | None,
    typer.Option("--schedule", help="A file of Transform scripts to use first. Repeats."),
]
Tuning = Annotated[Path | None, typer.Option("--tuning", help="A database from `variform tune`.")]
Precision = Annotated[
    str,
    typer.Option(
        help="bf16, int8 or int4 narrows the weights and the products. "
        "With f16, a GPU's matrix units may round a product's operands."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def parse_shapes(texts: Sequence[str] | None) -> dict[str, tuple[int, ...]]:
    shapes = {}
    for text in texts or ():
        name, _, sizes = text.rpartition("=")
        parts = sizes.split("x") if sizes else []
        if not name or not all(part.isdecimal() for part in parts):
            raise InputError(f"--shape takes NAME=SIZES, such as x=1x3x224x224, not {text!r}")
        shapes[name] = tuple(map(int, parts))
    return shapes


def check_output(output: Path | None, source: Path) -> None:
    """Refuses, before any work is done, a file that can't or mustn't be written."""
    if output is None:
        return
    if not os.path.isdir(output.parent):
        raise Error(f"{output}: the folder {output.parent} doesn't exist")
    if os.path.exists(output) and os.path.exists(source) and output.samefile(source):
        raise Error(f"{output} is the model itself; choose another name")


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode(errors="replace"))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[int] = ()
) -> None:
    """Plain columns that are never wrapped or cut, so that they can be searched."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [
            cell.rjust(widths[at]) if at in right else cell.ljust(widths[at])
            for at, cell in enumerate(line)
        ]
        print("  ".join(cells).rstrip())


def print_json(report: object) -> None:
    print(json.dumps(report, indent=2))
