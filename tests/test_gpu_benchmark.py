"""`python -m benchmarks gpu`, on a device in software."""

import json
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from tests.support.pytorch import import_package, import_torch
from tests.support.vulkan import device_name, pose_as_any_gpu

pytestmark = pytest.mark.usefixtures("validated")


@pytest.fixture
def race():
    import_torch()
    return import_package("benchmarks.gpu.race")


@pytest.fixture
def run(race, tmp_path):
    def run(*arguments):
        app, path = import_package("benchmarks.__main__").app, tmp_path / "rows.json"
        options = ["--rounds", "1", "--batch", "1", "--json", str(path)]
        result = CliRunner().invoke(app, ["gpu", *arguments, *options])
        assert path.exists(), result.exception
        return result, json.loads(path.read_text())

    return run


def test_it_checks_each_variant_and_races_pytorchs_cpu(run):
    result, (row,) = run("matmul-f16", "--device", device_name("lavapipe"))
    assert result.exit_code == 0
    assert "PyTorch runs on the CPU" in result.output and "of peak" in result.output
    assert (row["variant"], row["variants checked"]) == ("vulkan-native", 2)
    assert row["error"] < 1e-3 and row["/ pytorch"] > 0


def test_a_wrong_variant_is_named_and_not_timed(run, race, monkeypatch):
    monkeypatch.setattr(race, "relative_error", lambda *_: 0.5)
    result, (row,) = run("matmul-f16", "--device", device_name("lavapipe"))
    assert "matmul-f16, vulkan-base: error 0.5 is over" in str(result.exception)
    assert "/ pytorch" not in row


def test_it_says_which_gpu_pytorch_has(race, monkeypatch):
    gpu, names = SimpleNamespace(is_gpu=True, name="GeForce B"), []
    monkeypatch.setattr(race.torch.backends.mps, "is_available", lambda: False)
    monkeypatch.setattr(race.torch.xpu, "is_available", lambda: False)
    cuda = {"is_available": lambda: True, "device_count": names.__len__}
    for name, answer in (cuda | {"get_device_name": names.__getitem__}).items():
        monkeypatch.setattr(race.torch.cuda, name, answer)
    assert "PyTorch has no GPU here" in race.pytorch_device(gpu)[1]
    names.append("GeForce A")
    assert "Check that this is GeForce B" in race.pytorch_device(gpu)[1]
    names.append("GeForce B")
    assert race.pytorch_device(gpu) == ("cuda:1", "PyTorch runs on GeForce B.")


@pytest.mark.slow
def test_every_case_is_right_on_every_variant(run, race, monkeypatch):
    result, rows = run("--device", pose_as_any_gpu(monkeypatch)[0])
    assert result.exit_code == 0, result.exception
    assert [row["case"] for row in rows] == list(race.CASES)
    assert min(row["variants checked"] for row in rows) >= 3
