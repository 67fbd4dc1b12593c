"""What `variform loader c` writes, and the compilers that take it."""

import sys

import pytest

from tests.support.c_loader import WARNINGS, dtype_numbers, library, run_tool
from tests.support.modules import sample_module
from tests.support.oracles import TOOLS, find_program, missing
from variform.builder.dtypes import HALVES, NARROW
from variform.compiler.targets import host_target
from variform.loaders import C_FILES


def write_loader(folder):
    return run_tool(sys.executable, "-m", "variform", "loader", "c", folder)


def test_cmake_builds_the_example_and_it_runs(tmp_path):
    write_loader(source := tmp_path / "third party" / "variform")
    assert {path.name for path in source.iterdir()} == set(C_FILES)
    cmake = find_program("cmake")
    run_tool(cmake, "-S", source, "-B", tmp_path / "build")
    run_tool(cmake, "--build", tmp_path / "build")
    sample_module().save(tmp_path / "model.vfm")
    assert run_tool(tmp_path / "build/example", tmp_path / "model.vfm").stdout.splitlines() == [
        f"variant: {host_target().name}",
        "text: float32[1, 1, 40]",
        "map: float32[1, 20, 9, 9]",
        "half: float16[1, 3, 9, 9]",
    ]


def test_a_projects_own_cmake_file_is_kept(tmp_path):
    for name in "CMakeLists.txt", "variform.c":
        (tmp_path / name).write_text("mine")
    write_loader(tmp_path)
    assert (tmp_path / "CMakeLists.txt").read_text() == "mine"
    assert "vf_load" in (tmp_path / "variform.c").read_text()


def test_it_compiles_as_cpp_without_warnings():
    sources = library() / "variform.c", library() / "example.c"
    result = run_tool(find_program("g++"), "-x", "c++", "-fsyntax-only", *WARNINGS, *sources)
    assert not result.stderr


def test_it_adds_under_60_kb_to_a_program_and_exports_only_its_own_names(tmp_path):
    (tmp_path / "empty.c").write_text("int main(void) { return 0; }")
    sizes = []
    for more in [], [library() / "variform.c"]:
        run_tool(find_program("gcc"), "-O2", tmp_path / "empty.c", *more, "-o", tmp_path / "a")
        sizes.append((tmp_path / "a").stat().st_size)
    assert 0 < sizes[1] - sizes[0] < 60_000
    rows = run_tool(find_program("nm"), "--defined-only", "-g", tmp_path / "a").stdout.splitlines()
    names = {row.split()[2] for row in rows if " T " in row and " T _" not in row} - {"main"}
    assert "vf_run" in names and all(name.startswith("vf_") for name in names)


def test_it_has_every_type_that_a_tensor_can():
    usual = {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
    wanted = {"bool", "float32", "float64", *usual, *HALVES.names, *NARROW.names}
    assert set(dtype_numbers()) == wanted


@pytest.mark.slow
@pytest.mark.parametrize("target", ["aarch64-macos", "x86_64-macos"])
def test_it_compiles_and_links_for_macos(target, tmp_path):
    if not (zig := TOOLS / "zig/ziglang/zig").exists():
        missing(f"zig is not installed: pip install --target {TOOLS / 'zig'} ziglang")
    sources = library() / "variform.c", library() / "example.c"
    run_tool(zig, "cc", "-target", target, "-std=c99", *WARNINGS, *sources, "-o", tmp_path / "a")
    assert (tmp_path / "a").read_bytes()[:4] == b"\xcf\xfa\xed\xfe"
