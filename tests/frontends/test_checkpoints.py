"""Checkpoints, against transformers."""

import json
import shutil

import numpy as np
import pytest

import variform
from tests.support import checkpoints
from tests.support.pytorch import import_torch
from variform import CompileError

IDS = np.random.default_rng(0).integers(2, checkpoints.VOCABULARY, 150).tolist()
_KINDS = list(checkpoints.ARCHITECTURES)


def assert_attends_in_place(stream, inputs):
    """Each attention is three procedures: the keys' append, the parts, and joining them."""
    assert sum(each.name.startswith("procedure") for each in stream.profile(inputs)) >= 3


@pytest.mark.parametrize(
    "kind", [*_KINDS[:5], *(pytest.param(kind, marks=pytest.mark.slow) for kind in _KINDS[5:])]
)
def test_greedy_tokens_and_logits_are_those_of_transformers(kind):
    generator, model = variform.Generator(checkpoints.module(kind)), checkpoints.checkpoint(kind)[1]
    expected = checkpoints.exact_logits(model, IDS)
    np.testing.assert_allclose(generator.logits(IDS), expected, atol=2e-4)
    for prompt in IDS[:1], IDS[:60]:
        tokens = generator.generate_ids(prompt, max_tokens=12, stop=())
        assert list(tokens) == checkpoints.greedy_tokens(model, prompt, 12)
    assert_attends_in_place(generator.model.stream(), {"ids": [[1]], "rows": [0]})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_published_models_give_the_tokens_of_transformers(name):
    transformers, prompt = checkpoints.import_transformers(), "The best way to learn a language is"
    generator = variform.Generator(variform.compile(f"hf://{name}", targets="host"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    expected = checkpoints.greedy_tokens(model, tokenizer.encode(prompt), 100)
    assert (
        list(generator.generate_ids(tokenizer.encode(prompt), max_tokens=100, stop=())) == expected
    )
    text = "".join(generator.generate(prompt, max_tokens=100, stop=()))
    assert text == tokenizer.decode(expected, skip_special_tokens=True)


@pytest.mark.parametrize(("precision", "most"), [("int8", 0.02), ("int4", 0.25)])
def test_a_narrow_model_stores_its_tied_table_once(precision, most, tmp_path):
    transformers = checkpoints.import_transformers()
    config = checkpoints.checkpoint("llama")[1].config.to_dict()
    config |= {"vocab_size": 8192, "hidden_size": 128, "initializer_range": 0.02}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**config)).eval()
    model.save_pretrained(tmp_path)
    module = variform.compile(tmp_path, targets="host", precision=precision)
    assert sum(map(len, module.entries["weights.bin"])) < 1.2 * model.num_parameters()
    found, exact = variform.Generator(module).logits(IDS), checkpoints.exact_logits(model, IDS)
    assert 0 < np.linalg.norm(found - exact) / np.linalg.norm(exact) < most


def test_whisper_is_an_encoder_and_a_decoder_that_keeps_what_it_heard(tmp_path):
    torch, transformers = import_torch(), checkpoints.import_transformers()
    sides = ("encoder", "decoder")
    config = transformers.WhisperConfig(
        **{f"{side}_layers": 1 for side in sides},
        **{f"{side}_attention_heads": 2 for side in sides},
        **{f"{side}_ffn_dim": 48 for side in sides},
        **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 1),
        **{"d_model": 32, "vocab_size": 100, "num_mel_bins": 8, "max_source_positions": 70},
        **{"decoder_start_token_id": 2, "begin_suppress_tokens": None, "init_std": 0.2},
    )
    whisper = transformers.WhisperForConditionalGeneration(config).eval()
    whisper.save_pretrained(tmp_path)
    module = variform.compile(tmp_path, targets="host")
    model, features, ids = variform.load(module), torch.randn(1, 8, 140), [2, 5, 7, 9, 11]
    expected = whisper(features, decoder_input_ids=torch.tensor([ids])).logits[0].detach()
    encoded, stream = model["encode"](features), model["decode"].stream()
    found = [*stream.run({"ids": [ids[:3]], "rows": [0, 1, 2], "encoded": encoded})["logits"]]
    for token in ids[3:]:
        step = {"ids": [[token]], "rows": [0], "encoded": encoded[:, :0]}
        found += [*stream.run(step)["logits"]]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert_attends_in_place(stream, step)
    with pytest.raises(variform.LoadError, match="is no language model"):
        variform.Generator(module)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "is a folder, but no checkpoint: it has no config.json"),
        ({"model_type": "vit"}, "a vit model is no causal language model"),
        ({"model_type": "unheard-of"}, "transformers can't run it: .*unheard-of"),
        ({"num_hidden_layers": 2}, "needs weights that aren't there, such as model.layers.1"),
    ],
)
def test_a_folder_that_is_no_language_model_is_refused(change, message, tmp_path):
    shutil.copytree(checkpoints.checkpoint("llama")[0], folder := tmp_path / "model")
    config = json.loads((path := folder / "config.json").read_text())
    path.unlink()
    if change:
        path.write_text(json.dumps(config | change))
    with pytest.raises(CompileError, match=message):
        variform.compile(folder)


@pytest.mark.parametrize("is_fused", [True, False])
def test_a_module_of_ones_own_gets_its_cache_with_auto(is_fused):
    torch = import_torch()

    class Step(torch.nn.Module):
        def forward(self, x, mask, keys, values):
            q = x.view(1, -1, 4, 8).transpose(1, 2)
            keys, values = torch.cat([keys, q.sin()], 2), torch.cat([values, q.cos()], 2)
            if is_fused:
                y = torch.nn.functional.scaled_dot_product_attention(q, keys, values, mask)
            else:
                y = (q @ keys.mT).masked_fill(~mask, -1e9).softmax(-1) @ values
            return y.transpose(1, 2).reshape(1, -1, 32), keys, values

    step, free = Step().eval(), torch.export.Dim.DYNAMIC
    examples = torch.randn(1, 3, 32), torch.ones(3, 8).bool(), *torch.randn(2, 1, 4, 5, 8)
    sizes = {1: free}, {0: free, 1: free}, {2: free}, {2: free}
    module = variform.compile(step, examples, dynamic_shapes=sizes, targets="host", state="auto")
    stream, cache = variform.load(module).stream(), torch.zeros(2, 1, 4, 0, 8)
    for count in 1, 70, 1:
        inputs = {"x": torch.randn(1, count, 32)}
        inputs["mask"] = torch.rand(count, stream.length + count) < (0.5 if count > 1 else 0)
        expected, *cache = step(*inputs.values(), *cache)
        assert_attends_in_place(stream.copy(), inputs)
        np.testing.assert_allclose(stream.run(inputs)["output.0"], expected, atol=1e-5)
