"""One profiled call on a time axis."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from variform.runtime.recording import Timing


class Work(NamedTuple):
    """A thread's part in a command, in seconds from the start of the call's first command."""

    timing: Timing
    thread: int
    start: float
    end: float


class Timeline(NamedTuple):
    """Each command's work, and the name of each thread."""

    commands: Sequence[Sequence[Work]]
    lanes: Sequence[str]

    @staticmethod
    def of(timings: Sequence[Timing], device: str) -> "Timeline":
        """Where a driver has no threads to tell of, the commands follow one another in one lane."""
        spans = [span for timing in timings for span in timing.spans]
        if spans:
            origin = min(span.start for span in spans)
            commands = [
                [Work(timing, s.thread, s.start - origin, s.end - origin) for s in timing.spans]
                for timing in timings
                if timing.spans
            ]
            threads = range(max(span.thread for span in spans) + 1)
            return Timeline(commands, [f"thread {thread}" for thread in threads])
        commands, now = [], 0.0
        for timing in timings:
            commands.append([Work(timing, 0, now, now := now + timing.seconds)])
        return Timeline(commands, [device])

    @property
    def work(self) -> list[Work]:
        return [work for command in self.commands for work in command]

    @property
    def seconds(self) -> float:
        return max((work.end for work in self.work), default=0.0)

    def trace(self) -> str:
        """In Chrome's Trace Event Format, whose times are microseconds."""
        names = [
            {"ph": "M", "pid": 1, "tid": thread + 1, "name": "thread_name", "args": {"name": lane}}
            for thread, lane in enumerate(self.lanes)
        ]
        events = [
            {
                "ph": "X",
                "pid": 1,
                "tid": thread + 1,
                "name": timing.name,
                "ts": round(start * 1e6, 3),
                "dur": round((end - start) * 1e6, 3),
                "args": {
                    "source": timing.source,
                    "sizes": timing.sizes,
                    "bytes": timing.bytes,
                    "operations": timing.operations,
                },
            }
            for timing, thread, start, end in self.work
        ]
        return json.dumps({"traceEvents": [*names, *events], "displayTimeUnit": "ns"})
