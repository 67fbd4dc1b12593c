import hashlib
import os
import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import pytest

import variform
from tests.support.onnx_models import parse_model
from variform.frontends.hub import local_model

SNAPSHOT = "cache/models--owner--name/snapshots/0a1b"


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


@pytest.fixture
def shared():
    """The files that go to the blobs which all repositories share, as large ones do."""
    return {"model.onnx", "data"}


@pytest.fixture
def requests(tmp_path, monkeypatch, shared):
    """Stands in for the Hub, and lays out its cache. A file appears only once it is asked for."""
    model = parse_model("g (float[2] x) => (float[2] y) { y = Add(x, b) }", b=np.float32([3, 4]))
    (tmp_path / "remote/onnx").mkdir(parents=True)
    path = tmp_path / "remote/onnx/model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)
    asked = []

    def download(repository, name, revision, **kind):
        asked.append((repository, name, revision, *kind.values()))
        content = (tmp_path / "remote" / name).read_bytes()
        digest = hashlib.sha256(name.encode()).hexdigest()
        blob = stored = tmp_path / "cache/models--owner--name/blobs" / digest
        if Path(name).name in shared:
            link(blob, stored := tmp_path / "cache/blobs" / digest[:2] / digest)
        stored.parent.mkdir(parents=True, exist_ok=True)
        stored.write_bytes(content)
        link(tmp_path / SNAPSHOT / name, blob)
        return str(tmp_path / SNAPSHOT / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: tmp_path / "remote")
    return asked


def result_of(model):
    return variform.load(variform.compile(model, targets="host"))([1, 1]).tolist()


@pytest.mark.parametrize("shared", [(), ["data"], ["model.onnx"], ["model.onnx", "data"]], ids=str)
def test_a_model_comes_with_its_external_data(requests, tmp_path):
    address = "hf://owner/name/onnx/model.onnx"
    assert result_of(address) == result_of(tmp_path / SNAPSHOT / "onnx/model.onnx") == [4, 5]
    assert variform.InferenceSession(address).run(None, {"x": [1, 1]})[0].tolist() == [4, 5]


@pytest.mark.parametrize("kind", [str, Path])
@pytest.mark.parametrize(
    ("place", "expected"),
    [
        ("owner/name", [None]),
        ("owner/name@v2", ["v2"]),
        ("owner/name@refs/pr/12", ["refs/pr/12"]),
        ("owner/name@refs/convert/onnx-v1.2", ["refs/convert/onnx-v1.2"]),
        ("owner/name@refs%2Fpr%2F1", ["refs/pr/1"]),
        ("models/owner/name@my%2Fbranch", ["my/branch"]),
        ("spaces/owner/name@v2", ["v2", "space"]),
    ],
)
def test_addresses_are_read_as_the_hub_reads_them(requests, kind, place, expected):
    assert result_of(kind(f"hf://{place}/onnx/model.onnx")) == [4, 5]
    assert requests == [("owner/name", f"onnx/{n}", *expected) for n in ("model.onnx", "data")]


def test_data_still_cannot_lie_elsewhere(requests, tmp_path):
    result_of("hf://owner/name/onnx/model.onnx")
    folder, blobs = tmp_path / SNAPSHOT / "onnx", tmp_path / "cache/blobs"
    (tmp_path / "cache/token").write_bytes(bytes(8))
    link(blobs / "00/onward", tmp_path / "cache/token")
    for target in tmp_path / "cache/token", blobs / "00/onward":
        link(folder / "data", target)
        with pytest.raises(variform.CompileError, match="outside the model's folder"):
            result_of(folder / "model.onnx")
    # A folder that is no repository's gets no such leave.
    (blobs / "00/other").write_bytes(bytes(8))
    link((folder := tmp_path / "cache/mine/snapshots/1") / "data", blobs / "00/other")
    (folder / "model.onnx").write_bytes((tmp_path / "remote/onnx/model.onnx").read_bytes())
    with pytest.raises(variform.CompileError, match="outside the model's folder"):
        result_of(folder / "model.onnx")


def test_a_repository_alone_is_a_checkpoint(requests, tmp_path):
    (tmp_path / "remote/model.safetensors").touch()
    assert local_model("hf://owner/name@v2") == tmp_path / "remote"


def test_mistakes_get_a_message(requests, monkeypatch, tmp_path):
    for address in "hf://owner/name", "hf://owner", "hf://o/n@refs/pr/1", "hf://o/n@/m.onnx":
        with pytest.raises(variform.CompileError, match=f"{address}: name a file"):
            variform.compile(address)
    with pytest.raises(variform.CompileError, match="hf://o/n@v2/x.onnx: can't be downloaded"):
        variform.compile("hf://o/n@v2/x.onnx")
    (tmp_path / "remote/onnx/data").unlink()
    with pytest.raises(variform.CompileError, match="its external data 'data' can't be downloaded"):
        variform.compile("hf://owner/name/onnx/model.onnx")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(variform.CompileError, match="install Variform's extra 'hub'"):
        variform.compile("hf://owner/name/onnx/model.onnx")
