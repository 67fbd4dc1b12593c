"""The list of commands. They import NumPy and the compiler only when they run."""

from typing import Annotated

import typer

from variform.cli import bench, chat, compile, explain, loader, opt, run, tune, verify
from variform.cli.examples import epilog
from variform.version import VERSION

app = typer.Typer(
    help="Compile a model once into one file that picks the best code for each device.",
    no_args_is_help=True,
    epilog=epilog(""),
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    # Plain help is the same in a pipe, and comes in half the time.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    compile.compile,
    run.run,
    chat.chat,
    explain.inspect,
    explain.devices,
    verify.verify,
    bench.bench,
    tune.tune,
    tune.schedule,
    tune.merge,
    loader.loader,
):
    app.command(epilog=epilog(command.__name__), short_help=command.__doc__)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"variform {VERSION}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


# Listed here for --help. `main` runs it without importing the others.
@app.command("opt", help=opt.SUMMARY, context_settings={"allow_extra_args": True})
def _opt(context: typer.Context) -> None:
    raise typer.Exit(opt.run_opt(context.args))
