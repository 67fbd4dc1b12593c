"""What a module keeps of each kernel, so that a report can show its schedule and assembly."""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from variform.compiler.jobs import Job, parse_script
from variform.format import encode_json
from variform.ir.printer import print_op


class Recipe(NamedTuple):
    """`script` is None for the default one. `checksum` is that of the code that they gave."""

    kernel: str
    script: str | None
    checksum: int

    @staticmethod
    def of(job: Job, code: bytes) -> "Recipe":
        # Printed again without locations, which name files on the compiling machine.
        script = parse_script(job.script)
        return Recipe(job.kernel, None if script is None else print_op(script), zlib.crc32(code))


def pack(recipes: Mapping[str, Recipe]) -> str:
    """Compressed, so that loading a module hardly notices them."""
    return base64.b64encode(zlib.compress(encode_json(recipes))).decode()


def unpack(text: str) -> dict[str, Recipe]:
    rows = json.loads(zlib.decompress(base64.b64decode(text)))
    return {name: Recipe(*row) for name, row in rows.items()}
