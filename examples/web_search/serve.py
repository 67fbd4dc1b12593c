"""Compiles MiniLM for the web, and serves a page that searches sentences by their meaning.

Usage: python examples/web_search/serve.py [PORT]
"""

import contextlib
import json
import shutil
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import variform

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SITE = Path("build", "web_search")
HEADERS = {
    # These two isolate the page, which lets it use threads.
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Embedder-Policy": "require-corp",
    "Content-Security-Policy": "default-src 'self'; script-src 'self' 'wasm-unsafe-eval'",
}


def published():
    """The model's file, and its tokens in the order of their ids."""
    from huggingface_hub import hf_hub_download

    tokenizer = Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_text("utf-8")
    ids = json.loads(tokenizer)["model"]["vocab"]
    return hf_hub_download(REPOSITORY, "onnx/model.onnx"), sorted(ids, key=ids.get)


def build(site, model, tokens):
    shutil.copytree(Path(__file__).with_name("page"), site, dirs_exist_ok=True)
    subprocess.run(
        [sys.executable, "-m", "variform", "loader", "js", site / "variform"], check=True
    )
    (site / "tokens.json").write_text(json.dumps(tokens))
    variform.compile(model, targets="web", precision="int8").save(site / "minilm.vfm")


class Handler(SimpleHTTPRequestHandler):
    extensions_map = {".mjs": "text/javascript"}

    def end_headers(self):
        for header in HEADERS.items():
            self.send_header(*header)
        super().end_headers()


def main(port="8000"):
    try:
        server = ThreadingHTTPServer(("127.0.0.1", int(port)), partial(Handler, directory=SITE))
    except (OSError, ValueError, OverflowError) as error:
        sys.exit(f"error: can't serve on port {port}: {error}")
    with server, contextlib.suppress(KeyboardInterrupt):
        build(SITE, *published())
        print(f"Open http://127.0.0.1:{server.server_port}/ (Ctrl-C stops the server)", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main(*sys.argv[1:])
