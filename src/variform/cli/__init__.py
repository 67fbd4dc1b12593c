"""The `variform` command."""

import gc
import signal
import sys
import warnings

from variform.errors import Error, missing_package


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
    except ModuleNotFoundError as error:
        sys.exit(f"error: {missing_package('this command', error)}")


def _run_opt() -> None:
    """IR is long-lived, so collecting often, or at exit, would only take time."""
    gc.set_threshold(1_000_000)
    # End as quietly as the other commands on Ctrl-C, or when a pipe closes.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    from variform.cli.opt import run_opt

    status = run_opt(sys.argv[2:])
    gc.freeze()
    sys.exit(status)
