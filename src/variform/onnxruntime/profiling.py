"""A session's profile, as ONNX Runtime writes it: a list of events in Chrome's trace format."""

import json
import os
import re
import threading
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from variform.files import atomic_file
from variform.runtime.recording import Timing

_OPERATOR = re.compile(r"\((\w+), opset \d+\)")
_MOST_EVENTS = 1_000_000


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns = time.time_ns()
        self._origin = time.perf_counter()
        self._path = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self._events: list[dict[str, Any]] = []

    def add(self, name: str, start: float) -> None:
        """Something that the session did, from `start` until now, by `time.perf_counter`."""
        self._add("Session", name, start, time.perf_counter() - start, {})

    def add_call(self, start: float, timings: Sequence[Timing], provider: str) -> None:
        now = start
        for timing in timings:
            now = min((span.start for span in timing.spans), default=now)
            operators = "+".join(dict.fromkeys(_OPERATOR.findall(timing.source)))
            facts = {"op_name": operators or timing.name, "provider": provider}
            name = f"{timing.name}_kernel_time"
            self._add("Node", name, now, timing.seconds, facts | {"source": timing.source})
            now += timing.seconds
        self.add("model_run", start)

    def save(self) -> str:
        with atomic_file(self._path) as file:
            file.write(json.dumps(self._events).encode())
        return self._path

    def _add(self, kind: str, name: str, start: float, seconds: float, facts: Any) -> None:
        if len(self._events) < _MOST_EVENTS:
            place = {"pid": os.getpid(), "tid": threading.get_native_id()}
            times = {"ts": round((start - self._origin) * 1e6), "dur": round(seconds * 1e6)}
            self._events.append(
                {"cat": kind, "name": name, "ph": "X", "args": facts} | place | times
            )
