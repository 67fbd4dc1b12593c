"""llama.cpp as a contender, and writing a Llama checkpoint in its format."""

import json
import tempfile
from pathlib import Path

import numpy as np

_NAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "post_attention_layernorm": "ffn_norm",
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def _write_f32(checkpoint, path):
    import gguf
    from safetensors.torch import load_file

    config = json.loads((checkpoint / "config.json").read_text())
    depth = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("no_vocab")
    for name, weights in load_file(checkpoint / "model.safetensors").items():
        array = weights.float().numpy()
        if "q_proj" in name or "k_proj" in name:
            # It rotates neighbours, where transformers rotates halves.
            halves = array.reshape(-1, 2, depth // 2, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        for old, new in _NAMES.items():
            name = name.replace(old, new)
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_quantized(checkpoint, kind, path):
    import llama_cpp

    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        _write_f32(checkpoint, wide := Path(folder, "f32.gguf"))
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        narrow = Path(folder, path.name)
        if llama_cpp.llama_model_quantize(bytes(wide), bytes(narrow), settings):
            raise RuntimeError(f"llama.cpp can't quantize {checkpoint}")
        narrow.replace(path)


class Llama:
    def __init__(self, path, threads, context, flash_attention):
        import llama_cpp

        self._open = lambda **more: llama_cpp.Llama(
            str(path),
            n_ctx=context,
            n_threads=threads,
            n_threads_batch=threads,
            flash_attn=flash_attention,
            verbose=False,
            **more,
        )
        self._model, self._read = self._open(), llama_cpp.llama_get_logits_ith

    def steps(self, ids, count):
        """Greedy tokens. Like our generator, it reuses what its cache shares with `ids`."""
        model, tokens = self._model, []
        shared = model.longest_token_prefix(model.input_ids[: model.n_tokens].tolist(), ids[:-1])
        model.n_tokens = shared
        for _ in range(count):
            model.eval(tokens[-1:] or ids[shared:])
            logits = np.ctypeslib.as_array(self._read(model.ctx, -1), [model.n_vocab()])
            tokens.append(int(logits.argmax()))
        return tokens

    def logits(self, ids):
        model = self._open(logits_all=True)
        model.eval(ids)
        return model.scores[: len(ids)].copy()
