import numpy as np
import torch
from optimum.exporters.onnx import main_export
from optimum.onnxruntime import (
    ORTModelForCausalLM,
    ORTModelForFeatureExtraction,
    ORTModelForSpeechSeq2Seq,
)
from transformers import (
    AutoTokenizer,
    GPT2Config,
    GPT2LMHeadModel,
    WhisperConfig,
    WhisperForConditionalGeneration,
)

NAME = "Xenova/all-MiniLM-L6-v2"

torch.manual_seed(0)
small = GPT2Config(vocab_size=99, n_embd=32, n_layer=1, n_head=2, initializer_range=0.5)
GPT2LMHeadModel(small).save_pretrained("decoder")
# The export checks its model in a session too.
decoder = ORTModelForCausalLM.from_pretrained("decoder", export=True)
encoder = ORTModelForFeatureExtraction.from_pretrained(
    NAME, subfolder="onnx", file_name="model.onnx"
)
sentences = AutoTokenizer.from_pretrained(NAME)(
    ["One file.", "Hi"], padding=True, return_tensors="pt"
)
answers = {}
for binds in False, True:
    encoder.use_io_binding = decoder.use_io_binding = binds
    answers[f"states {binds}"] = encoder(**sentences).last_hidden_state
    answers[f"tokens {binds}"] = decoder.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=8)

# The merged decoder is one `If`, with one name on sizes that differ.
sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
tokens = {f"{kind}_token_id": 1 for kind in ("pad", "bos", "decoder_start")}
layers = {f"{part}_{key}": n for part in ("encoder", "decoder") for key, n in sizes.items()}
small = WhisperConfig(
    vocab_size=99,
    d_model=16,
    init_std=0.5,
    eos_token_id=2,
    begin_suppress_tokens=None,
    **tokens,
    **layers,
)
WhisperForConditionalGeneration(small).save_pretrained("whisper")
main_export("whisper", "merged", "automatic-speech-recognition-with-past", do_validation=False)
whisper = ORTModelForSpeechSeq2Seq.from_pretrained("merged", use_merged=True)
answers["transcript"] = whisper.generate(torch.randn(1, 80, 3000), max_new_tokens=8)
np.savez("answers", **answers)
