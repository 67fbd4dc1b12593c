"""Showing people how far a compile has come."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Timer

from variform.compiler.pipeline import Progress, no_progress

_SLOW_SECONDS = 2.0


@contextmanager
def progress_if_slow(subject: str) -> Iterator[Progress]:
    """For a compile that its user didn't ask for, and may take for a hang."""
    notice = f"Variform is compiling {subject}. Later runs load it from the cache."
    with progress_bar(f"compiling {subject}: ", _SLOW_SECONDS, notice) as progress:
        yield progress


@contextmanager
def progress_bar(prefix: str = "", delay: float = 0, notice: str = "") -> Iterator[Progress]:
    """After `delay` seconds, shows a bar on a terminal, and elsewhere logs any `notice`."""
    if sys.stderr is None or not sys.stderr.isatty():
        log = logging.getLogger("variform").warning
        with _after(delay, lambda: log(notice) if notice else None):
            yield no_progress
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    task = bar.add_task(prefix, total=None)

    def report(phase: str, done: int, total: int) -> None:
        label = prefix + (f"{phase}: {done} of {total} kernels" if total else phase)
        bar.update(task, description=label, completed=done, total=total + 1 if total else None)

    try:
        with _after(delay, bar.start):
            yield report
    finally:
        if bar.live.is_started:
            bar.stop()


@contextmanager
def _after(delay: float, action: Callable[[], object]) -> Iterator[None]:
    timer = Timer(delay, action)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
