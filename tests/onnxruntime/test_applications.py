"""Real packages give the same answers with Variform in ONNX Runtime's place.

`applications/` has a program for each, and a list of what it needs beyond this environment.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.support.oracles import missing

APPLICATIONS = Path(__file__).parent / "applications"
TOOLS = Path(os.environ.get("VARIFORM_TOOLS", "~/.cache/variform-tools")).expanduser()
TOLERANCE = 1e-4


def answers(package, program, folder, *launcher):
    folder.mkdir()
    paths = [str(TOOLS / "applications" / package), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [sys.executable, *launcher, APPLICATIONS / program]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return dict(np.load(folder / "answers.npz"))


def compare(package, program, folder, monkeypatch):
    monkeypatch.setenv("VARIFORM_CACHE", str(folder / "cache"))
    theirs = answers(package, program, folder / "theirs")
    ours = answers(package, program, folder / "ours", "-m", "variform.onnxruntime")
    assert any((folder / "cache/modules").iterdir()), "Variform compiled nothing"
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert expected.size and ours[name].shape == expected.shape, name
        if expected.dtype.kind == "f":
            error = np.linalg.norm(ours[name] - expected) / np.linalg.norm(expected)
            print(f"{package}, {name}: relative error {error:.1e}")
            assert error < TOLERANCE, name
        else:
            assert ours[name].tolist() == expected.tolist(), name


@pytest.mark.parametrize(
    ("package", "program"), [("magika", "identify_files.py"), ("silero-vad", "detect_speech.py")]
)
def test_a_small_application(package, program, tmp_path, monkeypatch):
    if not (TOOLS / "applications" / package).exists():
        missing(f"{package} is not installed; .ci/setup.d/applications.sh does that")
    compare(package, program, tmp_path, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("package", "program"),
    [
        ("magika", "identify_files.py"),
        ("silero-vad", "detect_speech.py"),
        ("silero-vad-6.2", "detect_speech.py"),
        ("rapidocr", "read_text.py"),
        ("fastembed", "embed_sentences.py"),
        ("piper-tts", "speak.py"),
        ("optimum-onnx", "run_transformers.py"),
    ],
)
def test_every_application(package, program, tmp_path, monkeypatch):
    if not (target := TOOLS / "applications" / package).exists():
        install = ["install", "-q", "--no-deps", "--target", target]
        requirements = APPLICATIONS / f"{package}.txt"
        subprocess.run([sys.executable, "-m", "pip", *install, "-r", requirements], check=True)
    compare(package, program, tmp_path, monkeypatch)
