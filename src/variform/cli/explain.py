"""`variform inspect` and `variform devices`."""

import textwrap
from collections.abc import Iterator
from typing import Any

from variform.cli.options import AsJson, ModulePath, print_json, print_table
from variform.errors import DeviceError
from variform.report.units import byte_text


def inspect(module: ModulePath, as_json: AsJson = False) -> None:
    """Show a module's signature and variants, which one this machine picks, and why."""
    from variform.format import WEIGHTS, Archive
    from variform.report.variants import variant_rows
    from variform.runtime.signature import shape_text

    archive = Archive(module)
    report = {
        "size": archive.size,
        "weights_size": len(archive.read(WEIGHTS)),
        "format_version": archive.manifest["format_version"],
        "compiler_version": archive.manifest["compiler_version"],
        "entry_points": archive.manifest["entry_points"],
        "variants": variant_rows(archive),
    }
    if as_json:
        print_json(report)
        return
    sizes = f"{byte_text(archive.size)}, of which {byte_text(report['weights_size'])} is weights"
    print(f"{module}: {sizes}; compiled by Variform {report['compiler_version']}")
    for entry in report["entry_points"]:
        print(f"\n{entry['name']}")
        for kind in ("input", "output"):
            for tensor in entry[f"{kind}s"]:
                print(
                    f"  {kind:6}  {tensor['name']}: {tensor['dtype']}{shape_text(tensor['shape'])}"
                )
        for name, output in entry.get("fed_back", {}).items():
            is_cache = {"name": name, "kind": "storage"}.items()
            in_place = any(is_cache <= port.items() for port in entry["state"])
            print(f"  state   {name}, from {output}{', appended in place' * in_place}")
    print()
    rows = [
        ("*" * row["picked"], row["name"], byte_text(row["size"]), _verdicts(row), _condition(row))
        for row in report["variants"]
    ]
    print_table(("", "variant", "code", "on this machine", "condition"), rows, right=[2])
    plain = dict.fromkeys(name for row in report["variants"] for name in row["plain_kernels"])
    if plain:
        print(f"\nNo fast CPU schedule takes these kernels, so they are scalar: {', '.join(plain)}")


def _verdicts(row: dict[str, Any]) -> str:
    verdicts = row["devices"]
    return "; ".join(f"{name}: " * (len(verdicts) > 1) + text for name, text in verdicts.items())


def _condition(row: dict[str, Any]) -> str:
    return ", ".join(row["condition"]) or "none"


def devices(as_json: AsJson = False) -> None:
    """List this machine's devices, and what a variant's condition can ask of each."""
    from variform.runtime.devices import DRIVERS, family_devices

    rows: list[dict[str, Any]] = []
    absent = {}
    for family in DRIVERS:
        try:
            found = family_devices(family)
        except DeviceError as error:
            absent[family] = str(error)
            continue
        for name, _, device in found:
            queries: dict[str, dict[str, int]] = {}
            for (category, key), answer in device.properties.items():
                queries.setdefault(category, {})[key] = answer
            rows.append({"name": name, "description": device.description, "queries": queries})
    if as_json:
        print_json({"devices": rows, "unavailable": absent})
        return
    for row in rows:
        print(f"{row['name']}: {row['description']}")
        for category, answers in row["queries"].items():
            print(f"  {category}")
            for label, keys in _grouped(answers):
                print(
                    textwrap.fill(
                        keys, 100, initial_indent=f"    {label}", subsequent_indent=" " * 9
                    )
                )
    for family, reason in absent.items():
        print(f"{family}: {reason}")


def _grouped(answers: dict[str, int]) -> Iterator[tuple[str, str]]:
    for label, wanted in (("yes: ", True), ("no:  ", False)):
        if keys := [key for key, answer in answers.items() if answer is wanted]:
            yield label, ", ".join(keys)
    for key, answer in answers.items():
        if not isinstance(answer, bool):
            yield "", f"{key} = {answer}"
