"""Exporting a checkpoint's decoder as one step, whose cache is plain inputs and outputs."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.export import Dim
from transformers.cache_utils import DynamicCache, EncoderDecoderCache

from variform.errors import CompileError
from variform.frontends.pytorch.exported import Exported
from variform.frontends.pytorch.exporter import export_model, short_cause

# Of the examples that are traced. They differ, so that the tracer takes none for another.
_NEW, _PAST, _ROWS, _ENCODED, _PAST_ENCODED = 3, 4, 2, 5, 6


def export_checkpoint(folder: Path) -> tuple[dict[str, Exported], Any]:
    """The entry points, and the model that they came from."""
    with _reading(folder), torch.no_grad():
        model = _load(folder)
        if not model.config.is_encoder_decoder:
            return {"decode": _export_step(model, None)}, model
        # A decoder that listens takes a fixed stretch of features.
        config, encoder = model.config, _Encoder(model).eval()
        features = torch.zeros(1, config.num_mel_bins, 2 * config.max_source_positions)
        encoded = torch.zeros(1, _ENCODED, config.hidden_size)
        decode = _export_step(model, encoded)
        return {"decode": decode, "encode": export_model(encoder, (features,), None)}, model


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    logging = transformers.utils.logging
    verbosity, shows_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    except CompileError as error:
        raise CompileError(f"{folder}: {error}") from error
    except Exception as error:  # Model code raises whatever it likes.
        raise CompileError(f"{folder}: transformers can't run it: {short_cause(error)}") from error
    finally:
        logging.set_verbosity(verbosity)
        if shows_bars:
            logging.enable_progress_bar()


def _load(folder: Path) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if config.is_encoder_decoder and hasattr(config, "num_mel_bins"):
        kind = transformers.AutoModelForSpeechSeq2Seq
    elif not config.is_encoder_decoder and type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        kind = transformers.AutoModelForCausalLM
    else:
        raise CompileError(
            f"a {config.model_type} model is no causal language model, nor one for speech; "
            "export it with PyTorch or to ONNX"
        )
    model, report = kind.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="batched_mm",
        trust_remote_code=False,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):
        raise CompileError(
            f"a {type(model).__name__} needs weights that aren't there, such as {missing[0]}"
        )
    return model.eval()


class _Encoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = model.get_encoder()

    def forward(self, features: Tensor) -> dict[str, Tensor]:
        return {"encoded": self.encoder(features).last_hidden_state}


class _Step(torch.nn.Module):
    """Takes new tokens, and gives the logits of those at `rows`.

    An encoder's rows are appended to a cache as tokens are, so later steps bring none.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(
        self, ids: Tensor, rows: Tensor, past: dict[str, Any], encoded: Tensor | None = None
    ) -> dict[str, Any]:
        caches = {name: _filled(layers) for name, layers in past.items()}
        arguments: dict[str, Any] = {"input_ids": ids}
        cache = caches["own"]
        if encoded is not None:
            arguments = {"decoder_input_ids": ids, "encoder_outputs": (encoded,)}
            cache = EncoderDecoderCache(cache, caches["cross"])
            cache.is_updated.clear()
        arguments[_cache_parameter(self.model)] = cache
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, given: given[0].index_select(1, rows)):
            logits = self.model(**arguments, use_cache=True).logits
        present = {
            name: [{"key": layer.keys, "value": layer.values} for layer in each.layers]
            for name, each in caches.items()
        }
        return {"logits": logits[0], "present": present}


def _cache_parameter(model: Any) -> str:
    parameters = inspect.signature(model.forward).parameters
    for name in "past_key_values", "cache":
        if name in parameters:
            return name
    raise CompileError(f"a {model.config.model_type} model keeps no cache of keys and values")


def _filled(layers: Sequence[dict[str, Tensor]]) -> DynamicCache:
    """Every layer keeps all its past. One with a sliding window masks what it has left behind."""
    cache = DynamicCache()
    for number, given in enumerate(layers):
        cache.update(given["key"], given["value"], number)
        cache.layers[number].keys, cache.layers[number].values = given["key"], given["value"]
    return cache


def _export_step(model: Any, encoded: Tensor | None) -> Exported:
    step, names = _Step(model).eval(), ["own"] if encoded is None else ["own", "cross"]
    ids, rows = torch.zeros(1, _NEW, dtype=torch.int64), torch.arange(_ROWS)
    # A first step shows what the cache holds.
    first = step(ids, rows, {name: [] for name in names}, encoded)["present"]
    if not first["own"] or any(x is None for layer in first["own"] for x in layer.values()):
        raise CompileError(f"a {model.config.model_type} model has layers with no keys and values")
    past, sizes = {}, {}
    for name, length in zip(names, (_PAST, _PAST_ENCODED), strict=False):
        past[name] = [
            {part: torch.zeros(*x.shape[:2], length, x.shape[3]) for part, x in layer.items()}
            for layer in first[name]
        ]
        sizes[name] = [{part: {2: Dim.DYNAMIC} for part in layer} for layer in first[name]]
    examples, free = [ids, rows, past], [{1: Dim.DYNAMIC}, {0: Dim.DYNAMIC}, sizes]
    if encoded is not None:
        examples, free = [*examples, encoded], [*free, {1: Dim.DYNAMIC}]
    exported = export_model(step, examples, tuple(free))
    lengths = {"ids": "tokens", "rows": "wanted", "encoded": "frames"}
    for value in exported.model.graph.input:
        for size in value.type.tensor_type.shape.dim:
            if size.dim_param:
                size.dim_param = lengths.get(value.name) or "_".join(value.name.split("_")[:2])
    return exported
