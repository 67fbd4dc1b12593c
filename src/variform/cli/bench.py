"""`variform bench`."""

import json
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

import typer

from variform.cli import options
from variform.cli.inputs import read_inputs
from variform.runtime.model import load
from variform.runtime.recording import Timing
from variform.runtime.samples import complete_inputs
from variform.runtime.signature import shape_text

_T = TypeVar("_T")
_LEAST_CALLS = 3
_MOST_PROFILES = 200
_SOURCE_WIDTH = 70


def bench(
    module: options.ModulePath,
    input: options.Inputs = None,
    shape: options.Shapes = None,
    profile: Annotated[bool, typer.Option("--profile", help="Also time each kernel.")] = False,
    seconds: Annotated[float, typer.Option(min=0, help="How long to measure for.")] = 2.0,
    device: options.DeviceName = "cpu",
    variant: options.VariantName = None,
    threads: options.Threads = None,
    entry: options.Entry = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Time a module, on given or random inputs."""
    model = load(module, device, threads=threads, variant=variant)
    function = model[entry or model.name]
    given = read_inputs(input, function.inputs)
    inputs = complete_inputs(given, function.inputs, options.parse_shapes(shape), seed, (1, 128))

    def timed() -> float:
        start = time.perf_counter()
        function.run(inputs)
        return time.perf_counter() - start

    _repeat(timed, seconds / 10)
    times = _repeat(timed, seconds)
    report: dict[str, Any] = {
        "device": model.device,
        "variant": model.variant,
        "shapes": {name: array.shape for name, array in inputs.items()},
        "calls": len(times),
        "median_seconds": statistics.median(times),
        "least_seconds": min(times),
    }
    if profile:
        runs = _repeat(lambda: function.profile(inputs), seconds / 2, _MOST_PROFILES)
        report["kernels"] = _kernels(runs)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print(report)


def _repeat(action: Callable[[], _T], seconds: float, most: int = 1_000_000) -> list[_T]:
    results: list[_T] = []
    end = time.perf_counter() + seconds
    while len(results) < _LEAST_CALLS or (time.perf_counter() < end and len(results) < most):
        results.append(action())
    return results


def _kernels(runs: Sequence[Sequence[Timing]]) -> list[dict[str, Any]]:
    """Each kernel's dispatches added up, slowest first. A dispatch counts with its median time."""
    rows: dict[str, dict[str, Any]] = {}
    for samples in zip(*runs, strict=True):
        name, source, _, size, _ = samples[0]
        empty = {"name": name, "dispatches": 0, "seconds": 0.0, "bytes": 0, "sources": []}
        row = rows.setdefault(name, empty)
        row["dispatches"] += 1
        row["seconds"] += statistics.median(sample.seconds for sample in samples)
        row["bytes"] += size
        row["sources"].append(source)
    return sorted(rows.values(), key=lambda row: -row["seconds"])


def _print(report: dict[str, Any]) -> None:
    shapes = "".join(f", {name} {shape_text(shape)}" for name, shape in report["shapes"].items())
    print(f"{report['variant']} on {report['device']}{shapes}")
    median, least = _time_text(report["median_seconds"]), _time_text(report["least_seconds"])
    print(f"median {median}, least {least}, over {report['calls']} calls")
    if "kernels" not in report:
        return
    total = sum(row["seconds"] for row in report["kernels"]) or 1.0
    rows = [
        (
            row["name"],
            str(row["dispatches"]),
            _time_text(row["seconds"]),
            f"{row['seconds'] / total:.1%}",
            f"{row['bytes'] / row['seconds'] / 1e9:.1f}" if row["seconds"] else "",
            _shortened(row["sources"][0]),
        )
        for row in report["kernels"]
    ]
    print()
    header = "kernel", "dispatches", "time", "share", "GB/s", "first source"
    options.print_table(header, rows, right=range(1, 5))


def _time_text(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"


def _shortened(text: str) -> str:
    return text if len(text) <= _SOURCE_WIDTH else text[: _SOURCE_WIDTH - 3] + "..."
