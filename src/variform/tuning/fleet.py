"""Where trials run: this machine, or the workers of a Dask cluster."""

import pickle
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager
from functools import cache
from typing import Any, Protocol, TypeVar

from variform.compiler.cache import compiler_fingerprint
from variform.errors import Error
from variform.tuning.bench import Batch, Bench, Survey
from variform.tuning.database import Trial
from variform.tuning.harness import Place

_T = TypeVar("_T")
_POLL_SECONDS = 0.5
_CONNECT_SECONDS = 10


class StationLost(Exception):
    pass


class Station(Protocol):
    """A `Bench`, here or elsewhere. A call to one that has gone raises `StationLost`."""

    def survey(self, places: Sequence[Place]) -> Survey: ...

    def run(self, function: Callable[..., _T], *arguments: Any) -> _T: ...

    def trials(self, batch: Batch, finished: Callable[[Trial], None]) -> float: ...

    def close(self) -> None: ...


@contextmanager
def open_fleet(scheduler: str | None, places: Sequence[Place]) -> Iterator[dict[Station, Survey]]:
    if scheduler is None:
        with closing(Bench()) as bench:
            yield {bench: bench.survey(places)}
        return
    try:
        from distributed import Client
    except ImportError:
        raise Error("--scheduler needs Dask: install Variform with its 'cluster' extra") from None
    try:
        client: Any = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise Error(f"can't reach a Dask scheduler at {scheduler}: {error}") from None
    with client:
        stations: dict[Station, Survey] = {}
        for address in sorted(client.nthreads()):
            station = _DaskStation(client, address)
            try:
                survey = station.survey(places)
                if survey.compiler != compiler_fingerprint():
                    raise Error("it has another version of Variform")
                stations[station] = survey
            except (StationLost, Error, ImportError) as error:
                warnings.warn(f"leaving out the worker {address}: {error}", stacklevel=1)
        if not stations:
            raise Error(f"the Dask scheduler at {scheduler} has no worker that can run trials")
        yield stations


class _DaskStation:
    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._is_closed = False

    def survey(self, places: Sequence[Place]) -> Survey:
        return self._call(Bench.survey, places)

    def run(self, function: Callable[..., _T], *arguments: Any) -> _T:
        result: _T = self._call(Bench.run, function, *arguments)
        return result

    def trials(self, batch: Batch, finished: Callable[[Trial], None]) -> float:
        trials, seconds = self._call(_collect_trials, batch)
        for trial in trials:
            finished(trial)
        return seconds

    def close(self) -> None:
        self._is_closed = True

    def _call(self, function: Callable[..., _T], *arguments: Any) -> _T:
        from distributed import KilledWorker

        request = pickle.dumps((function, arguments))
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                future = self._client.submit(_serve, request, workers=[self._address], pure=False)
            # The scheduler would keep the task until a worker of this address came back.
            while not self._is_closed and self._address in self._client.nthreads():
                try:
                    return future.result(_POLL_SECONDS)  # type: ignore[no-any-return]
                except TimeoutError:
                    continue
            future.cancel()
        except (KilledWorker, CancelledError, OSError):
            pass
        raise StationLost(f"the worker {self._address} is gone")


# A Dask worker may run several tasks at once, and a bench takes one.
_turn = threading.Lock()


@cache
def _bench() -> Bench:
    return Bench()


def _serve(request: bytes) -> Any:
    function, arguments = pickle.loads(request)
    with _turn:
        return function(_bench(), *arguments)


def _collect_trials(bench: Bench, batch: Batch) -> tuple[list[Trial], float]:
    trials: list[Trial] = []
    return trials, bench.trials(batch, trials.append)
