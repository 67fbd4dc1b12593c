"""What is measured: a model, and seeded inputs for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from benchmarks import quantizing

TOLERANCE = 1e-4


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    make_inputs: Callable[[np.random.Generator], dict[str, np.ndarray]]
    # A quantized model is judged by how far it strays from this one, its f32 original.
    original: str | None = None

    def inputs(self):
        return self.make_inputs(np.random.default_rng(0))


def _normal(name, shape, rng):
    return {name: rng.standard_normal(shape, np.float32)}


def _tokens(batch, length, rng):
    return {
        "input_ids": rng.integers(1000, 30000, (batch, length)),
        "attention_mask": np.ones((batch, length), np.int64),
    }


def _sentences(batch, length, padded, rng):
    inputs = _tokens(batch, length, rng) | {"token_type_ids": np.zeros((batch, length), np.int64)}
    if padded:
        for row in range(1, batch):
            inputs["attention_mask"][row, rng.integers(1, length) :] = 0
    return inputs


def _next_token(past, rng):
    return _tokens(1, 1, rng) | {
        "attention_mask": np.ones((1, past + 1), np.int64),
        "position_ids": np.array([[past]]),
        **{
            f"past.{layer}.{part}": rng.standard_normal((1, 12, past, 64), np.float32)
            for layer in range(12)
            for part in ("key", "value")
        },
    }


def _file_bytes(rng):
    return {"bytes": rng.integers(32, 127, (1, 2048), np.int32)}


def _audio_chunk(rng):
    state = np.zeros((2, 1, 128), np.float32)
    return _normal("input", (1, 576), rng) | {"state": state, "sr": np.array(16000)}


def _page(rng):
    """Dark strokes in lines on white. In plain noise the detector's answer is all zeros."""
    strokes = rng.random((368, 368)).repeat(2, 0).repeat(2, 1) < 0.4
    page = np.where(strokes & (np.arange(736) % 48 < 20)[:, None], -1, 1)
    return {"x": np.tile(page.astype(np.float32), (1, 3, 1, 1))}


def _phonemes(length, rng):
    """Without noise, which each runtime draws in its own way."""
    return {
        "input": rng.integers(1, 60, (1, length)),
        "input_lengths": np.array([length]),
        "scales": np.float32([0, 1, 0]),
    }


def _letters(length, rng):
    return {
        "char_inputs": rng.integers(1, 54, (1, length)),
        "diac_inputs": np.zeros((1, length), np.int64),
        "input_lengths": np.array([length]),
    }


def _hebrew_letters(length, rng):
    return {"input_1": rng.integers(1, 43, (1, length)).astype(np.float32)}


def _picture(rng):
    return {"images": rng.random((1, 3, 20, 20), np.float32).repeat(16, 2).repeat(16, 3)}


def _classifier(model, original=None):
    return Case(model, model, partial(_normal, "pixel_values", (1, 3, 224, 224)), original)


def _minilm(batch, length, padded=False):
    return Case(f"minilm-{batch}x{length}", "minilm", partial(_sentences, batch, length, padded))


DEFAULT_CASES = [
    *map(_classifier, ("resnet18", "resnet50", "mobilenetv2", "vit")),
    _minilm(1, 16),
    _minilm(1, 128),
    _minilm(8, 128),
    Case("minilm-int8-1x128", "minilm-int8", partial(_sentences, 1, 128, False), "minilm"),
    Case("bert-1x384", "bert", partial(_tokens, 1, 384)),
    Case("gpt2-token", "gpt2", partial(_next_token, 128)),
]
# Models that packages on PyPI run through ONNX Runtime, at the sizes that those give them.
APPLICATION_CASES = [
    Case(model, model, make_inputs)
    for model, make_inputs in {
        "magika": _file_bytes,
        "silero-vad": _audio_chunk,
        "rapidocr-det": _page,
        "rapidocr-cls": partial(_normal, "x", (6, 3, 48, 192)),
        "rapidocr-rec": partial(_normal, "x", (6, 3, 48, 320)),
        "piper": partial(_phonemes, 60),
        "tashkeel": partial(_letters, 100),
        "nakdimon": partial(_hebrew_letters, 100),
        "detector": _picture,
    }.items()
]
QUANTIZED_CASES = [_classifier(name, original) for name, (original, _) in quantizing.MODELS.items()]
_FURTHER_CASES = [
    _minilm(1, 1),
    _minilm(3, 37, padded=True),
    _minilm(1, 512),
    _minilm(10, 128),
    _classifier("convnext"),
    Case("t5-encoder-1x128", "t5-encoder", partial(_tokens, 1, 128)),
    Case("whisper-encoder", "whisper-encoder", partial(_normal, "input_features", (1, 80, 3000))),
]
CASES = {
    case.name: case for case in DEFAULT_CASES + APPLICATION_CASES + QUANTIZED_CASES + _FURTHER_CASES
}


def relative_error(outputs, expected):
    """The largest relative L2 error among the outputs; infinite for a wrong shape or a NaN."""
    errors = [
        np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want.astype(np.float64))
        if got.shape == want.shape
        else np.inf
        for got, want in zip(outputs, expected, strict=True)
    ]
    return float(np.nan_to_num(np.max(errors), nan=np.inf, posinf=np.inf))
