"""`variform bench`."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from variform.cli import options
from variform.report.units import time_text

if TYPE_CHECKING:
    from variform.report.timeline import Timeline

_T = TypeVar("_T")
_LEAST_CALLS = 3
_MOST_PROFILES = 200
# The bytes that are read over and over to measure each.
_MEMORIES = {"cache": 1 << 18, "main memory": 1 << 28}


def bench(
    module: options.ModulePath,
    input: options.Inputs = None,
    shape: options.Shapes = None,
    profile: Annotated[bool, typer.Option("--profile", help="Also time each kernel.")] = False,
    page: Annotated[
        Path | None, typer.Option("--report", help="Write the profile as one HTML page.")
    ] = None,
    trace: Annotated[Path | None, typer.Option(help="Write one call as JSON for Perfetto.")] = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to measure for.")] = 2.0,
    device: options.DeviceName = "cpu",
    variant: options.VariantName = None,
    threads: options.Threads = None,
    entry: options.Entry = None,
    seed: options.Seed = 0,
    as_json: options.AsJson = False,
) -> None:
    """Time a module, on given or random inputs."""
    from variform.cli.inputs import read_inputs
    from variform.cli.profile import kernel_rows, measure_peaks
    from variform.report.timeline import Timeline
    from variform.runtime.devices import find_device
    from variform.runtime.model import load
    from variform.runtime.samples import USUAL_SIZES, complete_inputs

    for path in page, trace:
        options.check_output(path, module)
    model = load(module, device=device, threads=threads, variant=variant)
    function = model[entry or model.name]
    given, shapes = read_inputs(input, function.inputs), options.parse_shapes(shape)
    inputs = complete_inputs(given, function.inputs, shapes, seed, USUAL_SIZES)

    def timed() -> float:
        start = time.perf_counter()
        function.run(inputs)
        return time.perf_counter() - start

    _repeat(timed, seconds / 10)
    times = _repeat(timed, seconds)
    report: dict[str, Any] = {
        "device": model.device,
        "hardware": find_device(model.device, threads).device.description,
        "variant": model.variant,
        "shapes": {name: array.shape for name, array in inputs.items()},
        "calls": len(times),
        "median_seconds": statistics.median(times),
        "least_seconds": min(times),
    }
    if profile or page or trace:
        runs = _repeat(lambda: function.profile(inputs), seconds / 2, _MOST_PROFILES)
        if peaks := measure_peaks(model.variant, threads):
            report["peak_flops"] = peaks.flops
            report["peak_bandwidths"] = {name: peaks.bandwidth(n) for name, n in _MEMORIES.items()}
        report["kernels"] = kernel_rows(runs, peaks)
        runs.sort(key=lambda run: sum(timing.seconds for timing in run))
        timeline = Timeline.of(runs[len(runs) // 2], model.device)
        if trace:
            options.write_text(trace, timeline.trace())
        if page:
            options.write_text(page, _page(module, report, timeline))
    if as_json:
        options.print_json(report)
    else:
        _print(report, profile)


def _page(module: Path, report: dict[str, Any], timeline: "Timeline") -> str:
    from variform.format import Archive
    from variform.report.listings import kernel_listings
    from variform.report.page import render_page
    from variform.report.variants import variant_rows

    archive = Archive(module, verify_weights=False)
    listings = kernel_listings(archive, report["variant"])
    return render_page(module.name, report, variant_rows(archive), timeline, listings)


def _repeat(action: Callable[[], _T], seconds: float, most: int = 1_000_000) -> list[_T]:
    results: list[_T] = []
    end = time.perf_counter() + seconds
    while len(results) < _LEAST_CALLS or (time.perf_counter() < end and len(results) < most):
        results.append(action())
    return results


def _print(report: dict[str, Any], with_kernels: bool) -> None:
    from variform.cli.profile import print_kernels
    from variform.runtime.signature import shape_text

    shapes = "".join(f", {name} {shape_text(shape)}" for name, shape in report["shapes"].items())
    print(f"{report['variant']} on {report['device']}{shapes}")
    median, least = time_text(report["median_seconds"]), time_text(report["least_seconds"])
    print(f"median {median}, least {least}, over {report['calls']} calls")
    if "peak_flops" in report:
        print(f"this machine's peak: {report['peak_flops'] / 1e9:.0f} GFLOP/s in f32")
    if with_kernels:
        print()
        print_kernels(report["kernels"])
