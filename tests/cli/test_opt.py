import re
import shlex
import subprocess
import sys
from dataclasses import dataclass

import pytest

import variform
from tests.support.mlir import opt
from variform.cli.passes import PassTable
from variform.ir.passes import Pass

TWICE = """func.func @f(%x: i32) -> i32 {
  %0 = arith.addi %x, %x : i32
  %1 = arith.addi %x, %x : i32
  %2 = arith.subi %0, %1 : i32
  return %2 : i32
}
"""


@dataclass(frozen=True)
class Break(Pass):
    name = "break"
    quietly: bool = False

    def run(self, root):
        if not self.quietly:
            raise KeyError("oops")
        root.walk()[-1].erase()


EXTENSION = variform.Extension(passes=[Break])
EXTENDED = f"--extension={__name__}:EXTENSION"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "in.mlir").write_text(TWICE)
    return tmp_path / "in.mlir"


def test_standard_input_and_output():
    command = [sys.executable, "-m", "variform", "opt", "-cse", "--mlir-print-op-generic"]
    given = b"\xef\xbb\xbf" + TWICE.replace("\n", "\r\n").encode()
    done = subprocess.run(command, input=given, capture_output=True, check=True)
    assert done.stdout.count(b'"arith.addi"') == 1


def test_passes_run_in_the_order_of_their_flags(file):
    assert "arith.constant 0" in opt("--cse", file, "--canonicalize").output
    assert "arith.subi" in opt("--canonicalize", "--cse", file).output


def test_a_nested_pipeline_reaches_only_its_ops(file):
    file.write_text(f"{TWICE}module @inner {{ {TWICE} }}")
    pipeline = (
        "builtin.module(builtin.module(func.func(cse, canonicalize)), inline{default-pipeline=})"
    )
    outer, inner = opt(file, "--pass-pipeline", pipeline).output.split("@inner")
    assert (outer.count("arith.addi"), inner.count("arith.addi")) == (2, 0)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--nothing", "unknown option or pass '--nothing'"),
        ("--cse=depth=2", "no option 'depth'"),
        ("--inline=default-pipeline=cse", "can't be 'cse'"),
        ("--pass-pipeline=cse", "wrapped in 'builtin.module"),
        ("--pass-pipeline=builtin.module(cse", "lacks a '\\)'"),
        ("--pass-pipeline=builtin.module(nothing)", "'nothing' does not refer to a registered"),
        ("--extension=os:path", "not a variform.Extension"),
        ("other.mlir", "expected one input file"),
    ],
)
def test_bad_command_lines(file, flag, message):
    with pytest.raises(variform.Error, match=message):
        opt(file, flag)


def test_an_error_shows_its_line_and_spares_the_other_parts(file):
    file.write_text(f"{TWICE}// -----\n{TWICE.replace('subi %0', 'subi %9')}")
    status, output, errors = opt(file, "--split-input-file")
    assert (status, output.count("func.func")) == (1, 1)
    assert errors.splitlines() == [
        f"{file}:11:19: error: use of undeclared SSA value name",
        "  %2 = arith.subi %9, %1 : i32",
        "                  ^",
    ]


def test_a_failure_keeps_the_old_output_file(file, tmp_path):
    target = tmp_path / "out.mlir"
    assert opt(file, "-o", target) == (0, "", "")
    written = target.read_text()
    file.write_text("oops")
    assert opt(file, "-o", target).status == 1
    assert target.read_text() == written


def test_wrong_expectations_are_reported(file):
    file.write_text("// expected-error@+1 {{another message}}\noops\n")
    status, _, errors = opt(file, "--verify-diagnostics")
    assert status == 1
    assert "unexpected error: custom op 'oops' is unknown" in errors
    assert 'expected error "another message" was not produced' in errors


def test_dumps_and_timing(file):
    errors = opt(
        file, "--cse", "--canonicalize", "--mlir-print-ir-after-all", "--mlir-timing"
    ).errors
    assert re.findall(r"IR Dump After (\w+)", errors) == ["CSE", "Canonicalize"]
    assert re.search(r"%\)  CSE \(cse\)", errors)


@pytest.mark.parametrize(
    ("flag", "cause"), [("--break", "oops"), ("--break=quietly", "invalid IR")]
)
def test_an_internal_failure_writes_a_reproducer(file, tmp_path, flag, cause):
    path = tmp_path / "crash.mlir"
    outcome = opt(file, EXTENDED, flag, f"--mlir-pass-pipeline-crash-reproducer={path}")
    (line,) = outcome.errors.splitlines()
    assert outcome[:2] == (1, "")
    assert "internal failure in Break" in line and cause in line and str(path) in line
    command = shlex.split(path.read_text().splitlines()[0].removeprefix("// RUN: variform opt "))
    assert cause in opt(*command, f"--mlir-pass-pipeline-crash-reproducer={path}").errors


def test_every_listed_pass_answers_to_its_name(file):
    table = PassTable()
    names = re.findall(r"^--(\S+)", opt("--list-passes").output, re.MULTILINE)
    assert "inline" in names
    assert [table.find(name).name for name in names] == names
