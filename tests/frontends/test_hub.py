import sys
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import pytest

import variform
from tests.support.onnx_models import parse_model


@pytest.fixture
def requests(tmp_path, monkeypatch):
    """Stands in for the Hub. A file appears only once it is asked for."""
    model = parse_model("g (float[2] x) => (float[2] y) { y = Add(x, b) }", b=np.float32([3, 4]))
    for folder in ("remote", "local"):
        (tmp_path / folder / "onnx").mkdir(parents=True)
    path = tmp_path / "remote/onnx/model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="data", size_threshold=0)
    asked = []

    def download(repository, name, revision):
        asked.append((repository, name, revision))
        (tmp_path / "local" / name).write_bytes((tmp_path / "remote" / name).read_bytes())
        return str(tmp_path / "local" / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return asked


@pytest.mark.parametrize("kind", [str, Path])
def test_a_model_comes_with_its_external_data(requests, kind):
    module = variform.compile(kind("hf://owner/name@v2/onnx/model.onnx"), targets="host")
    assert variform.load(module)([1, 1]).tolist() == [4, 5]
    assert requests == [("owner/name", f"onnx/{name}", "v2") for name in ("model.onnx", "data")]


def test_mistakes_get_a_message(requests, monkeypatch):
    with pytest.raises(variform.CompileError, match="hf://owner/name: name a file"):
        variform.compile("hf://owner/name")
    with pytest.raises(variform.CompileError, match="hf://owner/name/x.onnx: can't be downloaded"):
        variform.compile("hf://owner/name/x.onnx")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(variform.CompileError, match="install Variform's extra 'hub'"):
        variform.compile("hf://owner/name/onnx/model.onnx")
