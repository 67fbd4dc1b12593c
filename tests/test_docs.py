"""The manual's commands and code run, its links lead somewhere, and the reference is current.

A page's `sh` and `python` blocks run in order, in a folder of stand-ins. A block that follows the
words "as `NAME`:" is saved under that name instead. One that follows "From `NAME`:" must be in that
file, apart from spacing, locations and what "…" stands for.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import variform
from benchmarks.language import speech
from tests.support import checkpoints, decoders
from tests.support.onnx_models import parse_model
from tests.support.oracles import find_program
from tests.support.pytorch import import_torch
from tests.support.vulkan import device_name
from tools import generate_reference
from variform.frontends.onnx import OperatorTable

DOCS = generate_reference.DOCS
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.rglob("*.md"))]
BLOCK = re.compile(r"(?:as `(\S+)`:\n\n)?^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
EXCERPT = re.compile(r"From\s`(\S+)`:\n\n```\w*\n(.*?)^```", re.DOTALL | re.MULTILINE)
LOCATION = re.compile(r' loc\((unknown|"[^"]*"|fused\[[^]]*\])\)')

# The only lines that aren't run, by how they start.
NOT_RUN = {
    "make ": "CI is itself a run of make",
    ".ci/run": "this is CI",
    "pip install": "it needs the network; the slow tests of packaging install the wheel",
    "python -m pip wheel": "likewise",
    "python -m benchmarks": "it downloads real models, and takes minutes",
    "python -m tools.compare_kernels": "it needs the history, and takes a minute",
    "CMAKE_ARGS=": "it builds a peer of the benchmarks",
    "ct2-transformers-converter": "it is a peer's tool",
    "dask ": "it never ends; the tests of the fleet start a cluster",
    "variform tune model.onnx --scheduler": "it needs that cluster",
}
SHORTER = {"--budget 120s": "--budget 1s", "budget=120": "budget=1"}

# Unless the test is slow, a tiny model stands in for this one.
LANGUAGE_MODEL = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"


def blocks(page):
    """Each block's file name, language and text."""
    return [row for row in BLOCK.findall(page.read_text()) if row[0] or row[1] in ("sh", "python")]


@pytest.fixture
def names(tmp_path, monkeypatch):
    """Writes the files that the manual takes for granted, and gives such variables."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("EDITOR", "true")
    x = np.ones((1, 3, 224, 224), np.float32)
    model = parse_model("g (float[n, 3, 224, 224] x) => (float[n, 3, 224, 224] y) { y = Relu(x) }")
    Path("app.py").write_text("import onnxruntime; onnxruntime.InferenceSession('model.onnx')")
    np.save("cat.npy", x)
    onnx.save(model, "model.onnx")
    onnx.save(decoders.history(), "decoder.onnx")
    for name in "in.mlir", "model.mlir":
        Path(name).write_text("func.func @f(%x: tensor<4xf32>) { return }")
    return {
        "variform": variform,
        "model": model,
        "x": x,
        "inputs": [x],
        "OPERATORS": OperatorTable(),
    }


def run_shell(script):
    printed = ""
    if "--device vulkan" in script:
        script = script.replace("--device vulkan", f"--device {device_name('lavapipe')}")
    for line in script.replace("\\\n", "").splitlines():
        if not line.startswith(tuple(NOT_RUN)):
            done = subprocess.run(["bash", "-c", line], capture_output=True, text=True)
            assert done.returncode == 0, f"{line}\n{done.stderr}"
            printed += done.stdout
    return printed


@pytest.mark.slow
def test_the_real_language_model_answers(names):
    (_, _, commands), *_ = blocks(DOCS / "guide/language-models.md")
    assert "Paris" in run_shell(commands.replace("--max-tokens", "--seed 0 --max-tokens"))


@pytest.mark.slow
def test_whisper_transcribes_more_than_one_window(names, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(DOCS.parent), prepend=os.pathsep)
    find_program("espeak-ng")
    speech.speak(speech.SPOKEN, "speech.wav")
    heard = "".join(run_shell(text) for _, _, text in blocks(DOCS / "guide/speech.md"))
    assert speech.word_error_rate(heard, speech.SPOKEN) < 0.15


@pytest.mark.parametrize(
    "page", [n for n in PAGES if blocks(n) and n.name != "speech.md"], ids=lambda page: page.name
)
def test_what_a_page_shows_runs(page, names):
    for file, language, text in blocks(page):
        if LANGUAGE_MODEL in text:
            text = text.replace(LANGUAGE_MODEL, str(checkpoints.checkpoint("llama")[0]))
        for long, short in SHORTER.items():
            text = text.replace(long, short)
        if "import torch" in text:
            import_torch()
        if file:
            Path(file).write_text(text)
        elif language == "sh":
            run_shell(text)
        else:
            exec(compile(text, page.name, "exec"), names)
    for file, excerpt in EXCERPT.findall(page.read_text()):
        rest = " ".join(LOCATION.sub("", Path(file).read_text()).split())
        for piece in filter(None, (" ".join(each.split()) for each in excerpt.split("…"))):
            _, found, rest = rest.partition(piece)
            assert found, f"{file} lacks {piece}"


def test_every_exception_is_needed():
    text = "\n" + "".join(text for page in PAGES for _, _, text in blocks(page))
    assert [start for start in NOT_RUN if f"\n{start}" not in text] == []
    assert [long for long in SHORTER if long not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub("`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall("^#+ (.*)", target.read_text().lower() if anchor else "", re.M)
        anchors = [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors, f"{file}#{anchor}"


@pytest.mark.parametrize("name", generate_reference.PAGES)
def test_the_reference_is_current(name):
    is_current = (DOCS / name).read_text() == generate_reference.PAGES[name]()
    assert is_current, "run tools/generate_reference.py"
