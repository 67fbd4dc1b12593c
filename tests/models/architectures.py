"""Models of many families, with random weights, for either of PyTorch's exporters.

It runs as its own process: `python -m tests.models.architectures NAME EXPORTER PATH`. Beside the
model it saves sets of inputs, of other sizes than it was traced with where its axes are dynamic.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import transformers as hf

from benchmarks.export import CachedDecoder, FirstOutput

SMALL = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
SMALL |= {"intermediate_size": 96}
WORDS = {"vocab_size": 500}


class Architecture(NamedTuple):
    """`inputs(batch, length)` makes the inputs; `dynamic` names the axes that follow them."""

    module: torch.nn.Module
    inputs: Callable[[int, int], dict[str, torch.Tensor]]
    dynamic: list[dict[int, str]] | None = None


def _text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[1:, -2:] = 0
    return {"input_ids": torch.randint(3, 500, (batch, length)), "attention_mask": mask}


def _encoder(model):
    return Architecture(FirstOutput(model, list(_text(1, 1))), _text, [{0: "b", 1: "n"}] * 2)


def _vision(model, size):
    def inputs(batch, length):
        return {"pixel_values": torch.randn(batch, 3, size, size)}

    return Architecture(FirstOutput(model, ["pixel_values"]), inputs, [{0: "b"}])


def _calibrated(model, size):
    """Batch statistics from one batch, so that activations keep their size."""
    for layer in model.train().modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.constant_(layer.bias, 1.0)
    model(torch.randn(4, 3, size, size))
    return _vision(model, size)


def _decoder(model, heads, depth):
    def inputs(batch, length):
        past = 2 * length - 10
        return {
            "input_ids": torch.randint(0, 500, (batch, length)),
            "attention_mask": torch.ones(batch, past + length, dtype=torch.int64),
            "position_ids": torch.arange(past, past + length).repeat(batch, 1),
            **{f"past.{i}": torch.randn(batch, heads, past, depth) for i in range(4)},
        }

    tokens = {0: "b", 1: "n"}
    dynamic = [tokens, {0: "b", 1: "total"}, tokens] + [{0: "b", 2: "past"}] * 4
    return Architecture(CachedDecoder(model), inputs, dynamic)


def detr():
    backbone = hf.ResNetConfig(out_features=["stage4"])
    config = hf.DetrConfig(backbone_config=backbone, attn_implementation="eager")
    model = FirstOutput(hf.DetrForObjectDetection(config), ["pixel_values"])
    return Architecture(model, lambda *_: {"pixel_values": torch.randn(1, 3, 256, 320)})


def gpt2():
    config = hf.GPT2Config(n_embd=64, n_layer=2, n_head=4, attn_implementation="eager", **WORDS)
    return _decoder(hf.GPT2LMHeadModel(config), 4, 16)


def llama():
    config = hf.LlamaConfig(num_key_value_heads=2, **SMALL, **WORDS)
    return _decoder(hf.LlamaForCausalLM(config), 2, 16)


def t5():
    def inputs(batch, length):
        return _text(batch, length) | {"decoder_input_ids": _text(batch, length - 2)["input_ids"]}

    config = hf.T5Config(d_model=64, d_kv=16, d_ff=96, num_layers=2, num_heads=4, **WORDS)
    config.use_cache = False
    model = FirstOutput(hf.T5ForConditionalGeneration(config), list(inputs(1, 3)))
    return Architecture(model, inputs, [{0: "b", 1: "n"}] * 2 + [{0: "b", 1: "m"}])


def wav2vec2():
    def inputs(batch, length):
        return {"input_values": torch.randn(batch, 500 * length + 3)}

    model = hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(conv_dim=[32] * 7, **SMALL))
    return Architecture(FirstOutput(model, ["input_values"]), inputs, [{0: "b", 1: "samples"}])


def whisper():
    def inputs(batch, length):
        tokens = _text(batch, length)["input_ids"]
        return {"input_features": torch.randn(batch, 80, 200), "decoder_input_ids": tokens}

    config = hf.WhisperConfig(
        d_model=48, encoder_layers=2, decoder_layers=2, max_source_positions=100, use_cache=False
    )
    model = FirstOutput(hf.WhisperModel(config), list(inputs(1, 1)))
    return Architecture(model, inputs, [{0: "b"}, {0: "b", 1: "n"}])


class Tagger(torch.nn.Module):
    """Recurrent layers, a running total and a top-k."""

    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(500, 24)
        self.lstm = torch.nn.LSTM(24, 20, 2, batch_first=True, bidirectional=True)
        self.gru = torch.nn.GRU(40, 30, batch_first=True)

    def forward(self, inputs):
        ids, mask = inputs
        states = self.gru(self.lstm(self.table(ids))[0])[0] * mask[..., None]
        return states.cumsum(1).log_softmax(-1).topk(5).values


class UNet(torch.nn.Module):
    """Both kinds of upsampling, on images of any size."""

    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.first = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(3, 16, 3), nn.GroupNorm(4, 16))
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(16, 32, 3, padding=1), nn.SiLU())
        self.up = nn.Sequential(nn.ConvTranspose2d(32, 16, 4, 2, 1), nn.InstanceNorm2d(16))
        self.last = nn.Sequential(nn.Conv2d(32, 12, 1), nn.PixelShuffle(2), nn.Upsample(None, 2))

    def forward(self, inputs):
        fine = self.first(inputs[0])
        coarse = torch.nn.functional.interpolate(
            self.up(self.down(fine)), size=fine.shape[2:], mode="bilinear"
        )
        return self.last(torch.cat([fine, coarse], 1))


def _image(batch, length):
    return {"image": torch.randn(batch, 3, 3 * length, 4 * length + 1)}


ARCHITECTURES = {
    "bert": lambda: _encoder(hf.BertModel(hf.BertConfig(**SMALL, **WORDS))),
    "deberta": lambda: _encoder(
        hf.DebertaV2Model(
            hf.DebertaV2Config(relative_attention=True, pos_att_type="p2c|c2p", **SMALL, **WORDS)
        )
    ),
    "detr": detr,
    "gpt2": gpt2,
    "llama": llama,
    "mobilenetv2": lambda: _calibrated(hf.MobileNetV2Model(hf.MobileNetV2Config()), 96),
    "roberta": lambda: _encoder(hf.RobertaModel(hf.RobertaConfig(**SMALL, **WORDS))),
    "segformer": lambda: _vision(
        hf.SegformerForSemanticSegmentation(hf.SegformerConfig(depths=[1] * 4)), 96
    ),
    "swin": lambda: _vision(
        hf.SwinModel(hf.SwinConfig(image_size=112, embed_dim=24, depths=[2, 2], num_heads=[2, 4])),
        112,
    ),
    "t5": t5,
    "tagger": lambda: Architecture(Tagger(), _text, [{0: "b", 1: "n"}] * 2),
    "unet": lambda: Architecture(UNet(), _image, [{0: "b", 2: "height", 3: "width"}]),
    "vit": lambda: _vision(hf.ViTModel(hf.ViTConfig(**SMALL)), 224),
    "wav2vec2": wav2vec2,
    "whisper": whisper,
}


def export(name, exporter, path):
    module, make_inputs, dynamic = ARCHITECTURES[name]()
    inputs = make_inputs(2, 8)
    if exporter == "dynamo":
        axes = [dict.fromkeys(each, torch.export.Dim.AUTO) for each in dynamic or ()]
        options = {"dynamic_shapes": (axes,) if axes else None, "external_data": False}
    else:
        options = {"dynamo": False, "dynamic_axes": dict(zip(inputs, dynamic or (), strict=False))}
    arguments = (list(inputs.values()),)
    torch.onnx.export(module.eval(), arguments, path, input_names=list(inputs), **options)
    for number, sizes in enumerate([(2, 8), (1, 5), (3, 13)]):
        arrays = {key: tensor.numpy() for key, tensor in make_inputs(*sizes).items()}
        np.savez(path.with_suffix(f".{number}.npz"), **arrays)


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        export(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
