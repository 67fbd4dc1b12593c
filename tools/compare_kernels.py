"""Compares each kernel's machine code between two commits, for every target.

    python -m tools.compare_kernels OLD [NEW] [--model NAME_OR_FILE ...] [--target NAME]

NEW is the working tree unless it is given. Kernels are matched by their code, so a new name or a
new order is no difference. The exit status is 1 if any kernel differs.
"""

import argparse
import base64
import hashlib
import io
import json
import os
import subprocess
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

import onnx
import platformdirs
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from benchmarks.commits import source_of
from benchmarks.models import model_path
from tools.sample_models import SAMPLES
from variform.files import atomic_file

RESULTS = platformdirs.user_cache_path("variform-kernel-digests")


def model_file(name, scratch):
    if name in SAMPLES:
        onnx.save(SAMPLES[name](), path := scratch / f"{name}.onnx")
        return path
    return Path(name) if Path(name).exists() else model_path(name)


def kernels(source, model, target):
    """For each variant, the digest of each kernel by its name. Results are kept between runs."""
    key = hashlib.sha256(model.read_bytes() + str(target).encode())
    for path in sorted(source.glob("variform/**/*.*")):
        if path.is_file() and path.suffix != ".pyc":
            key.update(path.read_bytes())
    kept = RESULTS / f"{key.hexdigest()}.json"
    if not kept.exists():
        found = _compile(source, model, target)
        RESULTS.mkdir(parents=True, exist_ok=True)
        with atomic_file(kept) as file:
            file.write(json.dumps(found).encode())
    return json.loads(kept.read_bytes())


def _compile(source, model, target):
    """A module has each kernel's checksum, and the kernel cache has its code before linking."""
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder, "model.vfm")
        command = [sys.executable, "-m", "variform", "compile", model, "-o", module]
        command += ["--target", target] if target else []
        paths = {"PYTHONPATH": str(source), "VARIFORM_CACHE": folder}
        done = subprocess.run(command, env=os.environ | paths, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        entries = (path.read_bytes()[32:] for path in Path(folder, "kernels").iterdir())
        codes = {zlib.crc32(code): code for _, code in (e.split(b"\n", 1) for e in entries)}
        found = {}
        with zipfile.ZipFile(module) as archive:
            for variant in json.loads(archive.read("manifest.json"))["variants"]:
                packed = json.loads(archive.read(variant["exports"]))["recipes"]
                recipes = json.loads(zlib.decompress(base64.b64decode(packed)))
                found[variant["name"]] = {n: _digest(codes[row[2]]) for n, row in recipes.items()}
        return found


def _digest(code):
    """Of SPIR-V, or of an object's instructions and constants, without the names of its symbols."""
    if code.startswith(b"\x7fELF"):
        sections = ELFFile(io.BytesIO(code)).iter_sections()
        code = b"".join(each.data() for each in sections if each["sh_flags"] & SH_FLAGS.SHF_ALLOC)
    return hashlib.sha256(code).hexdigest()


def differences(old, new):
    """A line for each variant whose kernels aren't the same on both sides."""
    for variant in {**old, **new}:
        before, after = old.get(variant, {}), new.get(variant, {})
        gone = [name for name, code in before.items() if code not in after.values()]
        came = [name for name, code in after.items() if code not in before.values()]
        if gone or came:
            yield f"  {variant}: {' '.join(['-' + n for n in gone] + ['+' + n for n in came])}"


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("old")
    parser.add_argument("new", nargs="?")
    parser.add_argument("--model", action="append", help="a sample, a benchmark model or a file")
    parser.add_argument("--target")
    options = parser.parse_args()
    any_differs = False
    with tempfile.TemporaryDirectory() as scratch:
        sources = [source_of(commit, scratch) for commit in (options.old, options.new)]
        for name in options.model or SAMPLES:
            model = model_file(name, Path(scratch))
            old, new = (kernels(source, model, options.target) for source in sources)
            lines = list(differences(old, new))
            counts = f"{sum(map(len, new.values()))} kernels in {len(new)} variants"
            print(f"{name}: {counts}, {'some' if lines else 'none'} differ", *lines, sep="\n")
            any_differs |= bool(lines)
    return any_differs


if __name__ == "__main__":
    sys.exit(main())
