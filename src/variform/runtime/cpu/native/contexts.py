"""The record that one call at a time runs in, and the answers to what generated code asks."""

import ctypes
import re
import weakref
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass

from variform.errors import DeviceError, InputError
from variform.runtime.cpu import abi
from variform.runtime.cpu.abi import Reason, Status
from variform.runtime.cpu.image import address_of_function
from variform.runtime.cpu.native.observing import Observer
from variform.runtime.cpu.native.results import Loans
from variform.runtime.cpu.pool import Pool
from variform.runtime.driver import Array
from variform.runtime.recording import Timing
from variform.runtime.signature import MismatchError, shape_text
from variform.runtime.stopping import stop_check

WORD = ctypes.c_int64
_NOTIFY = ctypes.CFUNCTYPE(WORD, WORD)
_ERRORS = {
    Status.BAD_INPUT: InputError,
    Status.MISMATCH: MismatchError,
    Status.DEVICE_FAILED: DeviceError,
}


def context_words(given: Mapping[str, int]) -> ctypes.Array[WORD]:
    words = (WORD * abi.CONTEXT_WORDS)()
    for name, value in given.items():
        words[abi.CONTEXT[name]] = value
    return words


@dataclass(slots=True)
class Exchange:
    """What a call and its answers pass to each other."""

    profile: list[Timing] | None = None
    error: BaseException | None = None


class Context:
    """It keeps the memory of earlier calls, and frees it when it dies."""

    def __init__(
        self,
        pool: Pool,
        given: Mapping[str, int],
        observer: Observer,
        output_count: int,
        output_words: int,
    ) -> None:
        own = {"executor": pool.image.address, "pool": ctypes.addressof(pool.address)}
        self._words = words = context_words({**given, **own, "threads": pool.threads})
        self.address = ctypes.addressof(words)
        self.outputs = (WORD * output_words)()
        self.outputs_address = ctypes.addressof(self.outputs)
        self.loans = Loans(pool, self.address, 2 * output_count)
        self.exchange = Exchange()
        answers = _answers(words, pool, observer, self.exchange)
        next(answers)
        self._notify = _NOTIFY(answers.send)
        words[abi.CONTEXT["notify"]] = address_of_function(self._notify)
        # At exit, another thread may be in the middle of a call.
        weakref.finalize(self, _close, pool, words).atexit = False

    def failure(self, status: int, inputs: Sequence[Array]) -> BaseException:
        if status == Status.CANCELLED:
            error, self.exchange.error = self.exchange.error, None
            return error or KeyboardInterrupt()
        message, first, second = self._words[abi.CONTEXT["message"] :][:3]

        def fill(blank: re.Match[str]) -> str:
            if blank[1] == "s":
                return shape_text(inputs[first].shape)
            return {"1": str(first), "2": str(second), "3": f"{first:,}", "%": "%"}[blank[1]]

        return _ERRORS[Status(status)](re.sub("%(.)", fill, ctypes.string_at(message).decode()))


def _close(pool: Pool, words: ctypes.Array[WORD]) -> None:
    pool.function(pool.symbols["close"])(words)


def _answers(
    words: ctypes.Array[WORD], pool: Pool, observer: Observer, exchange: Exchange
) -> Generator[int, int, None]:
    """Gives 1 to let a call go on.

    Python raises a pending Ctrl-C at the first instruction that it runs, and ctypes swallows what
    a callback raises. Only in a generator is that instruction already inside a `try`.
    """
    answer = 1
    while True:
        try:
            while True:
                yield answer
                reason, submission, template = words[abi.CONTEXT["reason"] :][:3]
                if check := stop_check.get():
                    check()
                if reason == Reason.START_WORKERS:
                    pool.start()
                elif reason == Reason.SUBMIT:
                    observer.run(template, submission, exchange.profile)
                answer = 1
        except GeneratorExit:
            raise
        except BaseException as error:
            exchange.error, answer = error, 0
