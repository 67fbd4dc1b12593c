import json
import os
import re
import subprocess
import sys
from itertools import pairwise
from urllib.parse import unquote

import numpy as np
import pytest

import variform
from tests.support import vulkan
from tests.support.modules import CPU_TARGET_NAMES, sample_module
from tests.support.onnx_models import parse_model
from tests.support.oracles import find_program
from variform.cli import main
from variform.codegen.llvm.targets import CpuTarget
from variform.codegen.llvm.variant import CpuVariant
from variform.compiler import Options
from variform.compiler.targets import host_target
from variform.format import Archive
from variform.report.listings import kernel_listings
from variform.report.timeline import Timeline
from variform.tuning.listing import list_schedules

CHROMIUM_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update --window-size=1200,900 --dump-dom"""
# Added to the page: it uses the controls, and leaves what the browser then shows.
PROBE = """<script>
const boxes = (query) =>
  [...document.querySelectorAll(query)].map((e) => e.getBoundingClientRect());
const drawn = (query) => boxes(query).filter((box) => box.width > 0 && box.height > 0).length;
const facts = {
  bars: drawn("#timeline rect"), blocks: drawn("#arena rect"), dots: drawn("#roofline circle"),
  roofs: drawn(".roof"), fetched: performance.getEntriesByType("resource").length,
  chosen: document.querySelector(".chosen").innerText, width: boxes("#arena svg")[0].width,
};
zoom.value = 2;
zoom.dispatchEvent(new Event("input"));
facts.zoomed = boxes("#arena svg")[0].width;
location.hash = document.querySelector("#roofline a").getAttribute("href");
window.onhashchange();
facts.opened = document.querySelector("details[open]").innerText;
document.body.textContent = "FACTS" + encodeURIComponent(JSON.stringify(facts));
</script>"""


def small_model():
    model = parse_model(
        "g (float[n, 16] x) => (float[n, 16] y) { y = MatMul(x, w) }", w=np.eye(16, dtype="f")
    )
    model.graph.node[0].name = "<img src=x>"
    return model


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Gives the page and the trace's events."""

    def run(module, options=""):
        monkeypatch.chdir(tmp_path)
        module.save("m.vfm")
        line = f"variform bench m.vfm --seconds 0 --report r.html --trace t.json {options}"
        monkeypatch.setattr(sys, "argv", line.split())
        with pytest.raises(SystemExit, match="^0$"):
            main()
        trace = json.loads((tmp_path / "t.json").read_text())
        return (tmp_path / "r.html").read_text(), trace["traceEvents"]

    return run


def test_the_page_in_a_browser(bench, tmp_path):
    command = [
        find_program("chromium"),
        *CHROMIUM_FLAGS.split(),
        f"--user-data-dir={tmp_path}/user",
    ]
    command += ["--no-sandbox"] * (os.geteuid() == 0)
    page, events = bench(sample_module(CPU_TARGET_NAMES), "--threads 2 --shape ids=8x300")
    probed = tmp_path / "probed.html"
    probed.write_text(page.replace("</body>", f"{PROBE}</body>"))
    shown = subprocess.run([*command, probed.as_uri()], capture_output=True, text=True, timeout=300)
    assert ">FACTS" in shown.stdout, shown.stderr
    facts = json.loads(unquote(re.search(r">FACTS([^<\s]*)", shown.stdout)[1]))
    assert facts["bars"] == sum(event["ph"] == "X" for event in events) > 0
    assert facts["blocks"] >= 2 and facts["dots"] >= 3 and facts["roofs"] == 2
    assert facts["fetched"] == 0 and facts["zoomed"] == pytest.approx(4 * facts["width"])
    assert facts["chosen"].startswith(f"{host_target().name}\tchosen: the first")
    for text in ("opset 21", "linalg.generic", "transform.named_sequence", ".globl"):
        assert text in facts["opened"]


def test_names_stay_text_on_vulkan_too(bench):
    module = variform.compile(small_model(), targets="vulkan")
    page, events = bench(module, f"--device {vulkan.device_name('lavapipe')}")
    assert "&lt;img src=x&gt;" in page and "<img" not in page and "spirv.func" in page
    assert [event["ph"] for event in events] == ["M", "X"]


def test_the_timeline_has_each_threads_own_times():
    model = variform.load(sample_module(CPU_TARGET_NAMES), threads=2)
    inputs = {"ids": np.ones((32, 500), np.int64), "image": np.ones((32, 3, 9, 9), np.float32)}
    timelines = (Timeline.of(model.profile(inputs), "cpu") for _ in range(5000))
    # On a busy machine, one thread often does the whole of each command.
    timeline = next(each for each in timelines if max(map(len, each.commands)) == 2)
    assert timeline.lanes == ["thread 0", "thread 1"]
    for earlier, later in pairwise(timeline.commands):
        assert max(work.end for work in earlier) <= min(work.start for work in later)
    assert all(0 <= work.start <= work.end for work in timeline.work)
    assert any(len({work.start for work in command}) == 2 for command in timeline.commands)


def test_listings_show_what_the_module_holds(tmp_path, monkeypatch):
    script = list_schedules(small_model(), None, Options("host"))
    edited = script.replace("module attributes {", "module attributes {tests.edited, ")
    (tmp_path / "mine.mlir").write_text(edited)
    archive = Archive(
        variform.compile(small_model(), targets="host", schedule=tmp_path / "mine.mlir")
    )
    (listing,) = kernel_listings(archive, host_target().name).values()
    assert "tests.edited" in listing.texts["schedule"] and not listing.problem
    assert str(tmp_path) not in listing.texts["schedule"]

    compile_kernel = CpuVariant.compile_kernel
    plain = CpuVariant(CpuTarget("other", host_target().triple, (), 32, 16, False))
    monkeypatch.setattr(CpuVariant, "compile_kernel", lambda _, k, s: compile_kernel(plain, k))
    (listing,) = kernel_listings(archive, host_target().name).values()
    assert list(listing.texts) == ["IR"] and "makes other code" in listing.problem
