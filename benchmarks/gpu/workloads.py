"""Models with random weights, each ready for Variform and for PyTorch."""

import tempfile
from functools import cache, partial
from inspect import signature

import numpy as np
import onnx
import torch
import transformers

import variform

_PROMPT = {False: 128, True: 12}
_ONNX_TYPES = {"float16": "float16", "float32": "float", "int64": "int64"}


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> {text}')


@cache
def _copier(dtype, rank, device):
    type = f"{_ONNX_TYPES[dtype]}[{', '.join(f'n{axis}' for axis in range(rank))}]"
    model = parse(f"copy ({type} x) => ({type} y) {{ y = Identity(x) }}")
    return variform.load(variform.compile(model, targets="vulkan"), device=device)


def uploaded(array, device):
    return _copier(array.dtype.name, array.ndim, device).run({"x": array}, on_device=["y"])["y"]


class Call:
    """One call of a module. Its inputs and outputs stay on the device while it is timed."""

    def __init__(self, module, inputs):
        self.module, self.inputs = module.eval(), inputs

    def compile(self, **options):
        return variform.compile(self.module, self.inputs, **options)

    def _arrays(self):
        return {name: tensor.numpy() for name, tensor in self.inputs.items()}

    def answer(self, model):
        return list(model.run(self._arrays()).values())

    def ours(self, model):
        """A call to time, and one that gives a profile."""
        inputs = {name: uploaded(array, model.device) for name, array in self._arrays().items()}
        kept = [output.name for output in model.outputs]
        return partial(model.run, inputs, on_device=kept), partial(model.profile, inputs)

    def theirs(self, device, dtype):
        """This moves the module, so it comes last."""
        module, inputs = self.module.to(device, dtype), {}
        for name, tensor in self.inputs.items():
            inputs[name] = tensor.to(device, dtype if tensor.is_floating_point() else None)
        return partial(module, **inputs)


class _Product(torch.nn.Module):
    def forward(self, a, b):
        return a @ b


def matmul(is_small, batch, dtype):
    side = 128 if is_small else 4096
    return Call(_Product(), {name: torch.randn(side, side).to(dtype) for name in "ab"})


def resnet50(is_small, batch):
    small = {"embedding_size": 32, "hidden_sizes": [128], "depths": [1], "num_labels": 10}
    config = transformers.ResNetConfig(**small if is_small else {"num_labels": 1000})
    module, side = transformers.ResNetForImageClassification(config), 32 if is_small else 224
    # With the statistics of one batch, activations keep their size.
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    # As in a trained one, each block adds little. Otherwise it would magnify every rounding.
    for stage in module.resnet.encoder.stages:
        for block in stage.layers:
            torch.nn.init.constant_(block.layer[-1].normalization.weight, 0.25)
    module.train()(torch.randn(4, 3, side, side))
    return Call(module, {"pixel_values": torch.randn(batch, 3, side, side)})


def minilm(is_small, batch):
    width, heads, layers, words = (64, 2, 1, 100) if is_small else (384, 12, 6, 30522)
    config = transformers.BertConfig(
        vocab_size=words,
        hidden_size=width,
        intermediate_size=4 * width,
        num_attention_heads=heads,
        num_hidden_layers=layers,
        # With the usual weights, a wrong product would hardly show.
        initializer_range=width**-0.5,
    )
    ids = torch.randint(words, (batch, 24 if is_small else 128))
    module = transformers.BertModel(config, add_pooling_layer=False)
    return Call(module, {"input_ids": ids, "attention_mask": torch.ones_like(ids)})


class Decode:
    """One more token after a prompt, in a model of SmolLM2-135M's shape. Logits reach the host."""

    def __init__(self, is_small, batch):
        sizes = (288, 64, 96, 1, 2, 1) if is_small else (49152, 576, 1536, 30, 9, 3)
        words, width, inner, layers, heads, key_heads = sizes
        config = transformers.LlamaConfig(
            vocab_size=words,
            hidden_size=width,
            intermediate_size=inner,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            num_key_value_heads=key_heads,
            tie_word_embeddings=True,
        )
        self.module = transformers.LlamaForCausalLM(config).eval()
        self.prompt, self.token = (torch.randint(words, (1, n)) for n in (_PROMPT[is_small], 1))

    def compile(self, **options):
        with tempfile.TemporaryDirectory() as folder:
            self.module.save_pretrained(folder)
            return variform.compile(folder, **options)

    def _steps(self, model):
        stream, last = model.stream(), np.array([0])
        first = stream.run({"ids": self.prompt.numpy(), "rows": last + self.prompt.shape[1] - 1})

        def step(run):
            stream.truncate(self.prompt.shape[1])
            return run({"ids": self.token.numpy(), "rows": last})

        return first, partial(step, stream.run), partial(step, stream.profile)

    def answer(self, model):
        first, step, _ = self._steps(model)
        return [first["logits"], step()["logits"]]

    def ours(self, model):
        return self._steps(model)[1:]

    def theirs(self, device, dtype):
        module, token = self.module.to(device, dtype), self.token.to(device)
        past = transformers.DynamicCache(config=module.config)
        name = "cache" if "cache" in signature(module.forward).parameters else "past_key_values"
        module(self.prompt.to(device), **{name: past})

        def step():
            module(token, **{name: past}).logits.cpu()
            past.crop(-1)

        return step


# Each is a workload, and the precision that it is compiled in.
CASES = {
    "matmul-f32": (partial(matmul, dtype=torch.float32), "f32"),
    "matmul-f16": (partial(matmul, dtype=torch.float16), "f16"),
    **{f"resnet50-{name}": (resnet50, name) for name in ("f32", "f16", "int8")},
    **{f"minilm-{name}": (minilm, name) for name in ("f32", "f16", "bf16", "int8")},
    **{f"decode-{name}": (Decode, name) for name in ("f32", "int4")},
}
