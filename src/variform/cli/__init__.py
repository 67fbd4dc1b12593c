"""The `variform` command."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
import warnings

from variform.errors import Error, missing_package

_CLOSED_PIPE = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    # NumPy's BLAS threads would spin for a tenth of a second each, from its import on.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Imports make many objects and no garbage, and the process's end frees everything at once.
    gc.set_threshold(5_000, 1_000)
    atexit.register(gc.freeze)
    if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ:
        # A pipe or a file would get a code page, which lacks most characters.
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        _run_command()
    except Error as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: {missing_package('this command', error)}")
    except OSError as error:
        if error.errno not in _CLOSED_PIPE or error.filename is not None:
            raise
        # What is left in the buffer would fail again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)


def _run_command() -> None:
    try:
        if sys.argv[1:2] == ["opt"]:
            _run_opt()
        else:
            from variform.cli.commands import app

            app(prog_name="variform")
    finally:
        if sys.stdout:
            sys.stdout.flush()


def _run_opt() -> None:
    """IR is long-lived, so collecting often would only take time."""
    gc.set_threshold(1_000_000)
    # End as quietly as the other commands on Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    from variform.cli.opt import run_opt

    sys.exit(run_opt(sys.argv[2:]))
