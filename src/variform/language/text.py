"""From a prompt or a chat to tokens, and from tokens to pieces of text."""

import json
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from variform.errors import InputError

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]

# How many tokens before a piece decide its spacing.
_CONTEXT = 4
# A tag that only marks text for training.
_GENERATION_TAG = re.compile(r"{%(-?)\s*(end)?generation\s*(-?)%}")


class Text:
    """`stated` is the module's `text.json`."""

    def __init__(self, tokenizer: bytes, stated: Mapping[str, Any]) -> None:
        self._stated = stated
        self._tokenizer = Tokenizer.from_buffer(tokenizer)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    @property
    def has_template(self) -> bool:
        return bool(self._stated["template"])

    def encode(self, prompt: Prompt) -> list[int]:
        if isinstance(prompt, str):
            return self._ids(prompt, adds_special_tokens=True)
        if not isinstance(prompt, Sequence) or not prompt or not all(map(_is_message, prompt)):
            raise InputError(
                'a prompt is text, or a list of messages such as {"role": "user", "content": "Hi"}'
            )
        # A message may spell a special token. Encoded in two parts, it stays text.
        gap = secrets.token_hex(16)
        given: Any = prompt
        messages = [{**each, "content": self._split(each["content"], gap)} for each in given]
        parts = self._rendered(messages).split(gap)
        return [token for part in parts for token in self._ids(part, adds_special_tokens=False)]

    def _ids(self, text: str, adds_special_tokens: bool) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(f"the prompt is not valid Unicode: {error.reason}") from None
        return list(self._tokenizer.encode(text, add_special_tokens=adds_special_tokens).ids)

    def _split(self, content: str, gap: str) -> str:
        for token in self._tokenizer.get_added_tokens_decoder().values():
            if token.special and len(token.content) > 1:
                content = content.replace(token.content, token.content[0] + gap + token.content[1:])
        return content

    @cached_property
    def _template(self) -> Template:
        """With the settings and the functions that transformers gives its templates."""
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals.update(raise_exception=_refuse, strftime_now=_now)
        return environment.from_string(_GENERATION_TAG.sub(r"{#\1 \3#}", self._stated["template"]))

    def _rendered(self, messages: Sequence[Mapping[str, Any]]) -> str:
        if not self.has_template:
            raise InputError("this model has no chat template; give it plain text to continue")
        variables = {**self._stated["special_tokens"], "add_generation_prompt": True}
        try:
            return self._template.render(variables, messages=messages)
        except (TemplateError, ArithmeticError, LookupError, TypeError, RecursionError) as error:
            raise InputError(f"the model's chat template failed: {error}") from None

    def pieces(self, before: Sequence[int], tokens: Iterable[int]) -> Iterator[str]:
        """A token that ends inside a character waits for the rest of it."""
        context = list(before[-_CONTEXT:])
        is_whole = not self._tokenizer.decode(context).endswith("\ufffd")
        decoder = DecodeStream(context if is_whole else [], skip_special_tokens=True)
        return filter(None, (decoder.step(self._tokenizer, token) for token in tokens))


def _is_message(message: object) -> bool:
    keys = "role", "content"
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in keys)


def _to_json(value: Any, **options: Any) -> str:
    return json.dumps(value, **{"ensure_ascii": False, **options})


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
