"""Tiny checkpoints with random weights."""

import tempfile
from functools import cache
from pathlib import Path

import variform
from tests.support.pytorch import import_package, import_torch

CONTEXT, VOCABULARY = 300, 288
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "max_position_embeddings": CONTEXT,
    "initializer_range": 0.2,
    **{"bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 0},
}
_GROUPED = {"intermediate_size": 96, "num_key_value_heads": 2}
_WINDOWS = {
    "num_hidden_layers": 2,
    "sliding_window": 6,
    "layer_types": ["sliding_attention", "full_attention"],
}
ARCHITECTURES = {
    "llama": _GROUPED | {"tie_word_embeddings": True},
    "gpt2": {},
    "mistral": _GROUPED | {"sliding_window": 6},
    "gemma2": _GROUPED | _WINDOWS | {"head_dim": 32, "attn_logit_softcapping": 2.0},
    "gpt_neox": {"intermediate_size": 96},
    "qwen2": _GROUPED,
    "qwen3": _GROUPED | {"head_dim": 32},
    "gemma3_text": _GROUPED | _WINDOWS | {"head_dim": 32},
    "phi": _GROUPED,
    "phi3": _GROUPED,
    "olmo2": _GROUPED,
    "granite": _GROUPED,
    "opt": {"ffn_dim": 96, "word_embed_proj_dim": 64},
    "bloom": {},
    "falcon": {},
    "gptj": {"rotary_dim": 8},
    "gpt_bigcode": {},
    "mixtral": _GROUPED | {"num_local_experts": 4},
}
TEMPLATE = (
    "{% for message in messages %}{{ bos_token + message.role }}:{{ message.content + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}{{ bos_token }}assistant:{% endif %}"
)


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


def import_transformers():
    import_torch().manual_seed(0)
    return import_package("transformers")


def byte_tokenizer():
    """A token for each byte, so that most characters take several."""
    tokenizers = import_package("tokenizers")
    letters = ["<s>", "</s>", *sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())]
    own = tokenizers.Tokenizer(tokenizers.models.BPE({n: at for at, n in enumerate(letters)}, []))
    own.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    own.decoder = tokenizers.decoders.ByteLevel()
    return import_transformers().PreTrainedTokenizerFast(
        tokenizer_object=own, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )


@cache
def checkpoint(kind):
    """The folder, and the model in it. Only the llama has a tokenizer."""
    transformers, folder = import_transformers(), Path(_scratch().name, kind)
    config = transformers.AutoConfig.for_model(kind, **_SIZES | ARCHITECTURES[kind])
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    model.eval().save_pretrained(folder)
    if kind == "llama":
        byte_tokenizer().save_pretrained(folder)
    return folder, model


@cache
def module(kind):
    path = Path(_scratch().name, f"{kind}.vfm")
    variform.compile(checkpoint(kind)[0], targets="host").save(path)
    return path


def greedy_tokens(model, ids, count):
    given = import_torch().tensor([ids])
    options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": None}
    found = model.generate(given, attention_mask=given * 0 + 1, **options)
    return found[0, len(ids) :].tolist()


def exact_logits(model, ids):
    return model(import_torch().tensor([ids])).logits[0].detach().numpy()
