"""Times each operator beside ONNX Runtime, at two sizes, with fixed and with symbolic ones."""

import argparse
import json
import statistics
import sys
from contextlib import closing
from fnmatch import fnmatch
from pathlib import Path

from benchmarks.operators.measuring import CASES, RETIMED_OVER, Worker
from benchmarks.operators.models import GROWTH

_FORMS = {"fixed": False, "symbolic": True}
_LIMIT = 1.2
_WORST = 10


def _title(row):
    return f"{row['case']}, {row['form']}, {row['size']}x"


def _cells(usual, large):
    if "failure" in usual or "failure" in large:
        return "".join(f"{row.get('ratio', float('nan')):8.2f}" for row in (usual, large))
    growth = "".join(f"{large[key] / usual[key]:8.1f}" for key in ("variform ms", "load ms"))
    return f"{usual['ratio']:8.2f}{large['ratio']:8.2f}{usual['variform ms']:9.3f}{growth}"


def _run(names, threads, rounds):
    print(
        "Ratios are our time over ONNX Runtime's; growth is from the usual size to the large one."
    )
    print(f"{'':41}{'ratio':>16}{'ms':>9}{'growth':>16}")
    print(f"{'':41}{'1x':>8}{f'{GROWTH}x':>8}{'1x':>9}{'call':>8}{'load':>8}")
    with closing(Worker()) as worker:
        for name in names:
            for form, symbolic in _FORMS.items():
                rows = [
                    {"case": name, "form": form, "size": size, "threads": threads}
                    | worker.measure(name, size > 1, symbolic, threads, rounds)
                    for size in (1, GROWTH)
                ]
                print(f"{name:32} {form:8}{_cells(*rows)}", flush=True)
                yield from rows


def _summarize(rows):
    if timed := sorted((row for row in rows if "ratio" in row), key=lambda row: -row["ratio"]):
        over = sum(row["ratio"] > _LIMIT for row in timed)
        print("\nThe worst:")
        for row in timed[: max(over, _WORST)]:
            print(f"{row['ratio']:8.2f}  {_title(row)}")
        mean = statistics.geometric_mean(row["ratio"] for row in timed)
        firsts = [row["first ratio"] for row in timed if "first ratio" in row]
        print(
            f"\n{len(firsts)} were over {RETIMED_OVER} at first and were timed again; "
            f"{sum(ratio > _LIMIT for ratio in firsts)} of those were over {_LIMIT} then."
        )
        print(f"{over} of {len(timed)} are over {_LIMIT}. The geometric mean is {mean:.2f}.")
    for row in rows:
        if "failure" in row:
            print(f"FAILED {_title(row)}: {row['failure']}")


def main():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.operators", description=__doc__, epilog="cases: " + ", ".join(CASES)
    )
    parser.add_argument("patterns", nargs="*", metavar="NAME_PATTERN", help="part of a case's name")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    patterns = [f"*{pattern}*" for pattern in options.patterns or [""]]
    names = [name for name in CASES if any(fnmatch(name, pattern) for pattern in patterns)]
    if not names:
        parser.error("no case has such a name")
    rows = list(_run(names, options.threads, options.rounds))
    _summarize(rows)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))
    return any("failure" in row for row in rows)


if __name__ == "__main__":
    sys.exit(main())
