"""The list of commands. They import the compiler only when they run."""

import typer

from variform.cli import bench, compile, explain, opt, run, tune, verify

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


# Listed here for --help. `main` runs it without importing the others.
@app.command("opt", help=opt.SUMMARY, context_settings={"allow_extra_args": True})
def _opt(context: typer.Context) -> None:
    raise typer.Exit(opt.run_opt(context.args))
