"""Calling functions in other processes: to use every core, and to survive a crash or a hang."""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from io import BufferedReader
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, TypeVar, cast

from variform.compiler.collection import collecting_rarely
from variform.errors import Error

_T = TypeVar("_T")
_Item = TypeVar("_Item")

# A new interpreter, unlike multiprocessing's, doesn't import the caller's main script again.
_MAIN = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer);"
    "from variform.compiler.workers import serve; serve()"
)
_WAIT_STEP_SECONDS = 0.2
# What stands for the reply of a worker that has died, or has run out of time.
_DIED, _TIMED_OUT = object(), object()


class WorkerFailure(Error):
    """The worker died, or met an error that Variform didn't raise on purpose."""


class WorkerTimeout(WorkerFailure):
    pass


class Worker:
    """The process starts at the first call, and again after a failure."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._replies: SimpleQueue[Any] = SimpleQueue()
        self._is_closed = False
        self._calling = Lock()

    def call(self, seconds: float, function: Callable[..., _T], *arguments: Any) -> _T:
        """With 0 `seconds`, there is no time limit."""
        with self._calling:
            if self._is_closed:
                raise InterruptedError
            process = self._process or self._start()
            try:
                _send(process, (seconds, function, arguments))
                reply = wait_for(self._replies)
            except (OSError, pickle.PickleError):
                reply = _DIED
            if reply is _DIED or reply is _TIMED_OUT:
                self.restart()
                if self._is_closed:
                    raise InterruptedError
                if reply is _TIMED_OUT:
                    raise WorkerTimeout(f"it took over {seconds:.1f} s")
                raise WorkerFailure(f"the worker died: {_cause(process.returncode)}")
        if isinstance(reply, BaseException):
            raise reply
        return reply  # type: ignore[no-any-return]

    def restart(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            process.kill()
            assert process.stdin
            with suppress(OSError):
                process.stdin.close()
            process.wait()

    def close(self) -> None:
        """A call that is under way in another thread ends with `InterruptedError`."""
        self._is_closed = True
        if process := self._process:
            process.kill()
        with self._calling:
            self.restart()

    def _start(self) -> "subprocess.Popen[bytes]":
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-c", _MAIN],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            # BLAS threads would go on spinning while kernels are timed.
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            # Otherwise Ctrl-C would reach the worker, and look like a crash.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        self._replies = SimpleQueue()
        Thread(target=_receive, args=[process, self._replies], daemon=True).start()
        _send(process, sys.path)
        return process


class Pool:
    def __init__(self, count: int) -> None:
        self._workers = [Worker() for _ in range(count)]

    def map(
        self, function: Callable[[_Item], _T], items: Sequence[_Item], seconds: float = 0
    ) -> Iterator[tuple[_Item, _T | Exception]]:
        """Each item with its result or its error, as they finish. `seconds` limits each call.

        Where there is no limit to enforce, this process takes items too.
        """
        pending = deque(items)
        finished: SimpleQueue[tuple[_Item, _T | Exception]] = SimpleQueue()

        def feed(worker: Worker) -> None:
            if not seconds:
                # Import the function first, so that no item waits for a worker that is starting.
                try:
                    worker.call(0, callable, function)
                except (OSError, WorkerFailure):
                    return
            for item in _taking(pending):
                try:
                    finished.put((item, worker.call(seconds, function, item)))
                except Exception as error:
                    finished.put((item, error))

        for worker in self._workers[: len(items)]:
            Thread(target=feed, args=[worker], daemon=True).start()
        own = _taking(deque() if seconds else pending)
        for _ in items:
            item = next(own, None) if finished.empty() else None
            yield wait_for(finished) if item is None else (item, function(item))

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


def _taking(queue: deque[_Item]) -> Iterator[_Item]:
    """Takes items from a queue that other threads take from too."""
    with suppress(IndexError):
        while True:
            yield queue.popleft()


def _send(process: "subprocess.Popen[bytes]", message: object) -> None:
    assert process.stdin
    pickle.dump(message, process.stdin)
    process.stdin.flush()


def _receive(process: "subprocess.Popen[bytes]", replies: SimpleQueue[Any]) -> None:
    with cast(BufferedReader, process.stdout) as stream:
        try:
            # The only thing other than a pickle that a worker writes is its watchdog's report.
            while stream.peek(1)[:1] != b"T":
                replies.put(pickle.load(stream))
            replies.put(_TIMED_OUT)
        except Exception:
            replies.put(_DIED)


def wait_for(queue: SimpleQueue[_T]) -> _T:
    """Waits in steps, since on Windows Ctrl-C interrupts neither a read nor a wait for a lock.

    It strikes just as a step ends, where an `Event` or a `Future` would be left locked for good.
    """
    while True:
        with suppress(Empty):
            return queue.get(timeout=_WAIT_STEP_SECONDS)


def _cause(status: int) -> str:
    if status < 0:
        return signal.strsignal(-status) or f"signal {-status}"
    # Windows names a crash by a code such as 0xC0000005.
    return f"status {status}" if status < 256 else f"status 0x{status:X}"


def crash_quietly() -> None:
    """Without a core dump or a dialog."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.SetErrorMode(msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@collecting_rarely()
def serve() -> None:
    """A worker's loop. It ends when the other end of the pipe closes."""
    crash_quietly()
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Stray output must not end up among the replies.
    while True:
        seconds, function, arguments = pickle.load(sys.stdin.buffer)
        if seconds:
            # This watchdog ends even a process that spins in native code after its parent was
            # killed. Its report begins with "Timeout".
            faulthandler.dump_traceback_later(seconds, file=replies, exit=True)
        try:
            reply = function(*arguments)
        except Error as error:
            reply = error
        except Exception as error:
            reply = WorkerFailure(f"{type(error).__name__}: {error}")
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(reply, replies)
        replies.flush()
