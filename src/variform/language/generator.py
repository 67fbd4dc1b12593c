"""A language model's module, as a source of tokens and of text."""

import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import count, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from variform.errors import InputError, LoadError, missing_package
from variform.files import PathLike
from variform.format import TEXT, TOKENIZER, Archive, Module
from variform.language.sampling import Sampler, check_count
from variform.runtime.driver import Array
from variform.runtime.model import load_archive
from variform.runtime.streams import Stream

if TYPE_CHECKING:
    from variform.language.text import Prompt, Text

# A prompt goes through the model this many tokens at a time, so its length costs no memory.
_CHUNK = 128
_NO_ROWS = np.empty(0, np.int64)


class Generator:
    """It keeps the cache of its last call, and reuses as much of it as the next prompt shares."""

    def __init__(
        self,
        module: PathLike | Module,
        *,
        threads: int | None = None,
        device: str = "cpu",
        variant: str | None = None,
    ) -> None:
        archive = Archive(module)
        first, self._archive = archive.manifest["entry_points"][0], archive
        if not archive.has(TEXT) or [port["name"] for port in first["inputs"]] != ["ids", "rows"]:
            raise LoadError(
                f"{archive.name} is no language model; compile one from its checkpoint, as in "
                "`variform compile hf://HuggingFaceTB/SmolLM2-135M-Instruct`"
            )
        self._stated = archive.read_json(TEXT)
        self.model = load_archive(archive, device, threads, variant)
        self.context: int | None = self._stated["context"]
        self._vocabulary = int(self.model.outputs[0].shape[-1])
        self._stream, self._lock = self.model.stream(), threading.Lock()
        # The stream holds the start of these, or all of them.
        self._cached: list[int] = []

    @cached_property
    def _text(self) -> "Text":
        if not self._archive.has(TOKENIZER):
            raise InputError(f"{self._archive.name} has no tokenizer, so it only takes token ids")
        try:
            from variform.language.text import Text
        except ModuleNotFoundError as error:
            raise missing_package("text", error) from None
        return Text(bytes(self._archive.read(TOKENIZER)), self._stated)

    @property
    def can_chat(self) -> bool:
        return bool(self._stated.get("template"))

    def generate(self, prompt: "Prompt", **options: Any) -> Iterator[str]:
        """Pieces of the text that follows a text, or answers a list of chat messages.

        The options are those of `generate_ids`.
        """
        ids = self._text.encode(prompt)
        before = ids if isinstance(prompt, str) else []
        return self._text.pieces(before, self.generate_ids(ids, **options))

    def generate_ids(
        self,
        ids: Sequence[int] | Array,
        *,
        max_tokens: int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float = 1,
        repetition_penalty: float = 1,
        seed: int | None = None,
        stop: Iterable[int] | None = None,
    ) -> Iterator[int]:
        """The tokens that follow, until one of `stop`, which by default are the model's.

        With a `temperature` of 0, each is the likeliest.
        """
        check_count("max_tokens", max_tokens)
        sampler = Sampler(temperature, top_k, top_p, repetition_penalty, seed)
        ends = set(self._stated["stop"] if stop is None else _whole_numbers(stop, "stop"))
        return islice(self._tokens(self._checked(ids), sampler, ends), max_tokens)

    def logits(self, ids: Sequence[int] | Array) -> Array:
        """For each of `ids`, a row with the scores of the token after it."""
        tokens, stream = self._checked(ids), self.model.stream()
        rows = np.empty((len(tokens), self._vocabulary), np.float32)
        for at in range(0, len(tokens), _CHUNK):
            chunk = tokens[at : at + _CHUNK]
            rows[at : at + _CHUNK] = _step(stream, chunk, np.arange(len(chunk)))
        return rows

    def _checked(self, ids: Sequence[int] | Array) -> list[int]:
        tokens = _whole_numbers(ids, "ids")
        if not tokens:
            raise InputError("the prompt has no tokens")
        if not 0 <= min(tokens) <= max(tokens) < self._vocabulary:
            raise InputError(f"token ids must be from 0 to {self._vocabulary - 1}")
        if self.context is not None and len(tokens) > self.context:
            raise self._full(f"the prompt has {len(tokens)}")
        return tokens

    def _full(self, cause: str) -> InputError:
        return InputError(
            f"the context is full: the model takes {self.context} tokens, and {cause}"
        )

    def _tokens(self, ids: list[int], sampler: Sampler, stop: Collection[int]) -> Iterator[int]:
        for made in count():
            if self.context is not None and len(ids) > self.context:
                raise self._full(f"it has added {made} to a prompt of {len(ids) - made}")
            with self._lock:
                logits = self._last_logits(ids)
            if (token := sampler.choose(logits, ids)) in stop:
                return
            ids.append(token)
            yield token

    def _last_logits(self, ids: list[int]) -> Array:
        """Other generations may have used the stream since the last step."""
        kept = min(self._stream.length, len(ids) - 1)
        if self._cached[:kept] != ids[:kept]:
            kept = next(at for at in range(kept) if self._cached[at] != ids[at])
        if kept < self._stream.length:
            self._stream.truncate(kept)
        self._cached[kept:] = ids[kept:]
        *earlier, last = range(kept, len(ids), _CHUNK)
        for at in earlier:
            _step(self._stream, ids[at : at + _CHUNK], _NO_ROWS)
        logits: Array = _step(self._stream, ids[last:], np.array([len(ids) - last - 1]))[0]
        return logits


def _step(stream: Stream, tokens: Sequence[int], rows: Array) -> Array:
    return stream.run({"ids": np.array([tokens], np.int64), "rows": rows})["logits"]


def _whole_numbers(given: Any, name: str) -> list[int]:
    numbers = given.tolist() if hasattr(given, "tolist") else given
    numbers = list(numbers) if isinstance(numbers, Iterable) else [None]
    if not all(isinstance(number, int | np.integer) for number in numbers):
        raise InputError(f"{name} must be a flat list of token ids")
    return list(map(int, numbers))
