"""Each variant of a module, and what this machine's devices make of it."""

from collections.abc import Iterator
from typing import Any

from variform.errors import DeviceError
from variform.format import Archive
from variform.runtime.devices import family_devices
from variform.runtime.variants import needs, variants_of


def variant_rows(archive: Archive) -> list[dict[str, Any]]:
    return [row for family in archive.manifest["programs"] for row in _variants(archive, family)]


def _variants(archive: Archive, family: str) -> Iterator[dict[str, Any]]:
    try:
        found, absent = family_devices(family), f"there is no {family} device"
    except DeviceError as error:
        found, absent = [], str(error)
    served: set[str] = set()
    for variant in variants_of(archive, family):
        verdicts = {}
        for name, _, device in found:
            if lacking := variant.lacks(device):
                verdicts[name] = needs(lacking)
            else:
                verdicts[name] = "can run" if name in served else "picked"
                served.add(name)
        yield {
            "name": variant.name,
            "family": family,
            "format": variant.format,
            "size": len(archive.read(variant.code)),
            "condition": variant.terms(),
            "plain_kernels": [
                export["name"]
                for export in archive.read_json(variant.exports)["exports"]
                if export["details"].get("schedule") == "plain"
            ],
            "picked": "picked" in verdicts.values(),
            "devices": verdicts or {family: absent},
        }
