"""What a user does with a tuning database, through the command line."""

import json
import shutil
import sqlite3
import warnings
import zipfile
from importlib.resources import files

import onnx
import pytest
from typer.testing import CliRunner

import variform
from tests.support.onnx_models import parse_model
from tests.support.tuning import dense_layer, read_rows, write_schedule
from variform.cli.commands import app


def command(line):
    result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def compiled(options="", model="model.onnx"):
    command(f"compile {model} -o out.vfm --target host {options}")
    with zipfile.ZipFile("out.vfm") as module:
        code = {name: module.read(name) for name in module.namelist() if name.endswith(".bin")}
    assert any(name.startswith("variants/") for name in code)
    return code


@pytest.fixture(scope="module")
def tuned_folder(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("tuned"))
        onnx.save(dense_layer("n"), "model.onnx")
        write_schedule(folder / "own.mlir")
        output = command("tune model.onnx --schedule own.mlir --shape x=8x256 --shape x=40x256")
    assert "the tuned model runs at" in output
    return folder


@pytest.fixture(autouse=True)
def in_copy(tuned_folder, tmp_path, monkeypatch):
    shutil.copytree(tuned_folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings(action="error", category=UserWarning):
        yield


def test_printed_schedules_give_the_same_code_as_the_database(tmp_path):
    tuned = compiled("--schedule own.mlir --tuning model.db")
    assert tuned != compiled("--schedule own.mlir")
    text = command("schedule model.onnx --schedule own.mlir --tuning model.db")
    assert "selected_region = 1" in text
    (tmp_path / "printed.mlir").write_text(text)
    assert compiled("--schedule printed.mlir") == tuned

    (tmp_path / "edited.mlir").write_text(
        text.replace("selected_region = 1", "selected_region = 0")
    )
    assert compiled("--schedule edited.mlir") == compiled("--schedule own.mlir")


def test_a_rerun_prints_its_report_as_json():
    line = "tune model.onnx --schedule own.mlir --shape x=8x256 --shape x=40x256 --json"
    report = json.loads(command(line))
    (variant,) = report["variants"]
    assert report["new_trials"] == 0 and variant["is_kept"] and variant["ratio"] < 1
    assert [kernel["trials"] for kernel in variant["kernels"]] == [4]


def test_printed_and_copied_defaults_change_nothing(tmp_path):
    graph = "g (float[n, 9] x) => (float[n, 9] y, float[n, 9] z) { y = Softmax(x) z = Neg(x) }"
    onnx.save(parse_model(graph), "model.onnx")
    (tmp_path / "printed.mlir").write_text(command("schedule model.onnx"))
    shutil.copy(files("variform.codegen.schedules") / "cpu/reduction.mlir", "copy.mlir")
    assert compiled("--schedule printed.mlir") == compiled("--schedule copy.mlir") == compiled()


def test_another_model_with_the_same_kernel_gains():
    model = dense_layer("n", tail="q = Relu(p) y = Softmax(q)")
    model.graph.output.append(onnx.helper.make_tensor_value_info("q", 1, ["n", 128]))
    onnx.save(model, "other.onnx")
    text = command("schedule other.onnx --schedule own.mlir --tuning model.db")
    assert "selected_region = 1" in text


def test_stale_entries_are_reported_and_left_out():
    with pytest.warns(UserWarning, match="1 of 1 entries are stale .* schedule has changed"):
        assert compiled("--tuning model.db") == compiled()

    options = "--schedule own.mlir --tuning model.db"
    tuned = compiled(options)
    read_rows("model.db", "UPDATE verdicts SET compiler = 'older'")
    assert compiled(options) == tuned
    read_rows("model.db", "UPDATE verdicts SET code = 'other'")
    with pytest.warns(UserWarning, match="makes other code"):
        assert compiled(options) == compiled("--schedule own.mlir")

    with pytest.warns(UserWarning, match="no verdict on any of these kernels"):
        compiled(f"{options} --shape x=8x256")


def test_merging_keeps_all_trials_and_the_later_verdict():
    shutil.copy("model.db", "later.db")
    read_rows("later.db", "UPDATE trials SET device = 'another'")
    read_rows("later.db", "UPDATE verdicts SET time = time + 1, choices = '{}'")
    command("merge model.db later.db model.db --into all.db")
    assert len(read_rows("all.db", "SELECT * FROM trials")) == 8
    assert read_rows("all.db", "SELECT choices FROM verdicts") == [("{}",)]


def test_other_files_are_refused_and_left_alone(tmp_path):
    read_rows("model.db", "PRAGMA user_version = 99")
    read_rows("other.db", "CREATE TABLE notes (text)")
    for line, message in [
        ("compile model.onnx --tuning absent.db", "no such tuning database"),
        ("compile model.onnx --tuning model.db", "format 99"),
        ("tune model.onnx --db other.db", "not a tuning database"),
        ("tune model.onnx --db model.onnx", "can't use it as a tuning database"),
        ("tune model.onnx --budget soon", "--budget takes a time"),
        ("compile model.onnx --schedule absent.mlir", "can't read the schedule"),
        ("compile model.onnx --schedule model.onnx", "isn't text"),
    ]:
        with pytest.raises(variform.Error, match=message):
            command(line)
    assert not (tmp_path / "absent.db").exists()
    with pytest.raises(sqlite3.OperationalError, match="no such table"):
        read_rows("other.db", "SELECT * FROM trials")


def test_mistakes_in_a_schedule_name_their_line(tmp_path):
    text = (tmp_path / "own.mlir").read_text()
    (tmp_path / "own.mlir").write_text(text.replace("tile_and_fuse %root", "tile %kernel"))
    with pytest.raises(variform.CompileError, match=r"own.mlir:8:\d+: .* can't apply"):
        compiled("--schedule own.mlir")
    (tmp_path / "own.mlir").write_text(text.replace("contraction", "contractoin"))
    with pytest.warns(UserWarning, match=r"own.mlir:4:1: this schedule fits no kernel"):
        compiled("--schedule own.mlir")
