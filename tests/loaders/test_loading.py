"""Which files the C library loads, and what it says of the others."""

import json
import zipfile

import numpy as np
import pytest

import variform
from tests.fixtures.releases import RELEASES
from tests.reliability.damage import damaged_module
from tests.support.c_loader import DEVICE_ERROR, LOAD_ERROR, Script, program, run_tool
from tests.support.host_programs import interpreted, manifest_of, with_entries
from tests.support.modules import CPU_TARGET_NAMES, sample_inputs, sample_module
from tests.support.onnx_models import parse_model
from tests.support.seeds import slow
from variform.compiler.targets import host_target
from variform.format import MANIFEST, WEIGHTS, Archive


def loading(module, folder, **options):
    module.save(folder / "model.vfm")
    (result,) = Script().load(folder / "model.vfm", **options).outcomes()
    return result


def test_other_files_get_pythons_messages(tmp_path):
    for name, content in {"empty": b"", "page": b"<html>" * 9, "cut": b"PK\3\4 and"}.items():
        (tmp_path / name).write_bytes(content)
    with zipfile.ZipFile(tmp_path / "zip", "w") as other:
        other.writestr("readme.txt", "no manifest")
    script, expected = Script(), []
    for path in [*tmp_path.iterdir(), tmp_path / "missing", tmp_path]:
        script.load(path)
        with pytest.raises(variform.LoadError) as caught:
            variform.load(path)
        expected.append((LOAD_ERROR, str(caught.value)))
    assert script.outcomes() == expected


def test_modules_that_only_python_runs_say_what_to_do(tmp_path):
    ((status, message),) = Script().load(next(RELEASES[0].glob("*.vfm"))).outcomes()
    assert status == LOAD_ERROR and "format 1, which only Python runs; compile" in message
    vulkan = variform.compile(parse_model("g (float[2] x) => (y) { y = Neg(x) }"), targets="vulkan")
    assert "has only Vulkan code" in loading(vulkan, tmp_path)[1]
    assert "run it from Python" in loading(interpreted(sample_module()), tmp_path)[1]


@pytest.mark.parametrize("key", ["format_version", "kernel_abi_version"])
def test_a_newer_module_names_its_release(key, tmp_path):
    manifest = manifest_of(sample_module()) | {key: 99, "compiler_version": "7.1"}
    newer = with_entries(sample_module(), **{MANIFEST: json.dumps(manifest, indent=2).encode()})
    assert loading(newer, tmp_path)[1].endswith("`variform loader c` of Variform 7.1")


def test_options(tmp_path):
    sample_module(CPU_TARGET_NAMES).save(path := tmp_path / "model.vfm")
    script = Script().load(path, "x86-64-v2").load(path, "z80").load(path, threads=-1)
    assert script.load(path, threads=0).outcomes(VARIFORM_THREADS="many") == [
        "x86-64-v2",
        (
            DEVICE_ERROR,
            f"{path} has no variant named 'z80' for this CPU; "
            "it has x86-64-v4, x86-64-v3, x86-64-v2",
        ),
        (DEVICE_ERROR, "threads must be a whole number from 1 to 1024"),
        (DEVICE_ERROR, "VARIFORM_THREADS must be a whole number from 1 to 1024"),
    ]


def test_only_the_weights_checksum_can_be_skipped(tmp_path):
    sample_module().save(path := tmp_path / "model.vfm")
    data = bytearray(path.read_bytes())
    data[data.index(Archive(sample_module()).read(WEIGHTS))] ^= 1
    path.write_bytes(data)
    assert Script().load(path).load(path, skips_checksum=True, threads=0).outcomes() == [
        (LOAD_ERROR, f"{path} is damaged: the checksum of 'weights.bin' is wrong"),
        host_target().name,
    ]


def test_a_module_with_the_records_of_a_file_beyond_4_gb(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP_FILECOUNT_LIMIT", 0)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    with zipfile.ZipFile(tmp_path / "model.vfm", "w") as archive:
        archive.comment = b"repacked"
        for name, pieces in sample_module().entries.items():
            archive.writestr(name, b"".join(pieces))
    monkeypatch.undo()
    inputs = sample_inputs().values()
    _, outputs = Script().load(tmp_path / "model.vfm").run(*inputs, outputs=3).outcomes()
    np.testing.assert_equal(outputs, variform.load(sample_module())(*inputs))


def test_600_damaged_files_give_no_crash_and_no_changed_answer(tmp_path):
    script, inputs = Script(), sample_inputs(1, 5).values()
    for seed in range(600):
        (path := tmp_path / f"{seed}.vfm").write_bytes(damaged_module(seed, tmp_path))
        script.load(path).run(*inputs, outputs=3).release()
    outcomes, expected = script.outcomes(), variform.load(sample_module())(*inputs)
    refused = [loaded for loaded in outcomes[::2] if not isinstance(loaded, str)]
    assert 200 < len(refused) < 600 and {status for status, _ in refused} == {LOAD_ERROR}
    for loaded, outputs in zip(outcomes[::2], outcomes[1::2], strict=True):
        if isinstance(loaded, str):
            np.testing.assert_equal(outputs, expected)


@pytest.mark.parametrize("count", [1000, *slow(100_000)])
def test_the_parsers_survive_fuzzing(count, tmp_path):
    model = parse_model("g (float[n, 3] x) => (y) { y = Add(x, one) }", one=np.ones(3, np.float32))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = 'é"😀'
    variform.compile(model, targets="host").save(tmp_path / "model.vfm")
    result = run_tool(
        program("fuzzer", "sanitized"), tmp_path / "model.vfm", str(count), str(count)
    )
    assert all(0 < int(accepted) < count for accepted in result.stdout.split())
