"""`variform opt`: reading, running passes, printing, and reporting what went wrong."""

import argparse
import os
import shlex
import sys
import tempfile
import time
import traceback
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from variform.cli.passes import PassTable
from variform.errors import Error
from variform.files import atomic_file
from variform.frontends.extension import Extension, context_with
from variform.frontends.mlir.side_files import SideFiles
from variform.ir.core import Operation
from variform.ir.diagnostics import Diagnostic, IRError, handling_diagnostics
from variform.ir.locations import UNKNOWN
from variform.ir.parser import parse_module
from variform.ir.passes import Pass, PassManager
from variform.ir.pipelines import make_pass, parse_pipeline
from variform.ir.printer import print_op
from variform.ir.source import ExpectedDiagnostics, Source
from variform.ir.verifier import verify

_SPLIT_MARKER = "// -----"


class Driver:
    """`words` are the arguments that aren't options: the input's name, and the pass flags."""

    def __init__(
        self, options: argparse.Namespace, words: Sequence[str], extensions: Sequence[Extension]
    ) -> None:
        self.options = options
        self.context = context_with(extensions, options.allow_unregistered_dialect)
        self.table = PassTable(extensions)
        self.flags = [word for word in words if word.startswith("--")]
        self.inputs = [word for word in words if not word.startswith("--")]
        self.passes = self._passes()
        self.seconds: dict[str, float] = defaultdict(float)
        self.stage = ""
        self.failed = False

    def _passes(self) -> Sequence[Pass]:
        passes = []
        for flag in self.flags:
            name, _, options = flag[2:].partition("=")
            if (kind := self.table.find(name)) is None:
                raise Error(f"unknown option or pass '--{name}'; see --help and --list-passes")
            passes.append(make_pass(kind, options, self.context))
        if self.options.pass_pipeline is None:
            return passes
        if passes:
            raise Error("--pass-pipeline can't be used with the flags of single passes")
        return parse_pipeline(self.options.pass_pipeline, self.table.find, self.context)

    def run(self) -> int:
        if self.options.list_passes:
            print(self.table.describe())
            return 0
        if len(self.inputs) > 1:
            raise Error(f"expected one input file, but got {', '.join(self.inputs)}")
        if self.inputs in ([], ["-"]):
            source = Source.of_bytes("<stdin>", sys.stdin.buffer.read())
        else:
            source = Source.read(Path(self.inputs[0]))
        parts = source.split(_SPLIT_MARKER) if self.options.split_input_file else [source]
        text = f"{_SPLIT_MARKER}\n".join(map(self._process, parts))
        if self.options.output in (None, "-"):
            sys.stdout.buffer.write(_encoded(text))
        elif not self.failed:
            with atomic_file(self.options.output) as file:
                file.write(_encoded(text))
        if self.options.mlir_timing:
            self._print_times()
        return int(self.failed)

    def _process(self, source: Source) -> str:
        def show(diagnostic: Diagnostic) -> None:
            self.failed |= diagnostic.severity == "error"
            print(source.render(diagnostic), file=sys.stderr)

        expected = ExpectedDiagnostics(source) if self.options.verify_diagnostics else None
        handler, text = expected.see if expected else show, ""
        try:
            with handling_diagnostics(handler):
                text = self._transform(source)
        except IRError as error:
            handler(error.diagnostic)
        except Error as error:
            handler(Diagnostic("error", UNKNOWN, str(error)))
        except Exception as error:
            summary = f"{type(error).__name__}: {error}".partition("\n")[0][:300]
            path = self._write_reproducer(source)
            message = f"internal failure in {self.stage} ({summary}); reproducer written to {path}"
            show(Diagnostic("error", UNKNOWN, message))
        for mismatch in expected.mismatches() if expected else ():
            show(mismatch)
        return text

    def _transform(self, source: Source) -> str:
        with self._timed("parser"):
            module = parse_module(
                source.text,
                self.context,
                source.name,
                resources=SideFiles(Path(source.name)),
                first_line=source.first_line,
            )
        PassManager(self.passes, instruments=[self._watch]).run(module)
        with self._timed("printer"):
            return self._text(module, embed_resources=True)

    def _text(self, op: Operation, embed_resources: bool = False) -> str:
        return print_op(
            op,
            generic=self.options.mlir_print_op_generic,
            locations=self.options.mlir_print_debuginfo,
            aliases=not self.options.mlir_print_local_scope,
            embed_resources=embed_resources,
        )

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        self.stage, start = stage, time.perf_counter()
        try:
            yield
        finally:
            self.seconds[stage] += time.perf_counter() - start

    @contextmanager
    def _watch(self, step: Pass, op: Operation) -> Iterator[None]:
        title = f"{type(step).__name__} ({step.name})"
        if self.options.mlir_print_ir_before_all:
            print(
                f"// -----// IR Dump Before {title} //----- //\n{self._text(op)}", file=sys.stderr
            )
        with self._timed(title):
            yield
        with self._timed("verifier"):
            try:
                verify(op)
            except IRError as error:
                self.stage = title
                raise AssertionError(f"it left invalid IR: {error}") from error
        if self.options.mlir_print_ir_after_all:
            print(f"// -----// IR Dump After {title} //----- //\n{self._text(op)}", file=sys.stderr)

    def _print_times(self) -> None:
        total = sum(self.seconds.values())
        lines = ["Execution time report", f"  Total Execution Time: {total:.4f} seconds"]
        for stage, seconds in self.seconds.items():
            lines.append(f"  {seconds:9.4f} ({seconds / total:6.1%})  {stage}")
        print("\n".join(lines), file=sys.stderr)

    def _write_reproducer(self, source: Source) -> str:
        """The input, with the command that fails on it and the traceback as comments."""
        path, options = self.options.reproducer, self.options
        if path is None:
            descriptor, path = tempfile.mkstemp(".mlir", "variform-reproducer-")
            os.close(descriptor)
        command = ["variform", "opt", path, *self.flags]
        command += [f"--extension={name}" for name in options.extension or ()]
        command += [f"--pass-pipeline={options.pass_pipeline}"] * bool(options.pass_pipeline)
        command += ["--allow-unregistered-dialect"] * options.allow_unregistered_dialect
        comments = f"RUN: {shlex.join(command)}\n{traceback.format_exc()}".splitlines()
        with atomic_file(path) as file:
            file.write(_encoded("".join(f"// {line}\n" for line in comments) + source.text))
        return str(path)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
