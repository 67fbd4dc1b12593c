"""The `variform` command."""

import atexit
import gc
import os
import signal
import sys
import warnings

from variform.errors import Error, missing_package


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # NumPy's BLAS threads would spin for a tenth of a second each, from its import on.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Imports make many objects and no garbage, and the process's end frees everything at once.
    gc.set_threshold(5_000, 1_000)
    atexit.register(gc.freeze)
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
    """IR is long-lived, so collecting often would only take time."""
    gc.set_threshold(1_000_000)
    # End as quietly as the other commands on Ctrl-C, or when a pipe closes.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    from variform.cli.opt import run_opt

    sys.exit(run_opt(sys.argv[2:]))
