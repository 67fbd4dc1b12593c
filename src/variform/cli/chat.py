"""`variform chat`."""

import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from variform.cli import options
from variform.errors import InputError

_FORGET = "/clear"


def chat(
    module: options.ModulePath,
    system: Annotated[str | None, typer.Option(help="A first message, with instructions.")] = None,
    max_tokens: Annotated[int | None, typer.Option(min=0, help="The longest answer.")] = None,
    temperature: Annotated[float, typer.Option(min=0, help="0 takes the likeliest token.")] = 0.7,
    top_k: Annotated[int | None, typer.Option(min=0, help="Draw from so many tokens.")] = None,
    top_p: Annotated[float, typer.Option(help="Draw from this share of the probability.")] = 0.9,
    repetition_penalty: Annotated[float, typer.Option(help="Above 1 discourages repeats.")] = 1,
    seed: Annotated[int | None, typer.Option(min=0, help="For the same answers again.")] = None,
    device: options.DeviceName = "cpu",
    variant: options.VariantName = None,
    threads: options.Threads = None,
) -> None:
    """Talk to a language model, a line at a time.

    A model with no chat template continues each line. /clear forgets what was said.
    """
    from variform.language.generator import Generator

    generator = Generator(module, threads=threads, device=device, variant=variant)
    if system is not None and not generator.can_chat:
        raise InputError(f"{module} has no chat template, so it takes no --system message")
    start = [] if system is None else [{"role": "system", "content": system}]
    history, is_terminal = start, sys.stdin.isatty()
    for line in _lines(is_terminal):
        if line.strip() == _FORGET:
            history = start
            continue
        asked, answer = [*history, {"role": "user", "content": line}], ""
        try:
            for piece in generator.generate(
                asked if generator.can_chat else line,
                max_tokens=max_tokens,
                temperature=temperature,
                top_k=top_k,
                top_p=top_p,
                repetition_penalty=repetition_penalty,
                seed=seed,
            ):
                answer += piece
                print(piece, end="", flush=True)
        except (KeyboardInterrupt, InputError) as error:
            if not is_terminal:
                raise
            if isinstance(error, InputError):
                print(f"\nerror: {error} ({_FORGET} starts afresh)", end="", file=sys.stderr)
        finally:
            print(flush=True)
        history = [*asked, {"role": "assistant", "content": answer}] if answer else history


def _lines(is_terminal: bool) -> Iterator[str]:
    if is_terminal:
        print(f"Ctrl-C stops an answer, {_FORGET} starts afresh, and Ctrl-D ends.", file=sys.stderr)
    while True:
        try:
            line = input("> " if is_terminal else "").removeprefix("\ufeff").rstrip("\r")
        except EOFError:
            return
        except UnicodeDecodeError as error:
            raise InputError(f"the input is not {error.encoding} text") from None
        if line.strip():
            yield line
