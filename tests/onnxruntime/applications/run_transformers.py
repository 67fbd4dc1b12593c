import numpy as np
import torch
from optimum.onnxruntime import ORTModelForCausalLM, ORTModelForFeatureExtraction
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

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
np.savez("answers", **answers)
