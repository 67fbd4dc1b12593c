"""`variform tune`, `schedule` and `merge`."""

import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from variform.cli import options
from variform.errors import Error

if TYPE_CHECKING:
    from rich.console import RenderableType

    from variform.tuning.precision import PrecisionReport
    from variform.tuning.tuner import Report

_UNIT_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600}
_SHOWN_KERNELS = 12
_LOG_SECONDS = 10

ModelPath = Annotated[Path, typer.Argument(help="An ONNX, .pt2 or .mlir file.")]
Targets = Annotated[
    list[str] | None,
    typer.Option(help="A target's name. Repeats, or takes a comma list. By default, host."),
]


def tune(
    model: ModelPath,
    target: Targets = None,
    budget: Annotated[str, typer.Option(help="How long to take: 90s, 5m or 1h.")] = "120s",
    db: Annotated[Path | None, typer.Option(help="By default, MODEL's name with .db.")] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(help="Sizes that matter: NAME=1x128. Name an input again for further sizes."),
    ] = None,
    static: Annotated[
        bool, typer.Option("--static", help="Fix the shapes, as `compile --shape` does.")
    ] = False,
    input: options.Inputs = None,
    schedule: options.Schedules = None,
    precision: options.Precision = "f32",
    max_error: Annotated[
        float | None,
        typer.Option(help="Choose each layer's precision, within this relative error on --input."),
    ] = None,
    page: Annotated[
        Path | None,
        typer.Option("--report", help="With --max-error, write time against error as HTML."),
    ] = None,
    threads: options.Threads = None,
    device: Annotated[str | None, typer.Option(help="Which GPU to time: vulkan:1.")] = None,
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run trials on this Dask cluster, for all targets."),
    ] = None,
    as_json: options.AsJson = False,
) -> None:
    """Find the fastest choices in a model's schedules, by measurement."""
    start, seconds, shapes = time.monotonic(), _parse_budget(budget), _shape_sets(shape or ())
    from variform.cli.inputs import read_samples
    from variform.report.precision import render_precision_page
    from variform.tuning import tuner

    db = db or Path(f"{model.stem}.db")
    if page is not None and max_error is None:
        raise Error("--report shows time against error, so it needs --max-error")
    options.check_output(page, model)
    try:
        with _showing(seconds) as show:
            report = tuner.tune(
                model,
                db=db,
                targets=target,
                budget=max(seconds - (time.monotonic() - start), seconds / 100),
                shapes=shapes,
                inputs=read_samples(input) if input else None,
                static=static,
                schedule=schedule,
                precision=precision,
                max_error=max_error,
                threads=threads,
                device=device,
                scheduler=scheduler,
                progress=show,
            )
    except KeyboardInterrupt:
        print(
            f"interrupted; the trials are in {db}, and a rerun goes on from them", file=sys.stderr
        )
        raise typer.Exit(130) from None
    if page is not None and report.precision:
        text = render_precision_page(model.name, report.variants[0].device, report.precision)
        options.write_text(page, text)
    if as_json:
        options.print_json(asdict(report))
        return
    _print(report)
    print(f"{report.new_trials} trials in {time.monotonic() - start:.0f} s; use with --tuning {db}")


def schedule(
    model: ModelPath,
    target: Targets = None,
    shape: options.Shapes = None,
    tuning: options.Tuning = None,
    schedule: options.Schedules = None,
    precision: options.Precision = "f32",
) -> None:
    """Print each kernel's Transform script, with every choice filled in."""
    from variform.compiler import Options
    from variform.tuning.applying import open_tuning
    from variform.tuning.listing import list_schedules

    with open_tuning(tuning) as stored:
        settings = Options(target or "host", schedule=schedule, tuning=stored, precision=precision)
        print(list_schedules(model, options.parse_shapes(shape), settings), end="")


def merge(
    sources: Annotated[list[Path], typer.Argument(help="Tuning databases to read.")],
    into: Annotated[Path, typer.Option(help="The database to add them to, which may be new.")],
) -> None:
    """Merge tuning databases."""
    from variform.tuning.database import Database

    for source in sources:
        with Database(source) as other, Database(into, create=True) as database:
            database.merge(other)


def _parse_budget(text: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([smh]?)", text)
    if not match or not float(match[1]):
        raise Error(f"--budget takes a time such as 90s, 5m or 1h, not {text!r}")
    return float(match[1]) * _UNIT_SECONDS[match[2]]


def _shape_sets(texts: Sequence[str]) -> list[dict[str, tuple[int, ...]]]:
    """The nth mention of an input belongs to the nth set. A single mention belongs to all."""
    mentions: dict[str, list[tuple[int, ...]]] = {}
    for text in texts:
        for name, sizes in options.parse_shapes([text]).items():
            mentions.setdefault(name, []).append(sizes)
    count = max(map(len, mentions.values()), default=0)
    for name, shapes in mentions.items():
        if len(shapes) not in (1, count):
            raise Error(f"--shape names {name} {len(shapes)} times; name it once, or {count} times")
    return [{name: s[at % len(s)] for name, s in mentions.items()} for at in range(count)]


def _speed(ratio: float) -> str:
    return f"{1 / ratio:.2f}×"


def _print_precision(report: "PrecisionReport") -> None:
    from variform.report import precision as precision_report

    rows = precision_report.build_rows(report)
    options.print_table(precision_report.BUILD_COLUMNS, rows, right=range(1, 4))
    wide = list(filter(precision_report.is_wide, report.layers))
    print(f"\n{report.held_out} of {report.samples} samples were held out.", end=" ")
    print(f"{len(wide)} of {len(report.layers)} layers stayed wide{':' if wide else '.'}")
    if wide:
        rows = map(precision_report.layer_row, wide)
        options.print_table(precision_report.LAYER_COLUMNS, rows, right=(2, 3))
    print()


def _print(report: "Report") -> None:
    if report.precision:
        _print_precision(report.precision)
    for variant in report.variants:
        rows = [
            (k.name, f"{k.share:.1%}", str(k.trials), _speed(k.ratio), k.problem)
            for k in variant.kernels
            if k.trials or k.problem
        ]
        options.print_table(("kernel", "share", "trials", "speed", ""), rows, right=range(1, 4))
        for decision in variant.structure:
            print(f"{decision.label} as {decision.way}: {_speed(decision.ratio)} the model's speed")
        outcome = (
            f"the tuned model runs at {_speed(variant.ratio)} the speed"
            if variant.is_kept
            else "nothing clearly beat the defaults, so they stay"
        )
        print(f"{variant.variant} on {variant.device}: {outcome}\n")


def _headline(report: "Report", budget: float) -> str:
    gains = ", ".join(f"{each.variant} about {_speed(each.ratio)}" for each in report.variants)
    done = f"{report.seconds:.0f} of {budget:.0f} s, {report.new_trials} trials"
    return f"{done}: {gains}" if gains else done


def _live_table(report: "Report", budget: float) -> "RenderableType":
    from rich.console import Group
    from rich.table import Table

    table = Table("variant", "kernel", "share", "trials", "speed", box=None)
    for variant in report.variants:
        for k in variant.kernels[: max(_SHOWN_KERNELS // len(report.variants), 1)]:
            table.add_row(variant.variant, k.name, f"{k.share:.1%}", str(k.trials), _speed(k.ratio))
    return Group(_headline(report, budget), table)


@contextmanager
def _showing(budget: float) -> Iterator[Callable[["Report"], None]]:
    """A live table on a terminal, and otherwise a line now and then."""
    from rich.console import Console
    from rich.live import Live

    console, shown = Console(stderr=True, markup=False, highlight=False), -float("inf")
    live = Live("compiling and profiling ...", console=console, transient=True, auto_refresh=False)

    def show(report: "Report") -> None:
        nonlocal shown
        if report.seconds - shown < (0.5 if console.is_terminal else _LOG_SECONDS):
            return
        shown = report.seconds
        if console.is_terminal:
            live.update(_live_table(report, budget), refresh=True)
        else:
            print(_headline(report, budget), file=sys.stderr)

    with live if console.is_terminal else nullcontext():
        yield show
