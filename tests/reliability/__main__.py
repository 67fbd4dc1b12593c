"""The campaigns behind the figures in docs/internals/testing.md."""

import argparse
import gc
import json
import os
import sys
import tempfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import onnx

from tests.reliability import damage, graphs
from tests.reliability.campaign import FAULT, Outcome, run_campaign
from tests.support.cpus import OWN_ARCHITECTURE
from tests.support.random_graphs import random_graph


def seed_range(text):
    start, _, stop = text.partition(":")
    return range(int(start), int(stop or int(start) + 1))


def parse_options():
    parser = argparse.ArgumentParser("python -m tests.reliability", description=__doc__)
    parser.add_argument("campaign", choices=["graphs", "models", "modules", "shrink"])
    parser.add_argument("seeds", type=seed_range, help="START:STOP, or one seed")
    parser.add_argument("--seconds", type=float, default="inf", help="start no case after this")
    parser.add_argument("--journal", type=Path, help="keeps outcomes; its seeds aren't run again")
    parser.add_argument(
        "--on",
        nargs="+",
        metavar="PLACE",
        help="CPU targets (this architecture's by default) or Vulkan devices",
    )
    return parser.parse_args()


def run(check, seeds, seconds, journal):
    journal.touch()
    earlier = [Outcome(*json.loads(line)) for line in journal.read_text().splitlines()]
    kinds = {outcome.seed: outcome.kind for outcome in earlier if outcome.seed in seeds}
    pending = [seed for seed in seeds if seed not in kinds]
    with journal.open("a") as file:
        for outcome in run_campaign(check, pending, deadline=time.monotonic() + seconds):
            kinds[outcome.seed] = outcome.kind
            print(json.dumps(outcome), file=file, flush=True)
            if outcome.kind == FAULT:
                print(f"seed {outcome.seed}: {outcome.detail}", flush=True)
    counts = Counter(kinds.values())
    print(f"{len(kinds)} of {len(seeds)} cases:", *(f"{n} {kind};" for kind, n in counts.items()))
    return counts[FAULT]


def main(folder):
    options = parse_options()
    os.environ.setdefault("VARIFORM_CACHE", str(folder))
    os.environ["VARIFORM_THREADS"] = "1"  # The caps see only one process.
    cpus = OWN_ARCHITECTURE
    places = options.on or cpus
    where = {
        "targets": [cpus.get(name, name) for name in places if not name.startswith("vulkan")],
        "devices": [name for name in places if name.startswith("vulkan")],
    }
    gc.freeze()
    if options.campaign == "shrink":
        for seed in options.seeds:
            graph = graphs.shrink(random_graph(seed), partial(graphs.check_graph, **where))
            print(onnx.printer.to_text(graph.model()))
        return 0
    check = {
        "graphs": partial(graphs.check_seed, **where),
        "models": partial(damage.check_model, folder=folder),
        "modules": partial(damage.check_module, folder=folder),
    }[options.campaign]
    return run(check, options.seeds, options.seconds, options.journal or folder / "journal")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(bool(main(Path(scratch))))
