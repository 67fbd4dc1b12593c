"""The benchmark commands."""

import json
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Table

import variform
from benchmarks import chart, commits, costs, host, precision, race, sizes, tuning, vulkan
from benchmarks.cases import APPLICATION_CASES, CASES, DEFAULT_CASES, QUANTIZED_CASES
from benchmarks.models import model_path

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

GROUPS = {"default": DEFAULT_CASES, "applications": APPLICATION_CASES, "quantized": QUANTIZED_CASES}
_CASE_HELP = f"Any of: {', '.join(CASES)}; or the groups {', '.join(GROUPS)}."
CaseNames = Annotated[list[str] | None, typer.Argument(help=_CASE_HELP)]
Threads = Annotated[int, typer.Option(min=1)]
Rounds = Annotated[int, typer.Option(min=1, help="How many turns each contender gets.")]
Json = Annotated[Path | None, typer.Option("--json", help="Also write the rows to this file.")]
HEADLINE = ["resnet50", "minilm-1x128"]


def select(names):
    if unknown := [name for name in names if name not in CASES | GROUPS]:
        raise typer.BadParameter(f"no case {unknown[0]!r}; there are {', '.join(CASES)}")
    return [case for name in names for case in GROUPS.get(name) or [CASES[name]]]


def compiled_models(cases, target="host"):
    """Compiles each model once, and gives the module's path with the cases that use it."""
    for model in dict.fromkeys(case.model for case in cases):
        with tempfile.TemporaryDirectory() as folder:
            module = Path(folder, f"{model}.vfm")
            variform.compile(model_path(model), targets=[target]).save(module)
            yield module, [case for case in cases if case.model == model]


def _cell(value):
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 1000 else f"{value:.3g}"
    return str(value)


def report(rows, json_path):
    if json_path:
        json_path.write_text(json.dumps(rows, indent=2) + "\n")
    columns = list(dict.fromkeys(key for row in rows for key in row))
    table = Table(*columns, box=None)
    for row in rows:
        table.add_row(*(_cell(row.get(column, "")) for column in columns))
    Console(width=200).print(table)


def _geometric_mean(rows, threads):
    rows = [row for row in rows if row["threads"] == threads]
    ratios = {key for row in rows for key in row if key.startswith("/")}
    means = {key: statistics.geometric_mean(r[key] for r in rows if key in r) for key in ratios}
    return {"case": "geometric mean", "threads": threads, **means}


@app.command("race")
def race_command(
    cases: CaseNames = None,
    threads: Annotated[list[int] | None, typer.Option(min=1, help="Repeats; 2 by default.")] = None,
    against: Annotated[str, typer.Option(help="Further peers: openvino,iree.")] = "",
    target: Annotated[str, typer.Option(help="Variform's; the peers keep their best.")] = "host",
    variant: Annotated[str | None, typer.Option(help="Force this variant of Variform's.")] = None,
    same_cpu: Annotated[
        bool, typer.Option("--same-cpu", help="Hide from ONNX Runtime what the variant lacks.")
    ] = False,
    rounds: Rounds = 7,
    json_path: Json = None,
):
    """Check outputs, then time Variform and its peers in turn. '/ peer' is our time over theirs."""
    peers, threads = [name for name in against.split(",") if name], threads or [2]
    if unknown := set(peers) - set(race.PEERS):
        raise typer.BadParameter(f"no peer {unknown.pop()!r}; there are {', '.join(race.PEERS)}")
    if same_cpu and not variant:
        raise typer.BadParameter("--same-cpu needs a --variant")
    rows = []
    for module, group in compiled_models(select(cases) if cases else DEFAULT_CASES, target):
        for count in threads:
            settings = module, count, rounds, peers, variant, same_cpu
            rows += [race.race(case, *settings) for case in group]
        print(f"Finished {module.stem}", file=sys.stderr)
    report(rows + [_geometric_mean(rows, count) for count in threads], json_path)


@app.command("precision")
def precision_command(
    name: Annotated[str, typer.Argument(help="bf16, int8 or int4.")],
    cases: CaseNames = None,
    threads: Threads = 2,
    rounds: Rounds = 7,
    json_path: Json = None,
):
    """A narrowed build against our f32 one and a peer's narrow form, each with its error."""
    chosen = select(cases or ["resnet50", "vit", "minilm-1x128"])
    rows = [race.in_fresh_process(precision.race, each, name, threads, rounds) for each in chosen]
    report(rows, json_path)


@app.command("max-error")
def max_error_command(
    bound: float,
    cases: CaseNames = None,
    budget: Annotated[float, typer.Option(min=1, help="Seconds for each tuning run.")] = 120,
    threads: Threads = 2,
    rounds: Rounds = 7,
    json_path: Json = None,
):
    """Tune precisions within an error, and race the result against f32, bf16 and int8."""
    rows = []
    for case in select(cases or ["minilm-1x128"]):
        with tempfile.TemporaryDirectory() as folder:
            precision.tune_within(case, bound, budget, threads, db := Path(folder, "tuned.db"))
            rows += race.in_fresh_process(precision.race_tuned, case, db, threads, rounds)
    report(rows, json_path)


@app.command("chart")
def chart_command(results: Path, output: Path, threads: Threads = 2):
    """Draw the ratios that `race --json` wrote as an SVG file."""
    rows = [row for row in json.loads(results.read_text()) if row["threads"] == threads]
    output.write_text(chart.draw(rows))


@app.command("vulkan")
def vulkan_command(
    cases: CaseNames = None,
    device: Annotated[str, typer.Option(help="As `variform devices` names it.")] = "vulkan",
    iree_target: Annotated[str, typer.Option(help="IREE's name for the GPU, as 'ampere'.")] = "",
    rounds: Rounds = 7,
    json_path: Json = None,
):
    """Race IREE on one Vulkan device: a 1024³ matmul, MiniLM and ResNet-50 by default."""
    names = cases or vulkan.DEFAULT_NAMES
    select([name for name in names if name != vulkan.MATMUL.name])
    rows = [race.in_fresh_process(vulkan.race, name, device, rounds, iree_target) for name in names]
    report(rows, json_path)


@app.command("sizes")
def sizes_command(
    device: Annotated[str, typer.Option(help="As `variform devices` names it.")] = "vulkan",
    rounds: Rounds = 20,
    json_path: Json = None,
):
    """What a call of MiniLM with new sizes costs the host, beside a repeated call."""
    report([sizes.measure(device, rounds)], json_path)


@app.command("gpu")
def gpu_command(
    cases: Annotated[list[str] | None, typer.Argument(help="As 'matmul' or 'minilm-f16'.")] = None,
    device: Annotated[str, typer.Option(help="As `variform devices` names it.")] = "vulkan",
    small: Annotated[
        bool | None, typer.Option("--small/--full", help="Small on a device in software.")
    ] = None,
    batch: Annotated[int, typer.Option(min=1, help="For ResNet-50 and MiniLM.")] = 8,
    rounds: Rounds = 5,
    json_path: Json = None,
):
    """Check every variant that a GPU can run against the CPU, and race PyTorch there. Offline."""
    try:
        from benchmarks.gpu.race import CASES as GPU_CASES
        from benchmarks.gpu.race import Race
    except ImportError as error:
        sys.exit(f'error: this needs {error.name}: pip install ".[bench]"')
    names = []
    for given in cases or GPU_CASES:
        if not (found := [name for name in GPU_CASES if given in (name, name.split("-")[0])]):
            raise typer.BadParameter(f"no case {given!r}; there are {', '.join(GPU_CASES)}")
        names += found
    contest = Race(device, small, batch, rounds)
    rows = [contest.run(name) for name in names]
    print()
    report(rows, json_path)
    if contest.failures:
        raise race.WrongAnswer("\n  ".join(["these variants failed:", *contest.failures]))


@app.command("compile")
def compile_command(
    cases: CaseNames = None,
    targets: Annotated[
        list[str] | None, typer.Option("--target", help="Repeats; 'default' is every target.")
    ] = None,
    json_path: Json = None,
):
    """Cold compile time and peak memory, and the file's size against the ONNX file's."""
    rows = [
        costs.compile_cost(model, [] if target == "default" else [target])
        for model in dict.fromkeys(case.model for case in select(cases or HEADLINE))
        for target in targets or ["host", "default"]
    ]
    report(rows, json_path)


@app.command()
def since(
    commit: str,
    cases: CaseNames = None,
    threads: Threads = 2,
    rounds: Rounds = 7,
    compiles: Annotated[int, typer.Option(min=1, help="Turns at compiling each model.")] = 1,
    json_path: Json = None,
):
    """CPU time of a cold compile for this machine, and a call's time, over those at a commit."""
    rows = list(commits.compare(commit, select(cases or ["default"]), threads, rounds, compiles))
    report([*rows, _geometric_mean(rows, threads)], json_path)


@app.command()
def portability(
    cases: CaseNames = None, threads: Threads = 2, rounds: Rounds = 7, json_path: Json = None
):
    """The speed of a module with every default target, against one for this machine alone."""
    rows = [costs.portability(case, threads, rounds) for case in select(cases or HEADLINE)]
    report(rows, json_path)


@app.command()
def startup(
    cases: CaseNames = None, threads: Threads = 2, rounds: Rounds = 7, json_path: Json = None
):
    """Process start to first result, from a module and from a session's cache; and peak memory."""
    rows = [
        costs.startup(case, module, threads, rounds)
        for module, group in compiled_models(select(cases or HEADLINE))
        for case in group
    ]
    report(rows, json_path)


@app.command()
def overhead(threads: Threads = 2, rounds: Rounds = 7, json_path: Json = None):
    """What the host program costs: a tiny call, a long loop of small steps, and new sizes."""
    rows = [host.tiny_call(threads, rounds), host.long_loop(threads, rounds)]
    report([*rows, host.new_sizes(threads, rounds)], json_path)


@app.command()
def oversubscription(cases: CaseNames = None, rounds: Rounds = 7, json_path: Json = None):
    """A call's time with 2, 4 and 16 threads for each core, over its time with one for each."""
    rows = [
        costs.oversubscription(case, module, factor, rounds)
        for module, group in compiled_models(select(cases or HEADLINE))
        for case in group
        for factor in (2, 4, 16)
    ]
    report(rows, json_path)


@app.command("tuning")
def tuning_command(
    cases: CaseNames = None,
    budget: Annotated[float, typer.Option(min=1, help="Seconds for each tuning run.")] = 120,
    threads: Threads = 2,
    rounds: Rounds = 7,
    json_path: Json = None,
):
    """Tune from poor defaults and from the real ones, and race all four."""
    rows = []
    for case in select(cases or ["resnet18", "minilm-1x128"]):
        runs = {start: tuning.tune_afresh(case, start, budget, threads) for start in tuning.STARTS}
        for start, times in tuning.race_tuned(case, threads, rounds).items():
            rows.append({"case": case.name, "defaults": start, **runs[start], **times})
    report(rows, json_path)


@app.command()
def fetch(cases: CaseNames = None):
    """Download or export the models, and print their paths."""
    for model in dict.fromkeys(case.model for case in (select(cases) if cases else DEFAULT_CASES)):
        print(model_path(model))


if __name__ == "__main__":
    try:
        app()
    except (variform.Error, race.WrongAnswer) as error:
        sys.exit(f"error: {error}")
