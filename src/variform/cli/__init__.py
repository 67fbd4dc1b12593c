"""The `variform` command."""

import gc
import sys
import warnings

from variform.errors import Error


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        if sys.argv[1:2] == ["opt"]:
            _run_opt()
        else:
            from variform.cli.commands import app

            app(prog_name="variform")
    except Error as error:
        sys.exit(f"error: {error}")


def _run_opt() -> None:
    """IR is long-lived, so collecting often, or at exit, would only take time."""
    gc.set_threshold(1_000_000)
    from variform.cli.opt import run_opt

    status = run_opt(sys.argv[2:])
    gc.freeze()
    sys.exit(status)
