"""Timing on a machine whose speed drifts: contenders take turns, and rounds are compared."""

import statistics
import time

# Long enough for the last contender's threads to stop spinning.
PAUSE_SECONDS = 0.25
TURN_SECONDS = 0.15
_FEWEST_CALLS = 2


def time_once(call):
    time.sleep(PAUSE_SECONDS)
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_turn(call, pause=PAUSE_SECONDS, seconds=TURN_SECONDS):
    """The median time of a call, after a pause and one call to warm up."""
    time.sleep(pause)
    call()
    times = []
    end = time.perf_counter() + seconds
    while len(times) < _FEWEST_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def interleave(contenders, rounds, measure=time_turn):
    """Each contender's measurement in each round. The order rotates from round to round."""
    names = list(contenders)
    results = {name: [] for name in names}
    for index in range(rounds):
        first = index % len(names)
        for name in names[first:] + names[:first]:
            results[name].append(measure(contenders[name]))
    return results


def median_ratio(ours, theirs):
    return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))
