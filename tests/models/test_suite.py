"""Whole models against ONNX Runtime: `pytest -m slow tests/models`."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download

import variform
from benchmarks.cases import CASES, TOLERANCE, relative_error
from benchmarks.contenders import load_onnxruntime, load_variform
from benchmarks.models import CACHE, model_path
from tests.support.decoders import fed_back
from tests.support.onnx_models import run_compiled, run_onnxruntime, value_info

pytestmark = pytest.mark.slow

FULL_SIZED = ["resnet18", "mobilenetv2", "vit", "convnext"]
FULL_SIZED += ["bert-1x384", "t5-encoder-1x128", "whisper-encoder"]
BOTH_EXPORTERS = ["bert", "deberta", "detr", "gpt2", "llama", "mobilenetv2", "roberta"]
BOTH_EXPORTERS += ["segformer", "swin", "t5", "unet", "vit", "wav2vec2"]
# The older exporter fails on Whisper, and the newer one fixes a recurrent layer's length.
EXPORTS = [("whisper", "dynamo"), ("tagger", "torchscript")]
EXPORTS += [(name, exporter) for name in BOTH_EXPORTERS for exporter in ("dynamo", "torchscript")]


def runners(path):
    ours = load_variform(variform.compile(path, targets=["host"]), threads=2)
    return ours, load_onnxruntime(path, threads=2)


def exported(name, exporter):
    """The folder with a model and its inputs, which is made at first use."""
    folder = CACHE / "architectures" / f"{name}-{exporter}"
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=folder.parent))
        script = [sys.executable, "-m", "tests.models.architectures", name, exporter]
        subprocess.run(
            [*script, unfinished / "model.onnx"], check=True, cwd=Path(__file__).parents[2]
        )
        unfinished.rename(folder)
    return folder


@pytest.mark.parametrize("name", FULL_SIZED)
def test_full_sized_model(name):
    ours, theirs = runners(model_path(CASES[name].model))
    inputs = CASES[name].inputs()
    assert relative_error(ours(inputs), theirs(inputs)) < TOLERANCE


@pytest.mark.parametrize(("name", "exporter"), EXPORTS)
def test_architecture(name, exporter):
    folder = exported(name, exporter)
    ours, theirs = runners(folder / "model.onnx")
    for number in range(3):
        inputs = dict(np.load(folder / f"model.{number}.npz"))
        assert relative_error(ours(inputs), theirs(inputs)) < TOLERANCE


def greedy_tokens(run, cache):
    """`run` gives the logits, and then whatever of the cache it doesn't keep itself."""
    tokens, seen = [464, 1266, 835, 284, 2193, 257, 649, 3303, 318], 0
    for _ in range(32):
        inputs = {
            "input_ids": np.array([tokens[seen:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(seen, len(tokens))[None],
        }
        logits, *following = run(inputs | cache)
        cache, seen = dict(zip(cache, following, strict=True)), len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens


def test_gpt2_generates_the_same_tokens_from_an_empty_cache():
    names = (f"past.{layer}.{part}" for layer in range(12) for part in ("key", "value"))
    empty = dict.fromkeys(names, np.zeros((1, 12, 0, 64), np.float32))
    ours, theirs = (greedy_tokens(run, empty) for run in runners(model_path("gpt2")))
    module = variform.compile(model_path("gpt2"), targets="host", state="auto")
    stream = variform.load(module).stream()
    assert ours == theirs == greedy_tokens(lambda inputs: stream.run(inputs).values(), {})


def test_silero_vad_keeps_its_memory_in_a_stream():
    path, rng = model_path("silero-vad"), np.random.default_rng(0)
    steps = [{"input": rng.random((2, 576), np.float32), "sr": np.array(16000)} for _ in range(5)]
    module = variform.compile(path, targets="host", state="auto", shapes={"input": (2, 576)})
    stream = variform.load(module).stream()
    expected = fed_back(path, {"state": np.zeros((2, 2, 128), np.float32)}, steps)
    for inputs, wanted in zip(steps, expected, strict=True):
        np.testing.assert_allclose(stream.run(inputs)["output"], wanted, rtol=1e-3)


def test_quantized_minilm_strays_no_further_than_in_onnx_runtime():
    exact = load_onnxruntime(model_path("minilm"), threads=2)
    case = CASES["minilm-int8-1x128"]
    batches = [case.make_inputs(np.random.default_rng(seed)) for seed in range(8)]
    ours, theirs = (
        np.mean([relative_error(run(inputs), exact(inputs)) for inputs in batches])
        for run in runners(model_path(case.model))
    )
    print(f"mean error {ours:.4f}, and in ONNX Runtime {theirs:.4f}")
    assert ours <= 1.25 * theirs


SENTENCES = [
    "The ferry to the island leaves at dawn, unless the fog is too thick.",
    "How do I reset my password?",
    "Mitochondria turn sugar and oxygen into energy that the cell can use.",
    "Quarterly revenue rose 4.2% to $310 million, while margins narrowed.",
    "no",
    "She kneaded the dough, let it rest overnight, and baked it before anyone woke.",
    "def parse(text): return [int(part) for part in text.split(',')]",
    "The treaty of 1648 ended thirty years of war in central Europe.",
    "A cat sits on the mat.",
    "Hello!",
    "Where is the nearest pharmacy?",
    "Stocks fell sharply on Monday after the central bank raised rates.",
]


@pytest.mark.parametrize(
    ("precision", "mean", "least"),
    [("bf16", 0.9999, 0.9999), ("int8", 0.998, 0.995), ("int4", 0.95, 0.9)],
)
def test_narrow_minilm_keeps_the_meaning_of_sentences(precision, mean, least):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    tokens = tokenizer.encode_batch(SENTENCES)
    mask = np.array([each.attention_mask for each in tokens])
    inputs = {"input_ids": np.array([each.ids for each in tokens]), "attention_mask": mask}
    embeddings = []
    for own in "f32", precision:
        model = variform.load(variform.compile(model_path("minilm"), targets="host", precision=own))
        (states,) = model.run(inputs | {"token_type_ids": 0 * mask}).values()
        pooled = (states * mask[..., None]).sum(1)
        embeddings.append(pooled / np.linalg.norm(pooled, axis=1, keepdims=True))
    cosines = np.prod(embeddings, 0).sum(1)
    print(f"mean cosine {cosines.mean():.5f}, least {cosines.min():.5f}")
    assert cosines.mean() >= mean and cosines.min() >= least


def test_piper_speech_without_noise():
    voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    ours, theirs = runners(hf_hub_download("rhasspy/piper-voices", voice))
    for length in (11, 30):
        inputs = {
            "input": np.random.default_rng(0).integers(1, 60, (1, length)),
            "input_lengths": np.array([length]),
            "scales": np.float32([0, 1, 0]),
        }
        assert relative_error(ours(inputs), theirs(inputs)) < TOLERANCE


def test_kokoro_on_each_side_of_its_phases():
    """It takes the angles of bins that are real but for rounding, so noise decides on pi or -pi.

    ONNX Runtime is therefore given our spectrum, which is checked by itself.
    """
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    (transform,) = [node for node in model.graph.node if node.op_type == "STFT"]
    (name,) = transform.output
    model.graph.output.append(onnx.ValueInfoProto(name=name))
    inputs = {
        "input_ids": np.array([[0, 50, 83, 54, 57, 135, 0]]),
        "style": np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32),
        "speed": np.float32([2]),
    }
    sound, spectrum = run_compiled(model, inputs)
    # Before the transform come the sines of a long running sum, which magnify its rounding.
    assert relative_error([spectrum], run_onnxruntime(model, inputs)[1:]) < 1e-3
    model.graph.node.remove(transform)
    model.graph.input.append(value_info(name, spectrum))
    assert (
        relative_error([sound], run_onnxruntime(model, {**inputs, name: spectrum})[:1]) < TOLERANCE
    )
