"""Compiles MiniLM, and ranks sentences by how close they are in meaning to a query.

Usage: python examples/rank_sentences.py ["QUERY" ["SENTENCE" ...]]
"""

import sys
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import variform

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MODULE = Path("minilm.vfm")
QUERY = "How do I make my model run faster?"
SENTENCES = [
    "The bakery on the corner sells out of rye bread by noon.",
    "Compiling a neural network ahead of time speeds up inference.",
    "She trained all winter to run a faster marathon.",
    "Fusing kernels saves passes over memory.",
    "Heavy rain is expected along the coast tomorrow.",
]


def embed(model, tokenizer, texts):
    """One unit vector for each text: the mean of its tokens' states, padding left out."""
    encodings = tokenizer.encode_batch(texts)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    outputs = model.run(
        {
            "input_ids": np.array([encoding.ids for encoding in encodings], np.int64),
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(mask),
        }
    )
    totals = (outputs["last_hidden_state"] * mask[:, :, None]).sum(axis=1)
    return totals / np.linalg.norm(totals, axis=1, keepdims=True)


def main(query=QUERY, *sentences):
    sentences = sentences or SENTENCES
    source = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(512)

    start = time.perf_counter()
    variform.compile(source, targets=["host"]).save(MODULE)
    print(f"Compiled {MODULE} in {time.perf_counter() - start:.1f} s")

    model = variform.load(MODULE)
    start = time.perf_counter()
    wanted, *candidates = embed(model, tokenizer, [query, *sentences])
    print(f"Ran it as {model.variant} in {1e3 * (time.perf_counter() - start):.1f} ms\n\n{query}")
    scores = [float((candidate * wanted).sum()) for candidate in candidates]
    for score, sentence in sorted(zip(scores, sentences, strict=True), reverse=True):
        print(f"  {score:6.3f}  {sentence}")


if __name__ == "__main__":
    main(*sys.argv[1:])
