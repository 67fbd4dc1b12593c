"""Compiles GPT-2, and continues a prompt one token at a time, with a cache of keys and values.

Usage: python -m examples.generate_text ["PROMPT" [TOKENS]]

The first run exports the model with PyTorch, which needs the `bench` extra.
"""

import sys
import time

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import variform
from benchmarks.models import model_path

LAYERS, HEADS, DEPTH = 12, 12, 64


def generate(run, prompt, count):
    """Yields the likeliest next token. `run` gives the logits, then the longer cache."""
    names = [f"past.{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]
    cache = [np.zeros((1, HEADS, 0, DEPTH), np.float32)] * len(names)
    new = list(prompt)
    for _ in range(count):
        seen = cache[0].shape[2]
        logits, *cache = run(
            {
                "input_ids": np.array([new], np.int64),
                "attention_mask": np.ones((1, seen + len(new)), np.int64),
                "position_ids": np.arange(seen, seen + len(new), dtype=np.int64)[None],
                **dict(zip(names, cache, strict=True)),
            }
        )
        new = [int(logits[0, -1].argmax())]
        yield new[0]


def main(prompt="The best way to learn a new language is", count="32"):
    tokenizer = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    model = variform.load(variform.compile(model_path("gpt2"), targets=["host"]))

    start = time.perf_counter()
    ids = tokenizer.encode(prompt).ids
    tokens = list(generate(lambda inputs: model.run(inputs).values(), ids, int(count)))
    rate = len(tokens) / (time.perf_counter() - start)
    print(f"{prompt}{tokenizer.decode(tokens)}\n\n{rate:.0f} tokens a second as {model.variant}")


if __name__ == "__main__":
    main(*sys.argv[1:])
