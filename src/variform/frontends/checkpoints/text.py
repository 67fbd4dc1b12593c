"""What a checkpoint says about text: its tokenizer, its chat template and its stop tokens."""

from pathlib import Path
from typing import Any

import transformers

from variform.errors import CompileError
from variform.frontends.pytorch.exporter import short_cause

_TOKENIZER_FILES = "tokenizer.json", "tokenizer.model", "vocab.json"


def describe_text(folder: Path, model: Any) -> dict[str, Any]:
    config, generation = model.config.get_text_config(), model.generation_config
    stop = generation.eos_token_id
    stop = [] if stop is None else [stop] if isinstance(stop, int) else list(stop)
    lengths = (
        getattr(config, f"max_{n}", None) for n in ("position_embeddings", "target_positions")
    )
    text = {"context": next(filter(None, lengths), None), "stop": stop}
    if not any((folder / name).is_file() for name in _TOKENIZER_FILES):
        return text
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        serialized = tokenizer.backend_tokenizer.to_str()
        template = tokenizer.chat_template and tokenizer.get_chat_template()
    except Exception as error:
        raise CompileError(f"{folder}: can't read its tokenizer: {short_cause(error)}") from error
    if tokenizer.eos_token_id is not None:
        text["stop"] = sorted({*stop, tokenizer.eos_token_id})
    special = tokenizer.special_tokens_map
    return text | {"tokenizer": serialized, "template": template, "special_tokens": special}
