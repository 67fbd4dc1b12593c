"""What it takes to use a part of SPIR-V."""

from typing import NamedTuple

Version = tuple[int, int]


class Entry(NamedTuple):
    """An instruction or an enum value in Khronos's grammar.

    It needs one of `capabilities`. It needs `min_version`, or else one of `extensions`.
    """

    number: int
    min_version: Version | None = None
    capabilities: tuple[str, ...] = ()
    extensions: tuple[str, ...] = ()
    max_version: Version | None = None


def needing(*any_of: str) -> Entry:
    """For the rules that the specification has in words, not in its grammar."""
    return Entry(0, capabilities=any_of)


def version_text(version: Version) -> str:
    return f"v{version[0]}.{version[1]}"
