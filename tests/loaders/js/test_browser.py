"""The JavaScript loader and the demo, in headless Chromium."""

import json
import os
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import variform
from benchmarks.web import engines
from tests.support import web
from tests.support.host_programs import outcome
from tests.support.modules import sample_inputs, sample_module
from tests.support.onnx_models import assert_same_outputs, parse_model
from variform.loaders import write_js_loader

DEMO = runpy.run_path(web.ROOT / "examples" / "web_search" / "serve.py")
POLICY = {"Content-Security-Policy": "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'"}
STRICT = engines.ISOLATION | POLICY
PAGE = '<!doctype html><link rel="icon" href="data:,"><script type="module" src="{}"></script>'
BOTH = "host,web"


@pytest.fixture(scope="module")
def browser():
    with web.chromium() as opened:
        yield opened


@pytest.fixture
def site(tmp_path):
    sample_module(BOTH).save(tmp_path / "model.vfm")
    return engines.prepare_folder(tmp_path)


@pytest.mark.parametrize(
    ("headers", "threads"), [(STRICT, 2), (POLICY, 1)], ids=["isolated", "not"]
)
def test_a_page_under_a_strict_policy_takes_the_threads_that_it_may(
    browser, site, headers, threads
):
    inputs = sample_inputs(8, 300)
    expected = variform.load(sample_module(BOTH)).run(inputs)
    with engines.page(browser, site, headers) as page:
        page.evaluate('Object.defineProperty(navigator, "hardwareConcurrency", { value: 2 })')
        session = engines.Session(page, "model.vfm", threads=None)
        assert (session.variant, session.threads) == (web.VARIANTS[2 - threads], threads)
        for _ in range(3):
            outputs = session.run(inputs)
            assert_same_outputs(list(outputs.values()), list(expected.values()), 1e-4, 1e-5)
        session.release()
        assert outcome(engines.Session, page, "absent.vfm") == (
            variform.LoadError,
            "absent.vfm: can't read the file: 404 File not found",
        )


def test_a_policy_that_forbids_workers_leaves_one_thread(browser, site):
    headers = engines.ISOLATION | {"Content-Security-Policy": "worker-src 'none'"}
    with engines.page(browser, site, headers) as page:
        session = engines.Session(page, "model.vfm", threads=2)
        assert session.threads == 1 and session.run(sample_inputs(8, 300))["text"].any()


def test_a_worker_loads_with_progress_and_starts_threads_of_its_own(browser, site):
    table = np.arange(3_000_000, dtype=np.float32)
    model = parse_model("g (int64[n] x) => (y) { y = Gather(table, x) }", table=table)
    variform.compile(model, targets="web").save(site / "large.vfm")
    (site / "own.mjs").write_text("""
      import { env, InferenceSession, Tensor } from "./variform/variform.mjs";
      const reports = [];
      env.wasm.numThreads = 2;
      const onProgress = (report) => reports.push(report);
      const session = await InferenceSession.create("large.vfm", { onProgress });
      const { y } = await session.run({ x: new Tensor("int64", [5, -1]) });
      postMessage([session.threads, [...y.data], reports]);""")
    start = 'new Promise((done) => new Worker("own.mjs", { type: "module" }).onmessage = done)'
    with engines.page(browser, site, STRICT) as page:
        threads, y, reports = page.evaluate(f"{start}.then(({{ data }}) => data)")
    loaded, size = [each["loaded"] for each in reports], (site / "large.vfm").stat().st_size
    assert (threads, y) == (2, [5, 2_999_999])
    assert len(loaded) > 3 and loaded == sorted(loaded) and loaded[-1] == size
    assert {each["total"] for each in reports} == {size}


@pytest.fixture
def project(tmp_path):
    """An application that has the package installed."""
    write_js_loader(tmp_path / "node_modules" / "variform")
    shutil.copy(Path(__file__).with_name("script.mts"), tmp_path)
    (tmp_path / "index.html").write_text(PAGE.format("script.mts"))
    return tmp_path


def run_tool(name, arguments, folder):
    command = [web.npm_program(name), *arguments.split()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_the_package_has_types_and_no_dependencies(project):
    run_tool("tsc", "--strict --noEmit --module nodenext --target es2022 script.mts", project)
    package = json.loads((project / "node_modules/variform/package.json").read_text())
    assert package["main"] == "variform.mjs" and not any("ependencies" in key for key in package)
    assert (
        sum((project / "node_modules/variform" / f).stat().st_size for f in package["files"]) < 15e4
    )


def test_an_applications_own_package_file_stays(tmp_path):
    (tmp_path / "package.json").write_text('{"name": "mine"}')
    write_js_loader(tmp_path)
    assert (tmp_path / "package.json").read_text() == '{"name": "mine"}'


@pytest.mark.parametrize("bundler", ["vite", "esbuild"])
def test_a_bundled_script_runs_on_threads(browser, project, bundler):
    """Vite emits the workers' files. esbuild doesn't, so there they are made from text."""
    if bundler == "vite":
        assert "warn" not in run_tool("vite", "build", project).lower()
    else:
        run_tool("esbuild", "script.mts --bundle --minify --format=esm --outdir=dist", project)
        (project / "dist" / "index.html").write_text(PAGE.format("script.js"))
    sample_module(BOTH).save(project / "dist" / "model.vfm")
    inputs = {"ids": [[1, 2, 3]], "image": np.full((1, 3, 9, 9), 0.5)}
    expected = variform.load(sample_module(BOTH)).run(inputs)["text"]
    headers = STRICT if bundler == "vite" else engines.ISOLATION
    with engines.serving(project / "dist", headers) as address, browser.new_page() as page:
        for search in "", "?proxy":
            page.goto(f"{address}/{search}")
            page.locator("title").wait_for(state="attached")
            variant, threads, text = json.loads(page.title())
            assert (variant, threads) == (web.VARIANTS[0], 2)
            np.testing.assert_allclose(text, expected.ravel(), 1e-4)


def search(page, query, sentences=None):
    """Gives the results' texts."""
    if sentences:
        page.fill("#sentences", "\n".join(sentences))
    page.fill("#query", query)
    page.wait_for_selector('#results[aria-busy="false"]', state="attached")
    return page.evaluate("[...results.children].map((item) => item.lastChild.textContent)")


def test_the_demo_with_a_stand_in_model(browser, tmp_path):
    tokens = ["[UNK]", "[CLS]", "[SEP]", "rain", "##ing", "cat"]
    text = """g (int64[b, n] input_ids, int64[b, n] attention_mask, int64[b, n] token_type_ids)
        => (last_hidden_state) { last_hidden_state = Gather(table, input_ids) }"""
    DEMO["build"](tmp_path, parse_model(text, table=np.eye(6, dtype=np.float32)), tokens)
    markup = "<img src=x onerror=alert(1)><b>cat</b>"
    with engines.serving(tmp_path, DEMO["HEADERS"]) as address, browser.new_page() as page:
        problems = []
        page.on("console", lambda message: problems.append(message.text))
        page.goto(address)
        page.wait_for_selector("#results li")
        assert search(page, "rain", [markup, "Räining", "cat"]) == ["Räining", "cat", markup]
        assert page.locator("img, b").count() == 0 and search(page, "") == []
        assert page.inner_text("#variant").startswith("web") and not problems
        assert page.inner_text("#download").endswith(" MB")
        assert page.inner_text("#time").endswith(" ms") and page.workers
        (tmp_path / "minilm.vfm").write_text("<html>")
        page.reload()
        assert "is not a Variform module" in page.locator("#error:visible").inner_text()


@pytest.mark.slow
def test_the_demo_with_minilm(browser, tmp_path):
    """`VARIFORM_SCREENSHOT` names a file for the picture that the README shows."""
    from tokenizers import Tokenizer

    model, tokens = DEMO["published"]()
    DEMO["build"](tmp_path, model, tokens)
    texts = ["Héllo, WORLD! It's 3.14…", "東京 unaffable\u200b\tΣΑΣ 😀", "a" * 101, "$5+<b>", ""]
    tokenizer = Tokenizer.from_file(str(Path(model).parents[1] / "tokenizer.json"))
    tokenizer.no_padding()
    ours = """async ([tokens, texts]) =>
        texts.map((await import("./tokenizer.mjs")).tokenizer(tokens, 128))"""
    view = {"viewport": {"width": 1000, "height": 650}}
    with engines.serving(tmp_path, DEMO["HEADERS"]) as address, browser.new_page(**view) as page:
        page.goto(address)
        page.wait_for_selector("#results li")
        assert "marathon" in search(page, "jogging")[0]
        assert all("rain is" in t or "winds" in t for t in search(page, "Is a storm coming?")[:2])
        page.screenshot(path=os.environ.get("VARIFORM_SCREENSHOT"))
        assert page.evaluate(ours, [tokens, texts]) == [tokenizer.encode(t).ids for t in texts]
        # The page still takes typing while a long list is worked through.
        page.fill("#sentences", "\n".join(f"{n} " + "word " * 200 for n in range(100)))
        page.wait_for_selector("#work:has-text(' of ')")
        page.fill("#query", "still here")
        assert page.get_attribute("#results", "aria-busy") == "true"
