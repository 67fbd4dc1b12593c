"""Exports PyTorch models to ONNX. It runs as its own process, to keep torch out of the races."""

import sys
from functools import partial
from pathlib import Path

import torch
import transformers
from torch.export import Dim

BATCH, LENGTH, PAST = Dim("batch"), Dim("length", max=512), Dim("past", max=511)


class FirstOutput(torch.nn.Module):
    def __init__(self, model, input_names):
        super().__init__()
        self.model, self.input_names = model, input_names

    def forward(self, inputs):
        return self.model(**dict(zip(self.input_names, inputs, strict=True)))[0]


class CachedDecoder(torch.nn.Module):
    """Takes and gives the cache as flat tensors, which is all that an exporter accepts."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, inputs):
        ids, mask, positions, *past = inputs
        cache = transformers.DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(
            ids, attention_mask=mask, position_ids=positions, past_key_values=cache
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def write(module, inputs, path, dynamic=None, output_names=("output",)):
    torch.onnx.export(
        module.eval(),
        (list(inputs.values()),),
        path,
        input_names=list(inputs),
        output_names=list(output_names),
        dynamic_shapes=dynamic and (dynamic,),
        external_data=False,
        verbose=False,
    )


def write_classifier(model, path):
    inputs = {"pixel_values": torch.randn(1, 3, 224, 224)}
    write(FirstOutput(model, list(inputs)), inputs, path)


def write_text_encoder(model, path):
    inputs = {name: torch.ones(2, 8, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    write(FirstOutput(model, list(inputs)), inputs, path, [{0: BATCH, 1: LENGTH}] * 2)


def pretrained_classifier(name, path):
    write_classifier(transformers.AutoModelForImageClassification.from_pretrained(name), path)


def mobilenet_v2(path):
    """Random weights, with batch statistics from one batch so that activations keep their size."""
    config = transformers.MobileNetV2Config(num_labels=1000)
    model = transformers.MobileNetV2ForImageClassification(config).train()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
            torch.nn.init.constant_(layer.bias, 1.0)
    model(torch.randn(4, 3, 224, 224))
    write_classifier(model, path)


def convnext(path):
    """Random weights."""
    config = transformers.ConvNextConfig(num_labels=1000, layer_scale_init_value=0.5)
    write_classifier(transformers.ConvNextForImageClassification(config), path)


def bert(path):
    name = "google-bert/bert-base-uncased"
    write_text_encoder(transformers.BertModel.from_pretrained(name, add_pooling_layer=False), path)


def t5_encoder(path):
    write_text_encoder(transformers.T5EncoderModel.from_pretrained("google-t5/t5-small"), path)


def whisper_encoder(path):
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    inputs = {"input_features": torch.randn(1, 80, 3000)}
    write(FirstOutput(encoder, list(inputs)), inputs, path)


def gpt2(path):
    model = transformers.GPT2LMHeadModel.from_pretrained(
        "openai-community/gpt2", attn_implementation="eager"
    )
    cache = [f"{i}.{part}" for i in range(model.config.n_layer) for part in ("key", "value")]
    inputs = {
        "input_ids": torch.ones(2, 3, dtype=torch.int64),
        "attention_mask": torch.ones(2, 7, dtype=torch.int64),
        "position_ids": torch.arange(4, 7).repeat(2, 1),
        **{f"past.{name}": torch.randn(2, 12, 4, 64) for name in cache},
    }
    tokens = {0: BATCH, 1: LENGTH}
    dynamic = [tokens, {0: BATCH, 1: Dim("total")}, tokens] + [{0: BATCH, 2: PAST}] * len(cache)
    outputs = ["logits", *(f"present.{name}" for name in cache)]
    write(CachedDecoder(model), inputs, path, dynamic, outputs)


EXPORTERS = {
    "resnet18": partial(pretrained_classifier, "microsoft/resnet-18"),
    "resnet50": partial(pretrained_classifier, "microsoft/resnet-50"),
    "vit": partial(pretrained_classifier, "google/vit-base-patch16-224"),
    "mobilenetv2": mobilenet_v2,
    "convnext": convnext,
    "bert": bert,
    "t5-encoder": t5_encoder,
    "whisper-encoder": whisper_encoder,
    "gpt2": gpt2,
}

if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        EXPORTERS[sys.argv[1]](Path(sys.argv[2]))
