"""`variform opt`: the command line. Pass flags keep their order, so argparse reads it."""

import argparse
import sys
from collections.abc import Sequence

from variform.cli import extensions

SUMMARY = "Read MLIR text, run passes on it and print it, as mlir-opt does."

_SWITCHES = {
    "split-input-file": "Treat the parts between `// -----` lines as separate files.",
    "verify-diagnostics": "Check diagnostics against `// expected-error {{...}}` comments.",
    "allow-unregistered-dialect": "Take ops of unknown dialects, in generic form.",
    "mlir-print-op-generic": "Print ops in generic form.",
    "mlir-print-debuginfo": "Print locations.",
    "mlir-print-local-scope": "Print affine maps in place, without aliases.",
    "mlir-print-ir-before-all": "Print the IR to standard error before each pass.",
    "mlir-print-ir-after-all": "Print the IR to standard error after each pass.",
    "mlir-timing": "Print the time of each pass to standard error.",
    "list-passes": "List the passes, each of which is a flag.",
}


def run_opt(arguments: Sequence[str]) -> int:
    """Gives the exit status."""
    # As in LLVM's tools, one dash does for two.
    words = [
        f"-{w}" if w[:1] == "-" and w[1:2].isalpha() and w[2:3].isalpha() else w for w in arguments
    ]
    options, pass_flags = _parser().parse_known_args(words)
    # Only now, so that --help is quick.
    from variform.cli.opt_driver import Driver

    driver = Driver(options, pass_flags, extensions.load_extensions(options.extension))
    status = driver.run()
    sys.stdout.flush()
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="variform opt",
        usage="%(prog)s [FILE] [--PASS[=OPTIONS] ...] [options]",
        description=SUMMARY,
        epilog="Example: variform opt file.mlir --inline --canonicalize --cse",
        allow_abbrev=False,
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="By default, standard output.")
    parser.add_argument("--pass-pipeline", metavar="TEXT", help="builtin.module(func.func(cse))")
    for name, description in _SWITCHES.items():
        parser.add_argument(f"--{name}", action="store_true", help=description)
    parser.add_argument(
        "--mlir-pass-pipeline-crash-reproducer",
        metavar="FILE",
        dest="reproducer",
        help="Where an internal failure is recorded. By default, a temporary file.",
    )
    parser.add_argument("--extension", metavar="MODULE:NAME", action="append", help=extensions.HELP)
    return parser
