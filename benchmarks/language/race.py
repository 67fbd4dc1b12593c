"""Prompts and decoding beside llama.cpp: python -m benchmarks.language."""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

import variform
from benchmarks.language.llama import Llama, write_quantized
from benchmarks.timing import PAUSE_SECONDS, interleave, median_ratio
from variform.files import atomic_file

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PEERS = {"int8": "Q8_0", "int4": "Q4_0"}
_PROMPT, _LENGTHS, _STEPS = 512, (32, 512, 2000), 32
_CONTEXT = _LENGTHS[-1] + _STEPS + 16
_PASSAGES = "calls", "execmodel", "objects", "types"


class Ours:
    def __init__(self, path, threads):
        self._generator = variform.Generator(path, threads=threads)
        self.logits = self._generator.logits

    def steps(self, ids, count):
        return list(self._generator.generate_ids(ids, max_tokens=count, stop=()))


# Each contender has a process of its own, so that its memory can be told.
_contender = None


def _start(make):
    global _contender
    _contender = make()


def _time_prompt(ids):
    """Another first token empties the cache."""
    _contender.steps([ids[0] + 1], 1)
    start = time.perf_counter()
    _contender.steps(ids, 1)
    return time.perf_counter() - start


def _fill(ids):
    _contender.steps(ids, 1)


def _time_decoding(ids):
    """The time of a step, once the cache holds `ids`."""
    start = time.perf_counter()
    _contender.steps(ids, _STEPS)
    return (time.perf_counter() - start) / _STEPS


def _peak_bytes():
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * int(next(line for line in lines if line.startswith("VmHWM")).split()[1])


def _divergence(passages, expected):
    """The mean KL divergence from f32, over every token."""

    def logs(logits):
        logits = logits - logits.max(-1, keepdims=True)
        return logits - np.log(np.exp(logits).sum(-1, keepdims=True))

    pairs = zip(passages, np.load(expected, mmap_mode="r"), strict=True)
    means = []
    for ids, wanted in pairs:
        exact = logs(wanted)
        means.append((np.exp(exact) * (exact - logs(_contender.logits(ids)))).sum(-1).mean())
    return float(np.mean(means))


def _prepare(folder, precisions):
    """Gives passages of Python's own manual as tokens. The files are kept in `folder`."""
    from pydoc_data.topics import topics

    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    checkpoint = Path(snapshot_download(CHECKPOINT, allow_patterns=["*.json", "*.safetensors"]))
    tokenizer = Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
    passages = [tokenizer.encode(" ".join(topics[n].split())).ids[:_PROMPT] for n in _PASSAGES]
    if not (folder / "logits.npy").exists():
        import torch
        import transformers

        model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
        with torch.no_grad():
            logits = model(torch.tensor(passages)).logits.numpy()
        with atomic_file(folder / "logits.npy") as file:
            np.save(file, logits)
    for precision in precisions:
        if not (peer := folder / f"{PEERS[precision]}.gguf").exists():
            write_quantized(checkpoint, PEERS[precision], peer)
        if not (ours := folder / f"{precision}.vfm").exists():
            variform.compile(checkpoint, targets="host", precision=precision).save(ours)
    return passages


def _race(folder, precision, passages, threads, rounds, read_rate):
    makers = {"variform": partial(Ours, folder / f"{precision}.vfm", threads)}
    for flash in False, True:
        peer = partial(Llama, folder / f"{PEERS[precision]}.gguf", threads, _CONTEXT, flash)
        makers["llama.cpp" + " with flash attention" * flash] = peer
    spawn = multiprocessing.get_context("spawn")
    workers = {name: ProcessPoolExecutor(1, spawn, _start, [make]) for name, make in makers.items()}
    ids = [token for passage in passages for token in passage]

    def ask(function, *arguments):
        return {name: each.submit(function, *arguments).result() for name, each in workers.items()}

    def rates(label, function, given, tokens, size=0):
        """`size` is the bytes that a step must read. Memory's speed drifts, so it takes turns."""

        def turn(worker):
            time.sleep(PAUSE_SECONDS)
            return worker.submit(function, given).result() if worker else size / read_rate()

        times = interleave(workers | {"memory": None} if size else workers, rounds, turn)
        ours, reads = times.pop("variform"), times.pop("memory", None)
        best = min(times.values(), key=statistics.median)
        own, theirs = (tokens / statistics.median(each) for each in (ours, best))
        print(f"{label:16}{own:10.0f}{theirs:11.0f}{median_ratio(best, ours):7.2f}", end="")
        if reads:
            bandwidth = size / statistics.median(reads)
            print(f"  {median_ratio(reads, ours):.0%} of {bandwidth / 1e9:.0f} GB/s", end="")

    print(f"\n{precision} beside {PEERS[precision]}\ntokens a second   variform  llama.cpp  ratio")
    rates(f"prompt of {_PROMPT}", _time_prompt, ids[:_PROMPT], _PROMPT)
    weights, entry = _sizes(folder / f"{precision}.vfm")
    for length in _LENGTHS:
        print(flush=True)
        ask(_fill, ids[:length])
        size = weights + entry * (length + _STEPS / 2)
        rates(f"decode at {length}", _time_decoding, ids[:length], 1, size)
    ours, *theirs = ask(_peak_bytes).values()
    print(f"\n{'peak MiB':16}{ours / 2**20:10.0f}{min(theirs) / 2**20:11.0f}")
    ours, *theirs = ask(_divergence, passages, folder / "logits.npy").values()
    print(f"{'KL from f32':16}{ours:10.4f}{min(theirs):11.4f}")
    for worker in workers.values():
        worker.shutdown()


def _sizes(module):
    """The bytes of the weights, and of one token in the caches."""
    from variform.builder.attention import BLOCK
    from variform.format import WEIGHTS, Archive

    archive = Archive(module, verify_weights=False)
    ports = [n for n in archive.manifest["entry_points"][0]["state"] if n["kind"] == "storage"]
    blocks = (np.prod([n for n in port["shape"] if isinstance(n, int)]) for port in ports)
    return len(archive.read(WEIGHTS)), sum(blocks) * np.dtype(ports[0]["dtype"]).itemsize / BLOCK


def main():
    from benchmarks.models import CACHE
    from variform.cli.profile import measure_peaks

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("precisions", nargs="*", default=list(PEERS), help="int8, int4")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--reuse", action="store_true", help="keep the last run's modules")
    arguments = parser.parse_args()
    (folder := CACHE / "language").mkdir(parents=True, exist_ok=True)
    for module in () if arguments.reuse else folder.glob("*.vfm"):
        module.unlink()
    passages = _prepare(folder, arguments.precisions)
    variant = variform.load(folder / f"{arguments.precisions[0]}.vfm").variant

    def read_rate():
        return measure_peaks(variant, arguments.threads).bandwidth(1 << 29)

    print(f"{variant}, {arguments.threads} threads")
    for precision in arguments.precisions:
        _race(folder, precision, passages, arguments.threads, arguments.rounds, read_rate)
