"""One machine's worker processes. Candidates are compiled on every core, and timed one by one."""

import socket
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from filelock import FileLock

from variform.caches import cache_folder
from variform.codegen.backend import Requirement
from variform.compiler.cache import compiler_fingerprint
from variform.compiler.jobs import Job, Product, run_job
from variform.compiler.workers import Pool, Worker, WorkerFailure, WorkerTimeout
from variform.errors import DeviceError, Error
from variform.runtime.cpu.threads import thread_count
from variform.runtime.devices import find_device
from variform.transforms.schedule.choices import Choices
from variform.tuning import harness
from variform.tuning.applying import code_digest
from variform.tuning.checking import WrongAnswer
from variform.tuning.database import Outcome, Trial
from variform.tuning.harness import Place, Subject

_T = TypeVar("_T")

# The time limit for work that runs no candidate's code.
_PATIENCE_SECONDS = 600.0
# A candidate's time limit is a fixed allowance, plus a multiple of the default's time.
_ALLOWANCE_SECONDS = 1.5
_COMPILE_FACTOR, _RUN_FACTOR = 6, 60
_KEPT_PRODUCTS = 4096


class DeviceInfo(NamedTuple):
    place: Place
    family: str
    model: str
    properties: Mapping[tuple[str, str], int]

    def meets(self, needs: Sequence[Requirement]) -> bool:
        return all(self.properties.get(n[:2], 0) >= (n.minimum or 1) for n in needs)


class Survey(NamedTuple):
    host: str
    cores: int
    compiler: str
    devices: Sequence[DeviceInfo]


class Batch(NamedTuple):
    """Candidates for one kernel. A binary among `known` isn't run again.

    They are timed against `rival`, which takes `rival_ratio` of the default's time.
    """

    place: Place
    subject: Subject
    default: Job
    candidates: Sequence[tuple[Choices, Job]]
    known: Collection[str]
    rival: Job
    rival_ratio: float
    seconds: float


class _Compiled(NamedTuple):
    result: Product | Error
    seconds: float


class Bench:
    def __init__(self) -> None:
        self._cores = thread_count(None)
        self._runner = Worker()
        self._compilers = Pool(self._cores)
        self._compiled: dict[Job, _Compiled] = {}

    def close(self) -> None:
        self._runner.close()
        self._compilers.close()

    def survey(self, places: Sequence[Place]) -> Survey:
        devices = self._runner.call(_PATIENCE_SECONDS, _describe, places)
        return Survey(socket.gethostname(), self._cores, compiler_fingerprint(), devices)

    def run(self, function: Callable[..., _T], *arguments: Any) -> _T:
        with _machine_lock():
            return self._runner.call(_PATIENCE_SECONDS, function, *arguments)

    def trials(self, batch: Batch, finished: Callable[[Trial], None]) -> float:
        """Gives the default's compile time. A candidate's failure is a trial, and isn't raised."""
        with _machine_lock():
            (default, default_seconds), (rival, _) = map(
                self._trusted, (batch.default, batch.rival)
            )
            limit = _ALLOWANCE_SECONDS + _COMPILE_FACTOR * default_seconds
            compiled = self._compile([job for _, job in batch.candidates], limit)
            known = set(batch.known)
            for (choices, _), (result, _) in zip(batch.candidates, compiled, strict=True):
                if isinstance(result, Error):
                    finished(Trial(choices, _outcome(result), detail=str(result)))
                elif (code := code_digest(result)) in known:
                    finished(Trial(choices, "repeat", code))
                else:
                    known.add(code)
                    finished(self._trial(batch, default, rival, result, choices))
        return default_seconds

    def _trusted(self, job: Job) -> tuple[Product, float]:
        ((result, seconds),) = self._compile([job], _PATIENCE_SECONDS)
        if isinstance(result, Error):
            raise result
        return result, seconds

    def _compile(self, jobs: Sequence[Job], limit: float) -> list[_Compiled]:
        if len(self._compiled) > _KEPT_PRODUCTS:
            self._compiled.clear()
        new, failed = [job for job in jobs if job not in self._compiled], {}
        for job, result in list(self._compilers.map(_timed_job, new, limit)):
            if isinstance(result, WorkerFailure):
                failed[job] = _Compiled(result, 0)
            elif isinstance(result, Exception):
                raise result
            else:
                self._compiled[job] = result
        return [self._compiled.get(job) or failed[job] for job in jobs]

    def _trial(
        self, batch: Batch, default: Product, rival: Product, candidate: Product, choices: Choices
    ) -> Trial:
        code, setup = code_digest(candidate), (batch.place, batch.subject, default)
        if extra := _further_needs(candidate, default):
            detail = f"it would make the variant need more of a device: {extra[0].key}"
            return Trial(choices, "inapplicable", code, detail=detail)
        usual = self._runner.call(_PATIENCE_SECONDS, harness.prepare, *setup)
        if code == code_digest(default):
            return Trial(choices, "timed", code, 1.0)
        limit = _ALLOWANCE_SECONDS + 2 * batch.seconds + _RUN_FACTOR * usual
        try:
            arguments = *setup, candidate, rival, batch.seconds
            ratio = self._runner.call(limit, harness.measure, *arguments)
        except Error as error:
            # Code that is wrong may have written anywhere.
            self._runner.restart()
            return Trial(choices, _outcome(error), code, detail=str(error))
        return Trial(choices, "timed", code, ratio * batch.rival_ratio)


def _outcome(error: Error) -> Outcome:
    if isinstance(error, WorkerFailure):
        return "timeout" if isinstance(error, WorkerTimeout) else "crashed"
    return "wrong" if isinstance(error, WrongAnswer) else "inapplicable"


def _further_needs(candidate: Product, default: Product) -> list[Requirement]:
    """Tuning must not narrow the set of devices that a module runs on."""
    return [
        need
        for need in candidate.requirements
        if not any(
            have[:2] == need[:2] and (have.minimum or 0) >= (need.minimum or 0)
            for have in default.requirements
        )
    ]


def _timed_job(job: Job) -> _Compiled:
    start = time.perf_counter()
    return _Compiled(run_job(job), time.perf_counter() - start)


def _describe(places: Sequence[Place]) -> list[DeviceInfo]:
    found = []
    for place in places:
        with suppress(DeviceError):
            _, family, device = find_device(*place)
            found.append(DeviceInfo(place, family, device.description, dict(device.properties)))
    return found


@contextmanager
def _machine_lock() -> Iterator[None]:
    """Keeps a user's other tuners and Dask workers on this machine from disturbing a timing."""
    name = cache_folder() / f"timing-{socket.gethostname()}"
    with ExitStack() as held:
        # Waiters poll, so without the first lock a holder would win the second again and again.
        with suppress(OSError), FileLock(f"{name}.next"):
            held.enter_context(FileLock(f"{name}.lock"))
        yield
