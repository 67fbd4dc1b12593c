"""Node and a page of Chromium, each as something that runs JavaScript on the files of a folder."""

import base64
import json
import os
import shutil
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

from variform.errors import DeviceError, InputError, LoadError
from variform.loaders import write_js_loader
from variform.runtime.scalars import dtype_named

ISOLATION = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
}
_ERRORS = {each.__name__: each for each in (DeviceError, InputError, LoadError)}
LIBRARY = "./variform/variform.mjs"
# Each line in is a function and its argument, and each line out its result or its error.
_NODE_LOOP = """
import { createInterface } from "node:readline";
globalThis.client = await import("./client.mjs");
for await (const line of createInterface({ input: process.stdin })) {
  const [text, argument] = JSON.parse(line);
  const answer = await (async () => ({ value: await eval(text)(argument) }))().catch(
    (error) => ({ error: String(error.stack) }),
  );
  console.log(JSON.stringify(answer));
}
"""


class ScriptError(Exception):
    pass


def prepare_folder(folder):
    """Writes our package and the engines' scripts."""
    write_js_loader(folder / "variform")
    shutil.copy(Path(__file__).with_name("client.mjs"), folder)
    (folder / "loop.mjs").write_text(_NODE_LOOP)
    (folder / "blank.html").write_text('<!doctype html><link rel="icon" href="data:,">')
    return folder


def encoded(arrays):
    """Tensors as JSON, which `client.mjs` reads."""
    return {
        name: [array.dtype.name, array.shape, base64.b64encode(_packed(array)).decode()]
        for name, array in arrays.items()
    }


def decoded(tensors):
    return {name: _unpacked(*row) for name, row in tensors.items()}


def _packed(array):
    data = np.frombuffer(array.tobytes(), np.uint8)
    if array.dtype.name in ("int4", "uint4"):
        data = np.append(data, np.zeros(len(data) % 2, np.uint8)) & 15
        data = data[::2] | data[1::2] << 4
    return data.tobytes()


def _unpacked(type, dims, text):
    data = np.frombuffer(base64.b64decode(text), np.uint8)
    if type in ("int4", "uint4"):
        data = np.stack([data & 15, data >> 4], 1).ravel()[: np.prod(dims, dtype=int)]
    return data.view(dtype_named(type)).reshape(dims)


class Node:
    def __init__(self, process):
        self.process = process

    def evaluate(self, function, argument=None):
        """Like Playwright's."""
        print(json.dumps([function, argument]), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline() or '{"error": "Node has ended"}')
        if "error" in answer:
            raise ScriptError(answer["error"])
        return answer.get("value")


@contextmanager
def node(folder, relaxed=True):
    """Node 20 has relaxed SIMD only on request. Later ones always have it."""
    flag = "--experimental-wasm-relaxed-simd"
    known = subprocess.run(["node", "--v8-options"], capture_output=True, text=True).stdout
    command = ["node", "--expose-gc", *[flag] * (relaxed and f"{flag} " in known), "loop.mjs"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=folder, **pipes) as process:
        try:
            yield Node(process)
        finally:
            process.kill()


class _Handler(SimpleHTTPRequestHandler):
    extensions_map = {".mjs": "text/javascript", ".wasm": "application/wasm"}

    def end_headers(self):
        for header in self.server.added_headers.items():
            self.send_header(*header)
        super().end_headers()

    def copyfile(self, source, target):
        self.connection.sendfile(source)  # The server should take little of the machine.

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(folder, headers):
    """Gives the folder's address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        server.added_headers = headers
        server.handle_error = lambda *request: None  # A page may stop a download.
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        path, is_root = shutil.which("chromium"), os.geteuid() == 0
        with playwright.chromium.launch(executable_path=path, chromium_sandbox=not is_root) as it:
            yield it


@contextmanager
def page(browser, folder, headers=ISOLATION):
    """In a profile of its own, so with nothing cached."""
    with serving(folder, headers) as address, browser.new_page() as opened:
        opened.goto(f"{address}/blank.html")
        opened.evaluate('async () => { globalThis.client = await import("./client.mjs") }')
        yield opened


class Session:
    """A model in an engine, through ONNX Runtime Web's interface."""

    def __init__(self, engine, model, library=LIBRARY, threads=1, **options):
        self._engine = engine
        settings = {"library": library, "model": str(model), "threads": threads, "options": options}
        self._id, self.variant, self.threads = self._ask("open", settings)

    def _ask(self, name, *arguments):
        answer = self._engine.evaluate("(given) => client.answer(...given)", [name, *arguments])
        if "error" in answer:
            kind, message = answer["error"]
            raise _ERRORS.get(kind, ScriptError)(message)
        return answer.get("value")

    def run(self, inputs):
        return decoded(self._ask("run", self._id, encoded(inputs)))

    def first_result_seconds(self):
        """From importing the library to the end of the first call, without decoding the inputs."""
        return self._ask("firstResult", self._id) / 1000

    def time_turn(self, seconds):
        """The median time of a call with the last inputs."""
        return self._ask("turn", self._id, 1000 * seconds) / 1000

    def release(self):
        self._ask("release", self._id)
