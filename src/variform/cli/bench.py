"""`variform bench`."""

import json
import statistics
import time
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from variform.cli import options
from variform.cli.inputs import read_inputs
from variform.cli.profile import kernel_rows, measure_peaks, print_kernels
from variform.runtime.model import load
from variform.runtime.samples import complete_inputs
from variform.runtime.signature import shape_text

_T = TypeVar("_T")
_LEAST_CALLS = 3
_MOST_PROFILES = 200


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
        if peaks := measure_peaks(model.variant, threads):
            report["peak_flops"] = peaks.flops
        report["kernels"] = kernel_rows(runs, peaks)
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


def _print(report: dict[str, Any]) -> None:
    shapes = "".join(f", {name} {shape_text(shape)}" for name, shape in report["shapes"].items())
    print(f"{report['variant']} on {report['device']}{shapes}")
    median, least = (
        options.time_text(report["median_seconds"]),
        options.time_text(report["least_seconds"]),
    )
    print(f"median {median}, least {least}, over {report['calls']} calls")
    if "peak_flops" in report:
        print(f"this machine's peak: {report['peak_flops'] / 1e9:.0f} GFLOP/s in f32")
    if "kernels" in report:
        print()
        print_kernels(report["kernels"])
