import copy
import json
import os
import pickle
import re
import signal
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import variform
from tests.support.modules import run_bare_python, sample_inputs, sample_module
from variform.format import MANIFEST, WEIGHTS, Archive, Module
from variform.runtime.cpu import abi


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "módel 模型.vfm"
    sample_module().save(path)
    return path


def test_it_is_a_plain_zip_whose_weights_start_on_a_page(path):
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None
        assert {info.compress_type for info in archive.infolist()} == {zipfile.ZIP_STORED}
        weights = archive.read(WEIGHTS)
    assert path.read_bytes().index(weights) % 4096 == 0


def test_not_verifying_skips_the_weights_alone(path):
    data = path.read_bytes()
    for name in (WEIGHTS, Archive(path).manifest["variants"][0]["code"]):
        at = data.index(Archive(sample_module()).read(name))
        path.unlink()
        path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        with pytest.raises(variform.LoadError, match=f"the checksum of '{name}' is wrong"):
            variform.load(path, verify=name == WEIGHTS)
        if name == WEIGHTS:
            assert variform.load(path, verify=False).inputs


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"", "is empty"), (b"<html>" * 9, "is not a Variform module")],
)
def test_other_files(tmp_path, content, message):
    if content is not None:
        (tmp_path / "x").write_bytes(content)
    with pytest.raises(variform.LoadError, match=message):
        variform.load(tmp_path / "x")


def test_a_file_s_contents_in_place_of_its_path(path):
    with pytest.raises(variform.LoadError, match="a path or a Module, not bytes"):
        variform.load(path.read_bytes())


@pytest.mark.parametrize("key", ["format_version", "kernel_abi_version"])
def test_a_newer_module_says_which_version_it_needs(key):
    manifest = {**Archive(sample_module()).manifest, key: 99, "compiler_version": "7.1"}
    newer = Module({**sample_module().entries, MANIFEST: [json.dumps(manifest).encode()]})
    with pytest.raises(variform.LoadError, match=r"version 99, .* Use Variform 7\.1"):
        variform.load(newer)


@pytest.mark.parametrize("protocol", [2, 5, "deep copy"])
def test_the_result_of_compile_pickles_and_copies(path, tmp_path, protocol):
    if protocol == "deep copy":
        twin = copy.deepcopy(sample_module())
    else:
        twin = pickle.loads(pickle.dumps(sample_module(), protocol))
    twin.save(tmp_path / "twin.vfm")
    assert (tmp_path / "twin.vfm").read_bytes() == path.read_bytes()


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path):
    def full_disk():
        yield b"some"
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    with pytest.raises(variform.Error, match="can't write the file: No space left"):
        Module({"entry": full_disk()}).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no limit on a file's size")
@pytest.mark.parametrize(
    ("action", "message"), [("SIG_DFL", ""), ("SIG_IGN", "can't write the file: File too large")]
)
def test_a_save_that_the_system_stops_half_way_leaves_the_old_file(path, action, message):
    script = f"""
import resource, signal, sys, variform
signal.signal(signal.SIGXFSZ, signal.{action})
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
variform.Module({{"entry": [bytes(2 << 20)]}}).save(sys.argv[1])
"""
    before = path.read_bytes()
    result = run_bare_python(script, path.parent, path)
    assert result.returncode == (1 if message else -signal.SIGXFSZ) and message in result.stderr
    assert path.read_bytes() == before


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no pipes among its files")
def test_a_pipe_is_written_to_and_not_replaced(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    with ThreadPoolExecutor(1) as reader:
        received = reader.submit(pipe.read_bytes)
        sample_module().save(pipe)
    assert received.result() == path.read_bytes() and pipe.is_fifo()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows refuses to replace it")
def test_saving_over_a_loaded_module_does_not_disturb_it(path):
    model, inputs = variform.load(path), sample_inputs()
    expected = model.run(inputs)
    Module({"other": [b"contents"]}).save(path)
    np.testing.assert_equal(model.run(inputs), expected)


def test_the_specification_lists_each_records_words_in_order():
    page = (Path(__file__).parents[1] / "docs/internals/format.md").read_text("utf-8")
    tables = re.findall(r"^\| word \|.*\n.*\n((?:\|.*\n)+)", page, re.MULTILINE)
    services, context, request = (re.findall(r"^\| `(\w+)`", rows, re.MULTILINE) for rows in tables)
    assert (services, request) == (list(abi.SERVICES), list(abi.REQUEST))
    assert context == list(abi.CONTEXT)[: abi.CONTEXT["reason"] + 1]
