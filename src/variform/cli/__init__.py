"""The `variform` command. Commands import the compiler only when they run."""

import sys
import warnings

import typer

from variform.cli import bench, compile, explain, opt, run, tune, verify
from variform.errors import Error

app = typer.Typer(
    help="Compile a model once into one file that picks the best code for each device.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(compile.compile)
app.command()(run.run)
app.command()(explain.inspect)
app.command()(explain.devices)
app.command()(verify.verify)
app.command()(bench.bench)
app.command()(tune.tune)
app.command()(tune.schedule)
app.command()(tune.merge)
app.command(context_settings=opt.SETTINGS)(opt.opt)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app(prog_name="variform")
    except Error as error:
        sys.exit(f"error: {error}")
