"""Calling functions in another process, so that a crash or a hang costs that call alone."""

import gc
import os
import pickle
import resource
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from variform.errors import Error

_T = TypeVar("_T")

# A new interpreter, unlike multiprocessing's, doesn't import the caller's main script again.
_MAIN = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer);"
    "from variform.tuning.workers import serve; serve()"
)


class WorkerFailure(Error):
    """The worker died, or met an error that Variform didn't raise on purpose."""


class WorkerTimeout(WorkerFailure):
    pass


class Worker:
    """The process starts at the first call, and again after a failure."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._is_closed = False

    def call(self, seconds: float, function: Callable[..., _T], *arguments: Any) -> _T:
        if self._is_closed:
            raise InterruptedError
        process = self._process or self._start()
        assert process.stdout
        try:
            _send(process, (seconds, function, arguments))
            reply = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.PickleError):
            self.restart()
            if self._is_closed:
                raise InterruptedError from None
            if process.returncode == -signal.SIGALRM:
                raise WorkerTimeout(f"it took over {seconds:.1f} s") from None
            raise WorkerFailure(f"the worker died: {_cause(process.returncode)}") from None
        if isinstance(reply, BaseException):
            raise reply
        return reply  # type: ignore[no-any-return]

    def restart(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            with suppress(OSError):
                process.communicate()
            process.wait()

    def close(self) -> None:
        """A call that is under way in another thread ends with `InterruptedError`."""
        self._is_closed = True
        if process := self._process:
            process.kill()
            process.wait()

    def _start(self) -> "subprocess.Popen[bytes]":
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _MAIN],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # BLAS threads would go on spinning while kernels are timed.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            # Otherwise Ctrl-C would look like a candidate's crash.
            start_new_session=True,
        )
        _send(self._process, sys.path)
        return self._process


def _send(process: "subprocess.Popen[bytes]", message: object) -> None:
    assert process.stdin
    pickle.dump(message, process.stdin)
    process.stdin.flush()


def _cause(status: int) -> str:
    return signal.strsignal(-status) or f"signal {-status}" if status < 0 else f"status {status}"


def serve() -> None:
    """A worker's loop. It ends when the tuner's end of the pipe closes."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Stray output must not end up among the replies.
    # IR is full of cycles and short-lived, and the usual pace of collection is a waste on it.
    gc.set_threshold(200_000)
    while True:
        seconds, function, arguments = pickle.load(sys.stdin.buffer)
        # The alarm kills even a process that spins in native code after its tuner was killed.
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            reply = function(*arguments)
        except Error as error:
            reply = error
        except Exception as error:
            reply = WorkerFailure(f"{type(error).__name__}: {error}")
        signal.setitimer(signal.ITIMER_REAL, 0)
        pickle.dump(reply, replies)
        replies.flush()
