import ctypes
import os
import signal
import threading
import time
from contextlib import closing

import pytest

from variform.compiler.workers import Worker, WorkerFailure, WorkerTimeout


@pytest.fixture(scope="module")
def worker():
    with closing(Worker()) as worker:
        yield worker


def test_stray_output_and_line_endings_leave_a_reply_whole(worker):
    assert worker.call(0, os.write, 1, b"Timeout\n") == 8
    assert worker.call(60, bytes, b"\r\n\n\x1a") == b"\r\n\n\x1a"


def test_a_time_limit_ends_with_its_call(worker):
    process = worker.call(1, os.getpid)
    worker.call(0, time.sleep, 1.2)
    assert worker.call(0, os.getpid) == process


def test_a_hang_that_holds_the_interpreter_s_lock_is_ended(worker):
    with pytest.raises(WorkerTimeout, match="took over 0.1 s"):
        worker.call(0.1, sum, range(2**62))


def test_a_crash_is_named(worker):
    # On Windows, ctypes turns the fault into an exception.
    with pytest.raises(WorkerFailure, match="died: Segmentation|access violation"):
        worker.call(60, ctypes.string_at, 8, 8)
    with pytest.raises(WorkerFailure, match="died: status 1$"):
        worker.call(60, os._exit, 1)


def test_ctrl_c_interrupts_a_call(request):
    # A job in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    with closing(Worker()) as worker, pytest.raises(KeyboardInterrupt):
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        worker.call(0, time.sleep, 600)
