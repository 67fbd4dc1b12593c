"""The table of `variform bench --profile`."""

import re
import statistics
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from variform.cli.options import print_table
from variform.report.units import rate_text, time_text
from variform.runtime.recording import Timing

if TYPE_CHECKING:
    from variform.codegen.llvm.peak import Peaks

Row = dict[str, Any]

_NODE = re.compile(r"node '(.*?)' \((\w+), opset \d+\)")
_NAME_WIDTH = 44
_LISTED_OPS = 5


def measure_peaks(variant: str, threads: int | None) -> "Peaks | None":
    """None for a variant that isn't a CPU's, or where the compiler isn't installed."""
    try:
        from variform.codegen.llvm.peak import Peaks
        from variform.codegen.llvm.targets import CPU_TARGETS
    except ImportError:
        return None
    target = next((t for name, t in CPU_TARGETS.items() if variant.startswith(name)), None)
    return None if target is None else Peaks(target, threads)


def kernel_rows(runs: Sequence[Sequence[Timing]], peaks: "Peaks | None") -> list[Row]:
    """Each kernel's dispatches added up, slowest first. A dispatch counts with its median time."""
    all_weights = sum(timing.weight_bytes for timing in runs[0])
    rows: dict[str, Row] = {}
    for samples in zip(*runs, strict=True):
        timing = samples[0]
        row = rows.setdefault(timing.name, {"name": timing.name, "sources": []})
        row["sources"].append(timing.source)
        amounts = {
            "dispatches": 1,
            "seconds": statistics.median(sample.seconds for sample in samples),
            "bytes": timing.bytes,
            "operations": timing.operations,
        }
        if peaks is not None:
            amounts["compute_seconds"] = timing.operations / peaks.flops
            amounts["memory_seconds"] = _memory_seconds(timing, all_weights, peaks)
        row.update({key: row.get(key, 0) + amount for key, amount in amounts.items()})
    return sorted(rows.values(), key=lambda row: -row["seconds"])


def _memory_seconds(timing: Timing, all_weights: int, peaks: "Peaks") -> float:
    """Weights come from wherever all of a call's weights fit, and other data from where it does."""

    def bandwidth(size: int) -> float:
        return peaks.bandwidth(1 << min(max(size.bit_length() - 1, 16), 28))

    others = timing.bytes - timing.weight_bytes
    return timing.weight_bytes / bandwidth(all_weights) + others / bandwidth(others)


def print_kernels(rows: Sequence[Row]) -> None:
    total = sum(row["seconds"] for row in rows) or 1.0
    lines = [
        (
            row["name"],
            str(row["dispatches"]),
            time_text(row["seconds"]),
            f"{row['seconds'] / total:.1%}",
            rate_text(row["operations"], row["seconds"]),
            rate_text(row["bytes"], row["seconds"]),
            _share_of_peak(row),
            _short_source(row["sources"][0]),
        )
        for row in rows
    ]
    header = "kernel", "runs", "time", "share", "GFLOP/s", "GB/s", "of peak", "first source"
    print_table(header, lines, right=range(1, 7))


def _share_of_peak(row: Row) -> str:
    if "compute_seconds" not in row or not row["seconds"]:
        return ""
    limit = max(("compute", "memory"), key=lambda name: row[f"{name}_seconds"])
    return f"{row[f'{limit}_seconds'] / row['seconds']:.0%} {limit:7}"


def _short_source(source: str) -> str:
    """The first node's name, and the kinds of all the nodes."""
    nodes = _NODE.findall(source)
    name = nodes[0][0] if nodes else source
    if len(name) > _NAME_WIDTH:
        name = "..." + name[3 - _NAME_WIDTH :]
    kinds = list(dict.fromkeys(kind for _, kind in nodes))
    listed = kinds[:_LISTED_OPS] + ["..."] * (len(kinds) > _LISTED_OPS)
    return f"{name} ({', '.join(listed)})" if nodes else name
