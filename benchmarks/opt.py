"""Times `variform opt` on long programs: python -m benchmarks.opt [--xdsl PATH] [PROGRAM ...]"""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from tests.support import long_programs

_SIMPLIFY = ["--inline", "--canonicalize", "--cse"]
_CASES = {
    "read-and-print": (long_programs.arithmetic, []),
    "arithmetic": (long_programs.arithmetic, _SIMPLIFY),
    "foldable": (long_programs.foldable, _SIMPLIFY),
    "call-chain": (long_programs.call_chain, _SIMPLIFY),
    "branching-calls": (long_programs.branching_calls, _SIMPLIFY),
}


def measure(command, repeats):
    """The least seconds that a whole process takes, and its peak memory in MB."""
    runs = []
    for _ in range(repeats):
        start = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
        if status:
            sys.exit(f"{command[0]} failed")
        runs.append((time.perf_counter() - start, usage.ru_maxrss / 1024))
    return min(runs)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=", ".join(_CASES))
    parser.add_argument("--xdsl", help="The xdsl-opt to race on read-and-print.")
    options = parser.parse_args()
    variform = [str(Path(sys.executable).with_name("variform")), "opt"]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "input.mlir"
        files = [str(source), "-o", f"{folder}/output.mlir"]
        for name in options.programs or _CASES:
            program, flags = _CASES[name]
            for count, repeats in (20_000, 3), (200_000, 1):
                source.write_text(program(count))
                commands = {"variform": [*variform, *files, *flags]}
                if options.xdsl and not flags and count == 20_000:
                    commands["xdsl"] = [options.xdsl, *files]
                for tool, command in commands.items():
                    seconds, megabytes = measure(command, repeats)
                    print(f"{name:16} {count:7} ops  {tool:9}{seconds:6.2f} s {megabytes:5.0f} MB")


if __name__ == "__main__":
    main()
