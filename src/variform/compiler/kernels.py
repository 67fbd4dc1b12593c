"""Compiling many kernels: from the cache where possible, and otherwise on every core."""

import pickle
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Thread
from typing import Any

from variform.compiler.cache import KernelCache
from variform.compiler.jobs import Job, Outcome, run_job
from variform.errors import CompileError
from variform.runtime.cpu.threads import thread_count

# Starting a worker costs about as much as compiling this many kernels.
_JOBS_PER_WORKER = 8
_MOST_WORKERS = 15
# A new interpreter, unlike multiprocessing's, doesn't import the caller's main script again.
_WORKER = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer);"
    "from variform.compiler.jobs import serve; serve()"
)


def compile_kernels(
    jobs: Sequence[Job], cache: KernelCache, progress: Callable[[int, int], None]
) -> dict[Job, Outcome]:
    outcomes: dict[Job, Outcome] = {}
    pending: deque[Job] = deque()
    for job in dict.fromkeys(jobs):
        if (found := cache.get(job)) is None:
            pending.append(job)
        else:
            outcomes[job] = found
    total = len(outcomes) + len(pending)

    def finish(job: Job, outcome: Outcome) -> None:
        outcomes[job] = outcome
        if not isinstance(outcome, CompileError):
            cache.put(job, outcome)
        progress(len(outcomes), total)

    def drain() -> None:
        while (job := _take(pending)) is not None:
            finish(job, run_job(job))

    count = min(thread_count(None) - 1, len(pending) // _JOBS_PER_WORKER, _MOST_WORKERS)
    workers = [worker for _ in range(count) if (worker := _start_worker(pending, finish))]
    try:
        drain()
        for worker in workers:
            if worker.is_ready:
                worker.join()
    except BaseException:
        pending.clear()
        raise
    finally:
        for worker in workers:
            worker.stop()
    drain()  # Whatever a worker gave back when it failed.
    return outcomes


def _take(pending: deque[Job]) -> Job | None:
    try:
        return pending.popleft()
    except IndexError:
        return None


class _Worker(Thread):
    """Feeds jobs to one process."""

    def __init__(self, pending: deque[Job], finish: Callable[[Job, Outcome], None]) -> None:
        super().__init__(daemon=True)
        self.is_ready = False
        self._pending = pending
        self._finish = finish
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _WORKER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def run(self) -> None:
        job = None
        try:
            self.is_ready = self._ask(sys.path)
            while (job := _take(self._pending)) is not None:
                self._finish(job, self._ask(job))
        except (OSError, EOFError, pickle.PickleError):
            # The job is then run in the compiler's own process, where a bug shows its traceback.
            if job is not None:
                self._pending.append(job)

    def _ask(self, request: object) -> Any:
        assert self._process.stdin and self._process.stdout
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        return pickle.load(self._process.stdout)

    def stop(self) -> None:
        self._process.kill()
        self.join()
        with suppress(OSError):
            self._process.communicate()


def _start_worker(pending: deque[Job], finish: Callable[[Job, Outcome], None]) -> _Worker | None:
    try:
        worker = _Worker(pending, finish)
    except OSError:
        return None
    worker.start()
    return worker
