import json
import random
import zipfile

import numpy as np
import pytest

import variform
from tests.support.modules import sample_inputs, sample_module
from variform.format import MANIFEST, WEIGHTS, Archive, Module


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


def damage(data, chance):
    if chance.random() < 0.2:
        return data[: chance.randrange(len(data))]
    # Most of a file is checksummed contents, so half of the flips aim at the zip's own records.
    headers = [at for at in range(len(data)) if data.startswith(b"PK", at)]
    at = chance.choice([chance.randrange(len(data)), chance.choice(headers) + chance.randrange(70)])
    at %= len(data)
    return data[:at] + bytes([data[at] ^ 1 << chance.randrange(8)]) + data[at + 1 :]


@pytest.mark.parametrize("count", [300, pytest.param(10_000, marks=pytest.mark.slow)])
def test_a_damaged_module_is_refused_or_still_right(path, count):
    data, inputs, chance, refused = path.read_bytes(), sample_inputs(), random.Random(0), 0
    expected = variform.load(path).run(inputs)
    for _ in range(count):
        path.unlink()
        path.write_bytes(damage(data, chance))
        try:
            model = variform.load(path)
        except variform.LoadError:
            refused += 1
        else:
            np.testing.assert_equal(model.run(inputs), expected)
    assert refused > count / 2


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


@pytest.mark.parametrize("key", ["format_version", "kernel_abi_version"])
def test_a_newer_module_says_which_version_it_needs(key):
    manifest = {**Archive(sample_module()).manifest, key: 99, "compiler_version": "7.1"}
    newer = Module({**sample_module().entries, MANIFEST: [json.dumps(manifest).encode()]})
    with pytest.raises(variform.LoadError, match=r"version 99, .* Use Variform 7\.1"):
        variform.load(newer)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path):
    def full_disk():
        yield b"some"
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    with pytest.raises(variform.Error, match="can't write the file: No space left"):
        Module({"entry": full_disk()}).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_saving_over_a_loaded_module_does_not_disturb_it(path):
    model, inputs = variform.load(path), sample_inputs()
    expected = model.run(inputs)
    Module({"other": [b"contents"]}).save(path)
    np.testing.assert_equal(model.run(inputs), expected)
